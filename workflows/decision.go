package workflows

import (
	"encoding/json"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// maxIgnored is how many refused signals a block shows.
const maxIgnored = 5

// awaitApproval returns nil once the block is approved and it is its turn, and otherwise how it ends.
// Each time it wakes it reads denials first, so a denial wins until Execute is scheduled.
func (b *block) awaitApproval(ctx workflow.Context) *payload.Result {
	approvals := workflow.GetSignalChannelWithOptions(ctx, signals.Approve, workflow.SignalChannelOptions{
		Description: `Run the block: {"digest": "<12 or more leading digits>", "reason": "..."}`})
	denials := workflow.GetSignalChannelWithOptions(ctx, signals.Deny, workflow.SignalChannelOptions{
		Description: `Refuse the block: {"reason": "..."}`})
	rechecks := workflow.GetSignalChannel(ctx, payload.RecheckSignal)
	expiry := workflow.NewTimer(ctx, b.plan.ApprovalTimeout)
	// poll covers an earlier block that is terminated, and so never reports its end.
	var poll workflow.Future
	pause := 15 * time.Second
	polled := func() bool { return poll != nil && poll.IsReady() }
	expired := func() bool { return b.approval == nil && expiry.IsReady() }

	for stop := (*payload.Result)(nil); ; {
		b.takeDenials(ctx)
		b.takeApprovals(ctx)
		switch {
		case b.denial != nil:
			b.decidedBy(*b.denial)
			return payload.Unrun(signals.Denied, signals.CauseDenied, "%s", deniedBy(*b.denial))
		case ctx.Err() != nil:
			return payload.Cancelled()
		case stop != nil:
			return stop
		case expired():
			return payload.Unrun(signals.Expired, signals.CauseNoDecision, "nobody approved or denied the block within %s: submit it again when an overseer is there", b.plan.ApprovalTimeout)
		case drain(rechecks) || polled():
			if polled() {
				poll = nil
			}
			stop = b.recheck(ctx)
			continue
		case b.approval != nil && !b.plan.Queued:
			return nil
		case b.approval != nil && poll == nil:
			if b.Status != signals.Approved {
				b.show(ctx, signals.Approved)
			}
			poll, pause = workflow.NewTimer(ctx, pause), min(2*pause, 6*time.Hour)
		}
		_ = workflow.Await(ctx, func() bool { return approvals.Len()+denials.Len()+rechecks.Len() > 0 || expired() || polled() }) // a cancellation is seen above
	}
}

func (b *block) recheck(ctx workflow.Context) *payload.Result {
	var eligibility payload.Eligibility
	in := payload.RecheckInput{Run: b.subject.Run, Submitter: b.SubmittedBy, Session: b.Session, Generation: b.plan.Generation, After: b.After, Sandbox: *b.Sandbox, SubmittedAt: b.SubmittedAt}
	if err := call(ctx, activityOptions(b.plan.Route), payload.Recheck, in, &eligibility); err != nil {
		return interrupted(ctx)
	}
	if b.plan.Eligibility = eligibility; eligibility.Stop == nil {
		if b.Uploads, b.Hints = eligibility.Uploads, b.plan.Hints; eligibility.Hint != "" {
			b.Hints = append([]string{eligibility.Hint}, b.Hints...)
		}
		workflow.SetCurrentDetails(ctx, details(b.Block))
	}
	return eligibility.Stop
}

// takeDecisions empties a signal's channel, and returns its first valid decision. It shows the invalid ones as ignored.
func (b *block) takeDecisions(ctx workflow.Context, signal string) (first *payload.Decision) {
	for channel := workflow.GetSignalChannel(ctx, signal); channel.Len() > 0; {
		data, _ := receiveRaw(channel)
		var d payload.Decision
		problem := "its payload is not a decision"
		if json.Unmarshal(data, &d) == nil {
			problem = b.verify(ctx, d.Signature, d.Statement(signal, b.subject))
		}
		if problem == "" && signal == signals.Approve && d.Digest != b.Digest {
			problem = "its digest is not this block's"
		}
		if problem != "" {
			note := "a signal to " + signal + ", at " + now(ctx).Format(time.RFC3339) + ": " + display.Cut(problem, 200)
			b.Ignored = append(b.Ignored[max(len(b.Ignored)-maxIgnored+1, 0):], note)
			workflow.SetCurrentDetails(ctx, details(b.Block))
		} else if first == nil {
			first = &d
		}
	}
	return first
}

func (b *block) takeDenials(ctx workflow.Context) {
	if d := b.takeDecisions(ctx, signals.Deny); b.denial == nil {
		b.denial = d
	}
}

func (b *block) takeApprovals(ctx workflow.Context) {
	if d := b.takeDecisions(ctx, signals.Approve); d != nil && b.approval == nil {
		b.approval = d
		b.decidedBy(*d)
	}
}

func (b *block) decidedBy(d payload.Decision) {
	b.DecidedBy, b.DecisionReason, b.DecidedAt = d.Signature.Name, d.Reason, &d.Signature.At
}

func deniedBy(d payload.Decision) string {
	if d.Reason == "" {
		return d.Signature.Name + " denied it, and gave no reason"
	}
	return d.Signature.Name + " denied it: " + d.Reason
}
