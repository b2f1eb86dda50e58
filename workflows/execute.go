package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// errStopped means that the workflow stopped waiting for an activity's answer.
var errStopped = errors.New("the answer is no longer wanted")

// execute makes one attempt to start the block, and follows it to its result.
// It returns nil if the host has proved that the attempt did not start the block, and never will.
func (b *block) execute(ctx workflow.Context) *payload.Result {
	b.attempts++
	drain(workflow.GetSignalChannel(ctx, payload.TurnSignal))
	if b.plan.ReportsStart || b.plan.HostTimeout == 0 { // otherwise the first release prepared it, on a cluster
		b.showApproved(ctx, signals.RanMaybe, "it is being started")
	} else {
		b.showRunning(ctx, signals.RanMaybe)
	}
	in := b.executeInput()
	in.Attempt = b.attempts
	once := activityOptions(b.plan.Route)
	once.RetryPolicy = &temporal.RetryPolicy{MaximumAttempts: 1}
	answer, err := b.ask(ctx, once, payload.Execute, in)
	if unanswered(err) { // it reached nobody, and now never will
		b.attempts--
		if b.takeDenials(ctx); b.denial != nil {
			return b.denied()
		} else if b.waitForHost(ctx, err) {
			b.obstacle = waitsForWorker
			return nil
		}
		return interrupted(ctx)
	}
	return b.collect(ctx, answer, err)
}

func (b *block) executeInput() payload.ExecuteInput {
	return payload.ExecuteInput{
		Run: b.subject.Run, Submitter: b.SubmittedBy, Language: b.Language, Filename: b.Filename, Code: b.Code,
		Session: b.Session, Generation: b.plan.Generation, TimeoutSeconds: b.TimeoutSeconds,
		Profile: b.Profile, ImageID: b.Sandbox.ImageID, Settings: b.Sandbox.Settings, Approval: *b.approval,
		UploadCount: b.plan.UploadCount, UploadRevision: b.UploadRevision, EarlierApprovals: b.approvals[:len(b.approvals)-1],
	}
}

// collect goes on from Execute's answer, or its lack of one. It asks the host what became of the attempt, and never for another run.
func (b *block) collect(ctx workflow.Context, answer payload.Result, err error) *payload.Result {
	for {
		b.hostAway = false
		switch {
		case unanswered(err) && b.Status == signals.Approved && b.denial == nil && b.approvalLeft(ctx) > 0 && b.waitForHost(ctx, err):
			b.showApproved(ctx, signals.RanMaybe, waitsForWorker) // which alone knows whether the block started
		case unanswered(err):
			return payload.Lost(signals.CauseHostUnavailable, "the block's host does not answer")
		case err != nil:
		case answer.Status.Finished():
			return b.attributeToDenial(answer)
		case answer.Status == signals.Approved:
			b.noteWaiting(ctx, answer)
			b.showApproved(ctx, signals.RanNo, answer.Reason)
			return nil
		default:
			b.showRunning(ctx, signals.RanYes)
		}
		in := payload.CollectInput{Run: b.subject.Run, ApprovedAt: b.approval.Signature.At, Attempt: b.attempts}
		if b.denial != nil || ctx.Err() != nil {
			uncancellable, _ := workflow.NewDisconnectedContext(ctx)
			in.Cancel, answer, b.hostAway = true, payload.Result{}, false
			err = call(uncancellable, b.promptOptions(ctx), payload.Collect, in, &answer)
		} else {
			in.Requeue, in.ReportStart = true, b.Status != signals.Running
			answer, err = b.ask(ctx, b.promptOptions(ctx), payload.Collect, in)
		}
	}
}

// ask waits for the host's answer. It gives up if the block is denied or cancelled, or if a token is revoked before it has started.
func (b *block) ask(ctx workflow.Context, options workflow.ActivityOptions, activity string, input any) (answer payload.Result, err error) {
	asking, cancel := workflow.WithCancel(ctx)
	defer cancel()
	future := begin(asking, options, activity, input)
	denials, rechecks := workflow.GetSignalChannel(ctx, signals.Deny), workflow.GetSignalChannel(ctx, payload.RecheckSignal)
	for {
		// A cancellation is seen below.
		_ = workflow.Await(ctx, func() bool { return future.IsReady() || b.denial != nil || denials.Len()+rechecks.Len() > 0 })
		b.takeDenials(ctx)
		if future.IsReady() {
			err = future.Get(ctx, &answer)
			return answer, err
		} else if b.denial != nil || ctx.Err() != nil {
			return answer, errStopped
		}
		if drain(rechecks) {
			b.stale = true
			if activity != payload.Execute || b.Status != signals.Approved {
				continue
			}
			if submitter, approvers := b.revoked(ctx); submitter || len(approvers) > 0 {
				return answer, errStopped
			}
		}
	}
}

// promptOptions are for a long wait on the host, which must resume soon after a restart, however many there have been.
func (b *block) promptOptions(ctx workflow.Context) workflow.ActivityOptions {
	options := activityOptions(b.plan.Route)
	if b.hostAway {
		options.ScheduleToStartTimeout = max(options.ScheduleToStartTimeout, b.approvalLeft(ctx))
	}
	options.RetryPolicy.MaximumInterval = 2 * time.Second
	return options
}

func (b *block) showRunning(ctx workflow.Context, ran signals.Ran) {
	b.Ran, b.Reason, b.StartedAt = ran, "", new(now(ctx))
	b.show(ctx, signals.Running)
}

// attributeToDenial names the denial in the result of a block that was stopped for it.
func (b *block) attributeToDenial(result payload.Result) *payload.Result {
	if b.denial == nil || result.Cause != signals.CauseCancelled {
		return &result
	} else if result.Ran == signals.RanNo && b.current {
		return b.denied()
	}
	result.Cause, result.Reason = signals.CauseDenied, stoppedBy(*b.denial)
	return &result
}
