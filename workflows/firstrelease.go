package workflows

import (
	"strconv"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// This file replays what the first release's workflow did between showing a block and its result.
// It must issue the same commands in the same order, for as long as such histories are audited.

// isCurrent reports whether the workflow may act as today's does. One that the first release began
// becomes current at the first of these checks that is not in its history, and so gains today's behaviour while it waits.
func (b *block) isCurrent(ctx workflow.Context) bool {
	if !b.current {
		b.versionChecks++
		b.current = workflow.GetVersion(ctx, "turns-"+strconv.Itoa(b.versionChecks), workflow.DefaultVersion, 1) == 1
	}
	return b.current
}

// replayFirstRelease returns the block's result, or nil if the block is still waiting when the workflow becomes current.
func (b *block) replayFirstRelease(ctx workflow.Context) *payload.Result {
	approvals, denials := workflow.GetSignalChannel(ctx, signals.Approve), workflow.GetSignalChannel(ctx, signals.Deny)
	rechecks := workflow.GetSignalChannel(ctx, payload.RecheckSignal)
	var poll workflow.Future
	var stop *payload.Result
	pause := firstPoll
	expired := func() bool { return b.approval == nil && b.expiry.IsReady() }
	for !b.isCurrent(ctx) {
		b.takeDenials(ctx)
		b.takeApprovals(ctx)
		switch {
		case b.denial != nil:
			return b.denied()
		case ctx.Err() != nil:
			return payload.Cancelled()
		case stop != nil:
			return stop
		case expired():
			return b.undecided()
		case drain(rechecks) || ready(poll):
			if ready(poll) {
				poll = nil
			}
			stop = b.recheck(ctx)
			continue
		case b.approval != nil && !b.plan.Queued:
			return b.replayFirstReleaseExecute(ctx)
		case b.approval != nil && poll == nil:
			b.showApproved(ctx, signals.RanNo, "it waits for the block before it in its batch, "+b.After)
			poll = workflow.NewTimer(ctx, pause)
			pause = min(2*pause, longestPoll)
		}
		_ = workflow.Await(ctx, func() bool { return approvals.Len()+denials.Len()+rechecks.Len() > 0 || expired() || ready(poll) }) // a cancellation is seen above
	}
	b.stale = ready(poll)
	return stop
}

func (b *block) replayFirstReleaseExecute(ctx workflow.Context) *payload.Result {
	b.attempts++
	b.showRunning(ctx, signals.RanMaybe)
	cancellable, cancel := workflow.WithCancel(ctx)
	workflow.Go(ctx, func(ctx workflow.Context) {
		for denials := workflow.GetSignalChannel(ctx, signals.Deny); b.denial == nil; b.takeDenials(ctx) {
			if workflow.Await(ctx, func() bool { return denials.Len() > 0 }) != nil || b.Status.Finished() || b.current {
				return
			}
		}
		cancel()
	})
	once := activityOptions(b.plan.Route)
	once.WaitForCancellation, once.RetryPolicy = true, &temporal.RetryPolicy{MaximumAttempts: 1}
	var result payload.Result
	err := call(cancellable, once, payload.Execute, b.executeInput(), &result)
	if unanswered(err) {
		b.attempts--
		return interrupted(cancellable)
	}
	// The upgrade's own restart interrupts each block that waited in this Execute for its turn.
	if err != nil && b.isCurrent(ctx) {
		return b.collect(ctx, result, err)
	}
	collect := payload.CollectInput{Run: b.subject.Run, ApprovedAt: b.approval.Signature.At}
	if err != nil && cancellable.Err() == nil {
		err = call(cancellable, activityOptions(b.plan.Route), payload.Collect, collect, &result)
	}
	if err != nil && cancellable.Err() != nil {
		uncancellable, _ := workflow.NewDisconnectedContext(ctx)
		collect.Cancel = true
		err = call(uncancellable, activityOptions(b.plan.Route), payload.Collect, collect, &result)
	}
	if err != nil {
		return payload.Lost(signals.CauseHostUnavailable, "the block's host does not answer")
	}
	return b.attributeToDenial(result)
}
