package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/scheduler"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// ErrCancel, as the cause of a context's end, kills the block. Any other cause only stops the waiting.
var ErrCancel = fmt.Errorf("the block was cancelled: %w", context.Canceled)

const (
	// quickResult is how long a block that has started is waited for before it is reported as running. Most end sooner.
	quickResult = 500 * time.Millisecond
	// quickSave is how long Execute waits for the files of the block before it to be saved. After that, the block is queued.
	quickSave = 2 * time.Second
)

// Execute starts a block whose approval the gate has verified for that sandbox, unless the block was ever claimed.
// It answers as payload.ExecuteInput describes.
func (op Op) Execute(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (payload.Result, error) {
	if in.Attempt == 0 {
		return payload.Result{}, errors.New("the first release's workflow scheduled this, and must ask again")
	}
	answer, err := op.begin(ctx, block, in, profile)
	if answer != nil {
		return *answer, err
	} else if err != nil && !errors.Is(err, ledger.ErrClaimed) {
		return payload.Result{}, err
	}
	// Cancelling this activity only ends the attempt. A block that has started is stopped through Collect.
	collect := payload.CollectInput{Run: in.Run, ApprovedAt: in.Approval.Signature.At, Requeue: true, Attempt: in.Attempt, ReportStart: true}
	return op.Collect(context.WithoutCancel(ctx), block, collect)
}

// begin takes a block as far as its start. With neither an answer nor an error, the block is claimed and under way.
func (op Op) begin(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (*payload.Result, error) {
	entry := queued(block, in.Session, in.Profile, in.Approval.Signature.At)
	// The claim decides. This only keeps a repeated Execute from making a second sandbox.
	if op.RestoredAfter(in.Approval.Signature.At) || op.isClaimed(block) {
		return nil, ledger.ErrClaimed
	} else if err := op.enqueue(ctx, entry); err != nil {
		return nil, err
	}
	brief, cancel := context.WithTimeout(ctx, quickSave)
	defer cancel()
	if op.Scheduler.Begin(brief, block, func(o scheduler.Obstacle) bool { return o == scheduler.Finishing && !op.isClaimed(block) }) != scheduler.None {
		if op.isClaimed(block) {
			op.Scheduler.Withdraw(block)
			return nil, ledger.ErrClaimed
		}
		answer, err := op.keepPlace(entry)
		return &answer, err
	}

	type outcome struct {
		answer *payload.Result
		err    error
	}
	begun := make(chan outcome, 1)
	op.Go(session.OwnerFor(block, in.Session), func(t session.Turn) {
		active, box, answer, err := op.claimInSandbox(ctx, t, block, in, profile)
		if active == nil {
			answer, err = op.giveUpTurn(entry, answer, err)
			begun <- outcome{answer, err}
			return
		}
		op.serve(t, active, func() *payload.Result {
			begun <- outcome{}
			return op.start(t, active, box, backends.Run{
				Block: active.claim.Delivery(), Language: in.Language, Filename: in.Filename, Code: in.Code, Timeout: active.claim.Timeout,
				Submitter: in.Submitter, MaxOutput: op.maxOutput(in.Profile),
			})
		})
	})
	select {
	case o := <-begun:
		return o.answer, o.err
	case <-ctx.Done():
		return nil, context.Cause(ctx) // the workflow then asks Collect, which fences this attempt or finds its claim
	}
}

// giveUpTurn is for a block whose turn did not end in a run. The block keeps its place if it may yet start on this approval.
func (op Op) giveUpTurn(entry ledger.Block, answer *payload.Result, err error) (*payload.Result, error) {
	op.Scheduler.Return(entry.ID)
	switch {
	case op.isClaimed(entry.ID):
		op.Scheduler.Withdraw(entry.ID)
		return nil, ledger.ErrClaimed
	case err != nil:
		return nil, err
	case answer.Status.Finished() || answer.Stale:
		op.dequeue(entry.ID)
		return answer, nil
	}
	held, err := op.keepPlace(entry)
	return &held, err
}

// claimInSandbox gets a block its sandbox, and then takes its claim. Without a run, it returns the host's answer or an error.
func (op Op) claimInSandbox(ctx context.Context, t session.Turn, block string, in payload.ExecuteInput, profile signals.Sandbox) (*run, backends.Sandbox, *payload.Result, error) {
	if ctx.Err() != nil || op.isClaimed(block) {
		return nil, nil, nil, cmp.Or(context.Cause(ctx), ledger.ErrClaimed)
	}
	// A halted profile's backend is not tried again.
	if held, err := op.checkHeld(ctx, in.Profile); held != nil || err != nil {
		return nil, nil, held, err
	}
	claim := ledger.Claim{Block: block, Run: in.Run, ApprovedAt: in.Approval.Signature.At, Sandbox: ledger.Sandbox{Profile: in.Profile}}
	place, stop, err := t.PlaceFor(ctx, block, in, profile)
	if stop != nil && stop.Cause == signals.CauseBackendUnavailable {
		// With a claim it is never tried again, and its halt is in place before the next block's turn.
		_, err = op.forestall(claim, stop)
	}
	if stop == nil && err == nil {
		stop, err = op.checkHalts(ctx, in.Submitter, in.Profile) // last of all, since making a sandbox takes time
	}
	if stop != nil || err != nil {
		return nil, nil, stop, err
	}
	claim.Submitter, claim.Sandbox, claim.Timeout = in.Submitter, place.Entry, display.Seconds(in.TimeoutSeconds)
	if in.Session != "" {
		claim.ApprovedBy, claim.Hints = in.Approval.Signature.Name, place.Hints
		for _, earlier := range slices.Backward(in.EarlierApprovals) {
			claim.ApprovedBy = earlier.Signature.Name + " and " + claim.ApprovedBy
		}
	}
	active, err := op.claim(claim, in.Attempt)
	if err == nil {
		active.uses = place.Uses
	}
	return active, place.Sandbox, nil, err
}

// start sends a claimed block to its sandbox, once, and follows it to its result.
func (op Op) start(t session.Turn, active *run, sandbox backends.Sandbox, block backends.Run) *payload.Result {
	s := active.claim.Sandbox
	err := sandbox.Start(op.Life, block)
	if !errors.Is(err, backends.ErrNotStarted) {
		t.Started(s, active.claim.Block)
		if result := op.follow(t, active, sandbox); result == nil || result.Cause != signals.CauseNeverStarted {
			return result
		}
	}
	if op.Life.Err() != nil {
		return nil // the backend is not at fault, and the next process finds out that nothing ran
	}
	if errors.Is(err, backends.ErrLost) && s.Session != "" {
		return op.abandon(t, active, payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the sandbox of the session %s went away just as the block was to start: submit it again", s.Session))
	}
	return op.Unavailable(s.Profile, cmp.Or(err, backends.ErrNotStarted))
}
