package workflows

import (
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func (b *block) takeApprovals(ctx workflow.Context) {
	for _, d := range b.takeDecisions(ctx, signals.Approve) {
		if b.approval != nil {
			break
		}
		// The door refuses these too, but it may have let two through at the same moment.
		if refusal := payload.MayApprove(b.Approvers, b.SubmittedBy, d.Signature.Name, d.Groups...); b.Approvers != nil && refusal != nil {
			b.showIgnored(ctx, signals.Approve, refusal.Error())
			continue
		}
		b.approvals = append(b.approvals, d)
		b.countApprovals(ctx)
	}
}

func sameApprovers(a, b *signals.Approvers) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Needed == b.Needed && slices.Equal(a.Allowed, b.Allowed) && slices.Equal(a.ApprovedBy, b.ApprovedBy)
}

// countApprovals holds the approvals against the profile's rule. It approves the block once they are enough.
func (b *block) countApprovals(ctx workflow.Context) {
	enough := len(b.approvals) > 0
	if b.plan.Rule.Describe(nil) != nil {
		b.approvals, enough = b.plan.Rule.Count(b.SubmittedBy, b.approvals)
	}
	if described := b.plan.Rule.Describe(b.approvals); !sameApprovers(described, b.Approvers) {
		b.Approvers = described
		// For the door and the inbox, which read no workflow's state.
		if workflow.GetVersion(ctx, "approvers", workflow.DefaultVersion, 1) == 1 {
			if err := workflow.UpsertMemo(ctx, map[string]any{payload.ApproversMemoKey: described}); err != nil {
				workflow.GetLogger(ctx).Error("the block's approvers are not listed", "error", err)
			}
		}
		workflow.SetCurrentDetails(ctx, details(b.Block))
	}
	if !enough {
		return
	}
	if b.approval == nil {
		b.warning = ""
		b.Hints = b.hints()
	}
	b.approval = new(b.approvals[len(b.approvals)-1])
	b.decidedBy(*b.approval)
}

// approvers names those who have approved.
func (b *block) approvers() string {
	var names []string
	for _, d := range b.approvals {
		names = append(names, d.Signature.Name)
	}
	return strings.Join(names, " and ")
}

// withdrawApproval has the block wait for a decision again, and tells the next overseer why.
func (b *block) withdrawApproval(ctx workflow.Context, why string) {
	b.warning = why
	b.approval, b.obstacle, b.queued, b.Reason, b.Hints = nil, "", false, "", b.hints()
	b.DecidedBy, b.DecisionReason, b.DecidedAt = "", "", nil
	b.expiry, b.ExpiresAt = workflow.NewTimer(ctx, b.plan.ApprovalTimeout), new(now(ctx).Add(b.plan.ApprovalTimeout))
}

// revoked asks whether the submitter's token has been revoked, and which of the approvers' have.
func (b *block) revoked(ctx workflow.Context) (submitter bool, approvers []string) {
	options := workflow.LocalActivityOptions{ScheduleToCloseTimeout: longest, StartToCloseTimeout: time.Minute}
	check := func(d payload.Decision) {
		approval := d.Signature
		var revoked payload.Revoked
		in := payload.TokensInput{Submission: b.submission.Signature, Approval: approval, ApproverSignedIn: len(d.Groups) > 0}
		if workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, options), payload.CheckTokens, in).Get(ctx, &revoked) != nil {
			revoked = payload.Revoked{Approver: approval != nil && ctx.Err() == nil} // an approval that cannot be checked must not run
		}
		if submitter = submitter || revoked.Submitter; revoked.Approver {
			approvers = append(approvers, approval.Name)
		}
	}
	if len(b.approvals) == 0 {
		check(payload.Decision{})
	}
	for _, d := range b.approvals {
		check(d)
	}
	return submitter, approvers
}

// checkTokens ends a block whose submitter was revoked, and withdraws the approval of an overseer who was.
func (b *block) checkTokens(ctx workflow.Context) *payload.Result {
	submitter, approvers := b.revoked(ctx)
	if submitter {
		return payload.Unrun(signals.Skipped, signals.CauseSubmitterRevoked, "the token of %s was revoked before the block started: submit it again with a valid token", b.SubmittedBy)
	}
	if len(approvers) > 0 {
		b.approvals = slices.DeleteFunc(b.approvals, func(d payload.Decision) bool { return slices.Contains(approvers, d.Signature.Name) })
		b.withdrawApproval(ctx, strings.Join(approvers, " and ")+" approved this block, but that token has been revoked, so it needs a new approval")
		b.countApprovals(ctx)
		b.show(ctx, signals.Pending)
	}
	return nil
}
