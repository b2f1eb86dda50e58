package workflows

import (
	"encoding/json"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// maxAttempts bounds how often Execute is scheduled, since each time adds the code to the history.
const maxAttempts = 100

// decideAndRun takes a pending block to its result. Waiting is safe to repeat and starting code is not, so they are separate
// steps: the block goes back to waiting whenever its host proves that an attempt did not start it.
func (b *block) decideAndRun(ctx workflow.Context) *payload.Result {
	b.approveSignals = workflow.GetSignalChannelWithOptions(ctx, signals.Approve, workflow.SignalChannelOptions{Description: `Run the block: {"digest": "<12 or more leading digits>", "reason": "..."}`})
	workflow.GetSignalChannelWithOptions(ctx, signals.Deny, workflow.SignalChannelOptions{Description: `Refuse the block: {"reason": "..."}`})
	b.expiry = workflow.NewTimer(ctx, b.plan.ApprovalTimeout)
	result := b.replayFirstRelease(ctx)
	for result == nil {
		if result = (&wait{block: b, pause: firstPoll}).untilTurn(ctx); result != nil {
			break
		}
		if b.attempts == maxAttempts {
			return payload.Unrun(signals.Escalated, signals.CauseNeverStarted, "the block's host failed to start it %d times, so nothing ran: an operator must check the worker's log", maxAttempts)
		}
		result = b.execute(ctx)
	}
	return result
}

// An approved block looks at the block before it from time to time, since one that is terminated never reports its end.
const (
	firstPoll   = 15 * time.Second
	longestPoll = 6 * time.Hour
	// queuedPoll is how often a block in its host's queue makes sure that it is still there, since a ledger can be lost.
	queuedPoll = time.Hour
)

// wait is one stretch of waiting: for a decision, for the block before this one in its batch, and for a turn on the host.
type wait struct {
	*block
	// deadline fires when the block has been approved for too long. poll and turn are the waits in progress, if any.
	deadline, poll, turn workflow.Future
	pause                time.Duration
	// stopWaiting cancels those three.
	stopWaiting workflow.CancelFunc
	waiting     workflow.Context
}

func ready(f workflow.Future) bool { return f != nil && f.IsReady() }

// untilTurn returns nil once the block is approved and may try to start, and otherwise how it ends.
// Each time it wakes it reads denials first, so a denial wins until Execute is scheduled.
func (w *wait) untilTurn(ctx workflow.Context) *payload.Result {
	approvals, denials := workflow.GetSignalChannel(ctx, signals.Approve), workflow.GetSignalChannel(ctx, signals.Deny)
	rechecks, turns := workflow.GetSignalChannel(ctx, payload.RecheckSignal), workflow.GetSignalChannel(ctx, payload.TurnSignal)
	hasNews := func() bool { return w.queued && turns.Len() > 0 }
	signalled := func() bool { return approvals.Len()+denials.Len()+rechecks.Len() > 0 }
	expired := func() bool { return w.approval == nil && w.expiry.IsReady() }
	defer w.reset()
	var stop *payload.Result
	for {
		w.takeDenials(ctx)
		w.takeApprovals(ctx)
		if w.approval == nil {
			w.reset()
		}
		switch {
		case w.denial != nil:
			return w.denied()
		case ctx.Err() != nil:
			return payload.Cancelled()
		case stop != nil:
			return stop
		case expired():
			return w.undecided()
		case ready(w.deadline):
			return payload.Unrun(signals.Expired, signals.CauseNoTurn, "the block's turn did not come within %s of its approval (%s): submit it again", w.plan.ApprovalTimeout, w.Reason)
		case drain(rechecks) || w.stale || ready(w.poll):
			stop = w.refresh(ctx)
		case ready(w.turn):
			stop = w.takeTurn(ctx)
		case hasNews():
			w.takeNews(turns)
		case w.approval != nil && !w.plan.Queued && w.obstacle == "":
			if stop = w.checkTokens(ctx); stop == nil && w.approval != nil && !signalled() && ctx.Err() == nil {
				return nil
			}
		default:
			if w.approval != nil {
				w.queue(ctx)
			}
			// A cancellation is seen above.
			_ = workflow.Await(ctx, func() bool {
				return signalled() || w.denial != nil || expired() || ready(w.deadline) || ready(w.poll) || ready(w.turn) || hasNews()
			})
		}
	}
}

// reset ends the waits that belong to an approval.
func (w *wait) reset() {
	if w.stopWaiting != nil {
		w.stopWaiting()
	}
	w.stopWaiting, w.deadline, w.poll, w.turn = nil, nil, nil, nil
}

// refresh checks again all that can change while a block waits.
func (w *wait) refresh(ctx workflow.Context) *payload.Result {
	w.stale, w.queued = false, false
	if ready(w.poll) {
		w.poll = nil
	}
	if stop := w.checkTokens(ctx); stop != nil {
		return stop
	}
	return w.recheck(ctx)
}

// queue shows what an approved block waits for, and begins that wait unless it is in progress.
func (w *wait) queue(ctx workflow.Context) {
	if w.deadline == nil {
		w.waiting, w.stopWaiting = workflow.WithCancel(ctx)
		w.deadline = workflow.NewTimer(w.waiting, w.approvalLeft(ctx))
	}
	if w.plan.Queued {
		w.showApproved(ctx, signals.RanNo, "it waits for the block before it in its batch, "+w.After)
		if w.poll == nil {
			w.poll = workflow.NewTimer(w.waiting, w.pause)
			w.pause = min(2*w.pause, longestPoll)
		}
		return
	}
	w.showApproved(ctx, signals.RanNo, w.obstacle)
	if w.queued && w.poll == nil {
		w.poll = workflow.NewTimer(w.waiting, queuedPoll)
	} else if !w.queued && w.turn == nil {
		drain(workflow.GetSignalChannel(ctx, payload.TurnSignal))
		in := payload.TurnInput{Run: w.subject.Run, Session: w.Session, Profile: w.Profile, ApprovedAt: w.approval.Signature.At, Reason: w.obstacle}
		w.turn = begin(w.waiting, w.promptOptions(ctx), payload.AwaitTurn, in)
	}
}

func (w *wait) takeTurn(ctx workflow.Context) *payload.Result {
	var answer payload.Result
	err := w.turn.Get(ctx, &answer)
	w.turn = nil
	wasAway := w.hostAway
	if w.waitForHost(ctx, err) {
		w.obstacle = waitsForWorker
		return nil
	} else if w.stale = w.stale || wasAway; err != nil {
		return interrupted(ctx)
	} else if answer.Status.Finished() {
		return &answer
	}
	w.noteWaiting(ctx, answer)
	return nil
}

// noteWaiting takes in a host's answer that the block has not started.
func (b *block) noteWaiting(ctx workflow.Context, answer payload.Result) {
	b.obstacle, b.stale = answer.Reason, b.stale || answer.Stale
	b.queued = answer.Queued && workflow.GetVersion(ctx, "turn-signal", workflow.DefaultVersion, 1) == 1
}

// takeNews takes in the latest that the host has said of the block's place.
func (w *wait) takeNews(turns workflow.ReceiveChannel) {
	var reason string
	for data, ok := receiveRaw(turns); ok; data, ok = receiveRaw(turns) {
		_ = json.Unmarshal(data, &reason) // with none, the block asks the host
	}
	w.obstacle, w.queued = display.Cut(reason, 300), reason != ""
}

func (b *block) showApproved(ctx workflow.Context, ran signals.Ran, reason string) {
	b.Ran, b.Reason, b.StartedAt = ran, reason, nil
	if b.Status == signals.Approved {
		workflow.SetCurrentDetails(ctx, details(b.Block))
	} else {
		b.show(ctx, signals.Approved)
	}
}
