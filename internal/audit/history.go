package audit

import (
	"cmp"
	"encoding/json"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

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

// execution is one time that Execute was scheduled.
type execution struct {
	fromEvent[payload.ExecuteInput]
	// unstarted is set if no host took it, or if the host answered that it had not started the block.
	unstarted bool
	// rule is the profile's, as its host had last given it.
	rule payload.ApprovalRule
}

func (e execution) approvals() []payload.Decision {
	return append(slices.Clone(e.Value.EarlierApprovals), e.Value.Approval)
}

// blockHistory is the parts of a block's history that matter.
type blockHistory struct {
	first, last *historypb.HistoryEvent
	submission  fromEvent[payload.Submission]
	plan        fromEvent[payload.Plan]
	signals     []signal
	executions  []execution
	result      fromEvent[payload.Result]
	// recovered is the host's account of a block whose workflow was terminated. The first release did not ask for one.
	recovered     *payload.Result
	recoveredHash string
	// final is the workflow's result.
	final fromEvent[signals.Block]
}

func parseHistory(history *historypb.History) blockHistory {
	events := history.GetEvents()
	s := blockHistory{first: events[0], last: events[len(events)-1]}
	s.submission = decodeEvent[payload.Submission](s.first, temporal.First(s.first.GetWorkflowExecutionStartedEventAttributes().GetInput()))
	activities := map[int64]string{}
	var rechecked *payload.ApprovalRule
	markUnstarted := func() {
		if len(s.executions) > 0 {
			s.executions[len(s.executions)-1].unstarted = true
		}
	}
	for _, event := range events {
		switch event.GetEventType() {
		case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
			a := event.GetWorkflowExecutionSignaledEventAttributes()
			if a.GetSignalName() == signals.Approve || a.GetSignalName() == signals.Deny {
				s.signals = append(s.signals, signal{a.GetSignalName(), decodeEvent[payload.Decision](event, temporal.First(a.GetInput()))})
			}
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
			a := event.GetActivityTaskScheduledEventAttributes()
			activities[event.GetEventId()] = a.GetActivityType().GetName()
			if a.GetActivityType().GetName() == payload.Execute {
				s.executions = append(s.executions, execution{
					fromEvent: decodeEvent[payload.ExecuteInput](event, temporal.First(a.GetInput())), rule: *cmp.Or(rechecked, &s.plan.Value.Rule),
				})
			}
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
			a := event.GetActivityTaskTimedOutEventAttributes()
			if activities[a.GetScheduledEventId()] == payload.Execute && a.GetFailure().GetTimeoutFailureInfo().GetTimeoutType() == enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START {
				markUnstarted()
			}
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
			a := event.GetActivityTaskCompletedEventAttributes()
			switch activities[a.GetScheduledEventId()] {
			case payload.Prepare:
				s.plan = decodeEvent[payload.Plan](event, temporal.First(a.GetResult()))
			case payload.Recheck:
				rechecked = new(decodeEvent[payload.Eligibility](event, temporal.First(a.GetResult())).Value.Rule)
			case payload.Execute, payload.Collect:
				answer := decodeEvent[payload.Result](event, temporal.First(a.GetResult()))
				if answer.Value.Status == signals.Approved {
					markUnstarted()
				} else if answer.Value.Status != signals.Running {
					s.result = answer
				}
			}
		case enumspb.EVENT_TYPE_MARKER_RECORDED:
			a := event.GetMarkerRecordedEventAttributes()
			local := decodeEvent[struct{ ActivityType string }](event, temporal.First(a.GetDetails()["data"]))
			if a.GetMarkerName() == "LocalActivity" && a.GetFailure() == nil && local.Value.ActivityType == payload.Prepare {
				s.plan = decodeEvent[payload.Plan](event, temporal.First(a.GetDetails()["result"]))
			}
		case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
			s.final = decodeEvent[signals.Block](event, temporal.First(event.GetWorkflowExecutionCompletedEventAttributes().GetResult()))
		}
	}
	return s
}

// planned is the block as it was shown for approval, rebuilt from its submission and plan.
func (s blockHistory) planned() signals.Block {
	sub, plan := s.submission.Value, s.plan.Value
	b := signals.Block{
		ID: s.first.GetWorkflowExecutionStartedEventAttributes().GetWorkflowId(), Session: sub.Session, Code: sub.Code, Origin: sub.Origin, After: sub.After, Position: sub.Position, BatchSize: sub.BatchSize,
		Host: plan.Host, Profile: plan.Profile, Language: cmp.Or(plan.Language, sub.Language), Filename: plan.Filename,
		TimeoutSeconds: plan.TimeoutSeconds, Sandbox: plan.Sandbox, Uploads: plan.Uploads, Uses: plan.Uses, SubmittedAt: s.first.GetEventTime().AsTime(),
	}
	if sub.Signature != nil {
		b.SubmittedBy = sub.Signature.Name
	}
	if plan.Sandbox != nil && plan.Stop == nil {
		b.Digest = signals.Digest(b)
	}
	return b
}

// outcome is how the block's process ended, or nil.
func (s blockHistory) outcome() *outcome.Outcome {
	if s.recovered != nil {
		return s.recovered.Outcome
	}
	return s.result.Value.Outcome
}

// state is the finished block, with its whole code and output.
func (s blockHistory) state() payload.State {
	state := payload.State{Block: s.final.Value, Code: []byte(s.submission.Value.Code)}
	if s.final.Event == 0 {
		state.Block = s.terminated()
	}
	b := &state.Block
	b.Abridged, b.Code, b.Stdout, b.Stderr, b.Output = false, "", "", "", ""
	if o := s.outcome(); o != nil && (s.final.Event != 0 || s.recovered != nil) {
		state.Output = o.Output
	}
	return state
}

// terminated is a block whose workflow gave no result.
func (s blockHistory) terminated() signals.Block {
	b := s.planned()
	if len(s.executions) > 0 {
		if b.UploadRevision = s.executions[len(s.executions)-1].Value.UploadRevision; b.UploadRevision != 0 {
			b.Digest = signals.Digest(b)
		}
		last := s.executions[len(s.executions)-1]
		if approval := last.Value.Approval; approval.Signature != nil {
			b.Approvers = last.rule.Describe(slices.DeleteFunc(last.approvals(), func(d payload.Decision) bool { return d.Signature == nil }))
			b.DecidedBy, b.DecisionReason, b.DecidedAt = approval.Signature.Name, approval.Reason, &approval.Signature.At
		}
	}
	b.Files = []signals.File{}
	payload.Conclude(&b, *cmp.Or(s.recovered, payload.Lost(signals.CauseTerminated, "its workflow was terminated")), s.last.GetEventTime().AsTime())
	return b
}

func (s blockHistory) block() signals.Block { return s.state().Whole() }

func (s blockHistory) subject(namespace string) payload.Subject {
	b := s.planned()
	return payload.Subject{Namespace: namespace, Block: b.ID, Run: s.first.GetWorkflowExecutionStartedEventAttributes().GetOriginalExecutionRunId(), Submitter: b.SubmittedBy}
}
