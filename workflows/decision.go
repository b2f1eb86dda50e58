package workflows

import (
	"encoding/json"
	"slices"
	"strings"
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
	in := payload.RecheckInput{Run: b.subject.Run, Submitter: b.SubmittedBy, Session: b.Session, Generation: b.plan.Generation, After: b.After, Sandbox: *b.Sandbox,
		SubmittedAt: b.SubmittedAt, KnownUploads: payload.HashUploads(b.plan.Uploads)}
	if err := call(ctx, activityOptions(b.plan.Route), payload.Recheck, in, &eligibility); b.waitForHost(ctx, err) {
		return nil // it is asked again when the host is back, and the gate checks it all before a start
	} else if err != nil {
		return interrupted(ctx)
	}
	if eligibility.ProfileChanged && eligibility.Stop == nil && workflow.GetVersion(ctx, "profile-change", workflow.DefaultVersion, 1) == 1 {
		return b.prepareAgain(ctx, eligibility.Hint)
	}
	uploaded := eligibility.UploadCount != b.plan.UploadCount
	eligibility.FileView = eligibility.Whole(b.plan.Uploads)
	if b.plan.Eligibility = eligibility; eligibility.Stop != nil {
		return eligibility.Stop
	}
	// The profile's rule may have changed.
	if b.approval != nil {
		if _, enough := b.plan.Rule.Count(b.SubmittedBy, b.approvals); !enough {
			b.withdrawApproval(ctx, b.approvers()+" approved this block, but that is no longer enough for its profile")
			b.show(ctx, signals.Pending)
		}
	}
	b.countApprovals(ctx)
	// An approval may have come meanwhile. What its overseer was shown stays on the record.
	if b.current {
		b.takeApprovals(ctx)
	}
	if uploaded {
		b.revise(ctx, "files in its session were uploaded, removed or put back by an undo")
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

// revise gives the block a digest that it has never had, and drops its approvals, because of something that has happened.
func (b *block) revise(ctx workflow.Context, what string) {
	b.UploadRevision++
	b.Digest, b.warning = signals.Digest(b.Block), "while this block waited, "+what+", so it has a new digest"
	if len(b.approvals) > 0 {
		b.withdrawApproval(ctx, b.approvers()+" approved this block, but since then "+what+", so it needs a new approval")
		b.approvals = nil
		b.countApprovals(ctx)
	}
}

// prepareAgain is for a block whose profile has changed. It then waits for a decision on the new sandbox.
func (b *block) prepareAgain(ctx workflow.Context, hint string) *payload.Result {
	in := payload.PrepareInput{Run: b.subject.Run, Submission: b.submission.Submission, Submitter: b.SubmittedBy, Again: true}
	if b.Session != "" {
		in.Submission.Profile = "" // the session may have been moved
	}
	options := activityOptions(b.plan.Route)
	options.ScheduleToCloseTimeout = longestPrepare
	var plan payload.Plan
	if err := call(ctx, options, payload.Prepare, in, &plan); b.waitForHost(ctx, err) {
		return nil // the gate refuses the old digest
	} else if err != nil {
		return interrupted(ctx)
	} else if plan.Stop != nil {
		return plan.Stop
	} else if plan.Redirect || plan.Generation != b.plan.Generation {
		return payload.Unrun(signals.Skipped, signals.CauseSessionRestarted, "the session %s was restarted after this block was submitted: submit it again", b.Session)
	}
	changes := display.SandboxChanges(*b.Sandbox, *plan.Sandbox)
	b.plan, b.plan.Hint = plan, hint
	b.Profile, b.Language, b.Filename, b.TimeoutSeconds, b.Sandbox = plan.Profile, plan.Language, plan.Filename, plan.TimeoutSeconds, plan.Sandbox
	b.revise(ctx, "its profile changed ("+changes+")")
	b.countApprovals(ctx)
	b.showFiles()
	b.show(ctx, signals.Pending, keyword(signals.AttrDigest, b.Digest), keyword(signals.AttrProfile, b.Profile), keyword(signals.AttrSettings, payload.Settings(*b.Sandbox)))
	return nil
}

func (b *block) showFiles() {
	b.Uploads, b.Uses, b.UsesDropped, b.Hints = b.plan.Uploads, b.plan.Uses, b.plan.UsesDropped, b.hints()
	b.Effects, b.Undoable = b.plan.Effects, b.plan.Undoable
}

// takeDecisions empties a signal's channel, and returns its valid decisions. It shows the invalid ones as ignored.
func (b *block) takeDecisions(ctx workflow.Context, signal string) (valid []payload.Decision) {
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
			b.showIgnored(ctx, signal, problem)
		} else {
			valid = append(valid, d)
		}
	}
	return valid
}

func (b *block) showIgnored(ctx workflow.Context, signal, problem string) {
	note := "a signal to " + signal + ", at " + now(ctx).Format(time.RFC3339) + ": " + display.Cut(problem, 200)
	b.Ignored = append(b.Ignored[max(len(b.Ignored)-maxIgnored+1, 0):], note)
	workflow.SetCurrentDetails(ctx, details(b.Block))
}

func (b *block) takeDenials(ctx workflow.Context) {
	if denials := b.takeDecisions(ctx, signals.Deny); b.denial == nil && len(denials) > 0 {
		b.denial = &denials[0]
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

func stoppedBy(d payload.Decision) string {
	return strings.TrimSuffix(d.Signature.Name+" stopped the block: "+d.Reason, ": ")
}

func (b *block) hints() (hints []string) {
	for _, hint := range slices.Concat([]string{b.warning, b.plan.Hint, b.plan.Notice, b.plan.Untracked}, b.plan.Hints, b.plan.CodeHints) {
		if hint != "" && !slices.Contains(hints, hint) {
			hints = append(hints, hint)
		}
	}
	return hints
}

func (b *block) denied() *payload.Result {
	b.decidedBy(*b.denial)
	return payload.Unrun(signals.Denied, signals.CauseDenied, "%s", deniedBy(*b.denial))
}

func (b *block) undecided() *payload.Result {
	return payload.Unrun(signals.Expired, signals.CauseNoDecision, "nobody approved or denied the block within %s: submit it again when an overseer is there", b.plan.ApprovalTimeout)
}
