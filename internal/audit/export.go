package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Export is a block's history, as Temporal's tools write and read it, with its receipt beside the events.
type Export struct {
	Events  []json.RawMessage `json:"events"`
	Receipt json.RawMessage   `json:"receipt"`
}

// ErrNotExport means that a file is something else.
var ErrNotExport = errors.New("it is not a block's export: make one with `countersign audit export`")

// ParseExport reads an export, and refuses anything in it that its receipt would not cover.
func ParseExport(data []byte) (e Export, err error) {
	if json.Unmarshal(data, &e) != nil || len(e.Events) == 0 || len(e.Receipt) == 0 {
		return e, ErrNotExport
	}
	var parts map[string]json.RawMessage
	if json.Unmarshal(data, &parts) != nil || len(parts) != 2 || parts["events"] == nil || parts["receipt"] == nil {
		return e, errors.New(`it has keys other than "events" and "receipt", so it was edited`)
	}
	return e, checkKeys(data)
}

func eventHash(event json.RawMessage) string { return hashOf(canonical(event))[:32] }

func (e Export) history() (*historypb.History, error) {
	history := &historypb.History{}
	for i, raw := range e.Events {
		event := &historypb.HistoryEvent{}
		if err := (temporalproto.CustomJSONUnmarshalOptions{DiscardUnknown: true}).Unmarshal(raw, event); err != nil {
			return nil, fmt.Errorf("event %d cannot be read: %w", i+1, err)
		}
		history.Events = append(history.Events, event)
	}
	return history, nil
}

// Block returns the block as its history records it.
func (e Export) Block() (signals.Block, error) {
	history, err := e.history()
	if err != nil {
		return signals.Block{}, err
	}
	return parseHistory(history).block(), nil
}

// fromEvent is a value, and the event that holds it. Event is zero if there is none.
type fromEvent[T any] struct {
	Value T
	Event int64
}

func decodeEvent[T any](event *historypb.HistoryEvent, data []byte) fromEvent[T] {
	p := fromEvent[T]{Event: event.GetEventId()}
	_ = json.Unmarshal(data, &p.Value) // a payload that is not ours reads as empty, and then fails its checks
	return p
}

// signal is a decision that reached the workflow, valid or not.
type signal struct {
	name string
	fromEvent[payload.Decision]
}

// blockHistory is the parts of a block's history that matter.
type blockHistory struct {
	first, last *historypb.HistoryEvent
	submission  fromEvent[payload.Submission]
	plan        fromEvent[payload.Plan]
	signals     []signal
	executions  []fromEvent[payload.ExecuteInput]
	result      fromEvent[payload.Result]
	// final is the workflow's result.
	final fromEvent[signals.Block]
}

func parseHistory(history *historypb.History) blockHistory {
	events := history.GetEvents()
	s := blockHistory{first: events[0], last: events[len(events)-1]}
	s.submission = decodeEvent[payload.Submission](s.first, temporal.First(s.first.GetWorkflowExecutionStartedEventAttributes().GetInput()))
	activities := map[int64]string{}
	for _, event := range events {
		if a := event.GetWorkflowExecutionSignaledEventAttributes(); a.GetSignalName() == signals.Approve || a.GetSignalName() == signals.Deny {
			s.signals = append(s.signals, signal{a.GetSignalName(), decodeEvent[payload.Decision](event, temporal.First(a.GetInput()))})
		} else if a := event.GetActivityTaskScheduledEventAttributes(); a != nil {
			if activities[event.GetEventId()] = a.GetActivityType().GetName(); a.GetActivityType().GetName() == payload.Execute {
				s.executions = append(s.executions, decodeEvent[payload.ExecuteInput](event, temporal.First(a.GetInput())))
			}
		} else if a := event.GetActivityTaskCompletedEventAttributes(); a != nil {
			switch activities[a.GetScheduledEventId()] {
			case payload.Prepare:
				s.plan = decodeEvent[payload.Plan](event, temporal.First(a.GetResult()))
			case payload.Execute, payload.Collect:
				s.result = decodeEvent[payload.Result](event, temporal.First(a.GetResult()))
			}
		} else if a := event.GetMarkerRecordedEventAttributes(); a.GetMarkerName() == "LocalActivity" && a.GetFailure() == nil {
			s.plan = decodeEvent[payload.Plan](event, temporal.First(a.GetDetails()["result"])) // Prepare is the only one
		} else if a := event.GetWorkflowExecutionCompletedEventAttributes(); a != nil {
			s.final = decodeEvent[signals.Block](event, temporal.First(a.GetResult()))
		}
	}
	return s
}

// planned is the block as it was shown for approval, rebuilt from its submission and plan.
func (s blockHistory) planned() signals.Block {
	sub, plan := s.submission.Value, s.plan.Value
	b := signals.Block{
		ID: s.first.GetWorkflowExecutionStartedEventAttributes().GetWorkflowId(), Session: sub.Session, Code: sub.Code, Origin: sub.Origin,
		Host: plan.Host, Profile: plan.Profile, Language: cmp.Or(plan.Language, sub.Language), Filename: plan.Filename,
		TimeoutSeconds: plan.TimeoutSeconds, Sandbox: plan.Sandbox, Uploads: plan.Uploads, SubmittedAt: s.first.GetEventTime().AsTime(),
	}
	if sub.Signature != nil {
		b.SubmittedBy = sub.Signature.Name
	}
	if plan.Sandbox != nil && plan.Stop == nil {
		b.Digest = signals.Digest(b)
	}
	return b
}

func (s blockHistory) block() signals.Block {
	b := s.final.Value
	if s.final.Event == 0 {
		b = payload.Terminated(s.planned(), s.last.GetEventTime().AsTime())
		if len(s.executions) > 0 && s.executions[0].Value.Approval.Signature != nil {
			b.DecidedBy = s.executions[0].Value.Approval.Signature.Name
		}
	}
	if b.Abridged {
		b.Abridged, b.Code = false, s.submission.Value.Code
		if o := s.result.Value.Outcome; o != nil {
			b.Stdout, b.Stderr, b.Output = o.Output.Text()
		}
	}
	return b
}

func (s blockHistory) subject(namespace string) payload.Subject {
	b := s.planned()
	return payload.Subject{Namespace: namespace, Block: b.ID, Run: s.first.GetWorkflowExecutionStartedEventAttributes().GetOriginalExecutionRunId(), Submitter: b.SubmittedBy}
}
