package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"

	"github.com/countersign/countersign/internal/wire"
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
	return readStory(history).block(), nil
}

// placed is a value, and the event that holds it. Event is zero if there is none.
type placed[T any] struct {
	Value T
	Event int64
}

func place[T any](event *historypb.HistoryEvent, data []byte) placed[T] {
	p := placed[T]{Event: event.GetEventId()}
	_ = json.Unmarshal(data, &p.Value) // a payload that is not ours reads as empty, and then fails its checks
	return p
}

// signal is a decision that reached the workflow, valid or not.
type signal struct {
	name string
	placed[wire.Decision]
}

// story is the parts of a block's history that matter.
type story struct {
	first, last *historypb.HistoryEvent
	submission  placed[wire.Submission]
	plan        placed[wire.Plan]
	signals     []signal
	executions  []placed[wire.ExecuteInput]
	result      placed[wire.Result]
	// final is the workflow's result.
	final placed[signals.Block]
}

func readStory(history *historypb.History) story {
	events := history.GetEvents()
	s := story{first: events[0], last: events[len(events)-1]}
	s.submission = place[wire.Submission](s.first, wire.First(s.first.GetWorkflowExecutionStartedEventAttributes().GetInput()))
	activities := map[int64]string{}
	for _, event := range events {
		if a := event.GetWorkflowExecutionSignaledEventAttributes(); a.GetSignalName() == signals.Approve || a.GetSignalName() == signals.Deny {
			s.signals = append(s.signals, signal{a.GetSignalName(), place[wire.Decision](event, wire.First(a.GetInput()))})
		} else if a := event.GetActivityTaskScheduledEventAttributes(); a != nil {
			if activities[event.GetEventId()] = a.GetActivityType().GetName(); a.GetActivityType().GetName() == wire.Execute {
				s.executions = append(s.executions, place[wire.ExecuteInput](event, wire.First(a.GetInput())))
			}
		} else if a := event.GetActivityTaskCompletedEventAttributes(); a != nil {
			switch activities[a.GetScheduledEventId()] {
			case wire.Prepare:
				s.plan = place[wire.Plan](event, wire.First(a.GetResult()))
			case wire.Execute, wire.Collect:
				s.result = place[wire.Result](event, wire.First(a.GetResult()))
			}
		} else if a := event.GetMarkerRecordedEventAttributes(); a.GetMarkerName() == "LocalActivity" && a.GetFailure() == nil {
			s.plan = place[wire.Plan](event, wire.First(a.GetDetails()["result"])) // Prepare is the only one
		} else if a := event.GetWorkflowExecutionCompletedEventAttributes(); a != nil {
			s.final = place[signals.Block](event, wire.First(a.GetResult()))
		}
	}
	return s
}

// planned is the block as it was shown for approval, rebuilt from its submission and plan.
func (s story) planned() signals.Block {
	sub, plan := s.submission.Value, s.plan.Value
	b := signals.Block{
		ID: s.first.GetWorkflowExecutionStartedEventAttributes().GetWorkflowId(), Session: sub.Session, Code: sub.Code, Origin: sub.Origin,
		Host: plan.Host, Profile: plan.Profile, Language: cmp.Or(plan.Language, sub.Language), Filename: plan.Filename,
		TimeoutSeconds: plan.TimeoutSeconds, Sandbox: plan.Sandbox, Uploads: plan.Uploads, SubmittedAt: s.first.GetEventTime().AsTime(),
	}
	if sub.Stamp != nil {
		b.SubmittedBy = sub.Stamp.Name
	}
	if plan.Sandbox != nil && plan.Stop == nil {
		b.Digest = signals.Digest(b)
	}
	return b
}

func (s story) block() signals.Block {
	b := s.final.Value
	if s.final.Event == 0 {
		b = wire.Terminated(s.planned(), s.last.GetEventTime().AsTime())
		if len(s.executions) > 0 && s.executions[0].Value.Approval.Stamp != nil {
			b.DecidedBy = s.executions[0].Value.Approval.Stamp.Name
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

func (s story) subject(namespace string) wire.Subject {
	b := s.planned()
	return wire.Subject{Namespace: namespace, Block: b.ID, Run: s.first.GetWorkflowExecutionStartedEventAttributes().GetOriginalExecutionRunId(), Submitter: b.SubmittedBy}
}
