package workflows

import (
	"encoding/json"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// maxIgnored is how many refused signals a block shows.
const maxIgnored = 5

func (b *block) recheck(ctx workflow.Context) *payload.Result {
	var eligibility payload.Eligibility
	in := payload.RecheckInput{Run: b.subject.Run, Submitter: b.SubmittedBy, Session: b.Session, Generation: b.plan.Generation, After: b.After, Sandbox: *b.Sandbox, SubmittedAt: b.SubmittedAt, Mentions: b.plan.Mentions}
	if err := call(ctx, activityOptions(b.plan.Route), payload.Recheck, in, &eligibility); err != nil {
		return interrupted(ctx)
	}
	uploaded := eligibility.UploadCount != b.plan.UploadCount
	if b.plan.Eligibility = eligibility; eligibility.Stop != nil {
		return eligibility.Stop
	}
	// An approval may have come meanwhile. What its overseer was shown stays on the record.
	if b.current {
		b.takeApprovals(ctx)
	}
	if uploaded {
		b.UploadRevision++
		b.Digest, b.warning = signals.Digest(b.Block), "files were uploaded to the session while this block waited, which changed its digest"
		if b.approval != nil {
			b.withdrawApproval(ctx, b.DecidedBy+" approved this block, but files have been uploaded to its session since, so it needs a new approval")
		}
	}
	if b.approval == nil || !b.current {
		b.showFiles()
	}
	if uploaded {
		b.show(ctx, signals.Pending, keyword(signals.AttrDigest, b.Digest))
	}
	workflow.SetCurrentDetails(ctx, details(b.Block))
	return nil
}

func (b *block) showFiles() {
	b.Uploads, b.Uses, b.UsesDropped, b.Hints = b.plan.Uploads, b.plan.Uses, b.plan.UsesDropped, b.hints()
}

// withdrawApproval has the block wait for a decision again, and tells the next overseer why.
func (b *block) withdrawApproval(ctx workflow.Context, why string) {
	b.warning = why
	b.approval, b.obstacle, b.Reason, b.Hints = nil, "", "", b.hints()
	b.DecidedBy, b.DecisionReason, b.DecidedAt = "", "", nil
	b.expiry, b.ExpiresAt = workflow.NewTimer(ctx, b.plan.ApprovalTimeout), new(now(ctx).Add(b.plan.ApprovalTimeout))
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
		b.approval, b.warning = d, ""
		b.Hints = b.hints()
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

func (b *block) hints() []string {
	return slices.DeleteFunc(append([]string{b.warning, b.plan.Hint, b.plan.Notice, b.plan.Untracked}, b.plan.Hints...), func(hint string) bool { return hint == "" })
}

func (b *block) denied() *payload.Result {
	b.decidedBy(*b.denial)
	return payload.Unrun(signals.Denied, signals.CauseDenied, "%s", deniedBy(*b.denial))
}

func (b *block) undecided() *payload.Result {
	return payload.Unrun(signals.Expired, signals.CauseNoDecision, "nobody approved or denied the block within %s: submit it again when an overseer is there", b.plan.ApprovalTimeout)
}

// revoked asks which of the tokens that submitted and approved the block no longer exist.
func (b *block) revoked(ctx workflow.Context) (revoked payload.Revoked) {
	in := payload.TokensInput{Submission: b.submission.Signature}
	if b.approval != nil {
		in.Approval = b.approval.Signature
	}
	options := workflow.LocalActivityOptions{ScheduleToCloseTimeout: longest, StartToCloseTimeout: time.Minute}
	if workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, options), payload.CheckTokens, in).Get(ctx, &revoked) != nil {
		return payload.Revoked{Approver: b.approval != nil && ctx.Err() == nil} // an approval that cannot be checked must not run
	}
	return revoked
}

// checkTokens ends a block whose submitter was revoked, and withdraws the approval of an overseer who was.
func (b *block) checkTokens(ctx workflow.Context) *payload.Result {
	revoked := b.revoked(ctx)
	if revoked.Submitter {
		return payload.Unrun(signals.Skipped, signals.CauseSubmitterRevoked, "the token of %s was revoked before the block started: submit it again with a valid token", b.SubmittedBy)
	}
	if revoked.Approver {
		b.withdrawApproval(ctx, b.DecidedBy+" approved this block, but that token has been revoked, so it needs a new approval")
		b.show(ctx, signals.Pending)
	}
	return nil
}
