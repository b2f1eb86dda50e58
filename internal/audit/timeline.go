package audit

import (
	"cmp"
	"fmt"
	"strings"

	historypb "go.temporal.io/api/history/v1"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func (s blockHistory) timeline(history *historypb.History, namespace string, keys signature.Keys) []Step {
	descriptions := map[int64]string{}
	b := s.block()
	descriptions[1] = fmt.Sprintf("submitted by %s: %s of %s", cmp.Or(b.SubmittedBy, "nobody known"), display.Bytes(int64(len(b.Code))), b.Language)
	if b.Sandbox != nil && b.Digest != "" {
		descriptions[s.plan.Event] = fmt.Sprintf("prepared in the profile %s (%s %.19s), with the digest %.12s", b.Profile, b.Sandbox.Backend, b.Sandbox.ImageID, b.Digest)
	}
	for _, sig := range s.signals {
		if err := s.valid(sig, namespace, keys); err != nil {
			descriptions[sig.Event] = fmt.Sprintf("a signal to %s was ignored: %v", sig.name, err)
		} else {
			descriptions[sig.Event] = strings.TrimSuffix(map[string]string{signals.Approve: "approved", signals.Deny: "denied"}[sig.name]+" by "+sig.Value.Signature.Name+": "+sig.Value.Reason, ": ")
		}
	}
	for _, execution := range s.executions {
		descriptions[execution.Event] = "scheduled to run"
		if execution.unstarted {
			descriptions[execution.Event] = "scheduled to run, but not started: it went on waiting"
		}
	}
	if o := s.result.Value.Outcome; o != nil {
		descriptions[s.result.Event] = fmt.Sprintf("ran for %s (%s, code %d)", o.FinishedAt.Sub(o.StartedAt).Round(1e6), o.End, o.ExitCode)
	}
	descriptions[s.last.GetEventId()] = "finished as " + string(b.Status)
	if s.recovered != nil {
		descriptions[s.last.GetEventId()] = "its workflow was terminated; the block ended as " + string(b.Status)
	}

	var steps []Step
	for _, event := range history.GetEvents() {
		if cancel := event.GetWorkflowExecutionCancelRequestedEventAttributes(); cancel != nil {
			descriptions[event.GetEventId()] = "cancellation asked for by " + cancel.GetIdentity()
		}
		if what := descriptions[event.GetEventId()]; what != "" {
			steps = append(steps, Step{event.GetEventTime().AsTime(), event.GetEventId(), what})
		}
	}
	return steps
}
