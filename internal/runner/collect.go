package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// fence keeps an Execute that is still on its way from starting a block whose workflow has been told that it did not.
// It need not be stored, since such an Execute ends with the process.
type fence struct {
	attempt int
	setAt   time.Time
}

var errFenced = errors.New("the attempt was given up")

// lockClaim makes taking a block's claim, looking for it and fencing it each one step.
func (r *Runner) lockClaim(block string) (unlock func()) {
	unlock, _ = r.locks.take(context.Background(), "claim:"+block) // it fails only if its context ends
	return unlock
}

func (r *Runner) isClaimed(block string) bool {
	_, err := r.Ledger.Claimed(block) // if the ledger fails, so does the next attempt to claim
	return err == nil
}

// claim takes a block's claim and tracks its run. A claim without a sandbox only makes sure that the block never starts.
func (r *Runner) claim(claim ledger.Claim, attempt int) (_ *run, err error) {
	defer r.lockClaim(claim.Block)()
	if claim.Sandbox.ID != "" {
		r.mu.Lock()
		f, fenced := r.fences[claim.Block]
		r.mu.Unlock()
		if fenced && attempt <= f.attempt {
			return nil, errFenced
		}
		if claim.Undelivered, err = r.Ledger.Undelivered(claim.Block); err != nil {
			return nil, err
		}
		if err := r.Dir.MoveMarker(); err != nil {
			return nil, err
		}
	}
	claim.At = time.Now()
	if err := r.Ledger.Claim(claim); err != nil {
		return nil, err
	}
	defer r.dequeue(claim.Block)
	return r.track(claim), nil
}

// fenceUnlessClaimed reports whether a block has no claim and, if so, keeps all attempts up to the given one from taking it.
func (r *Runner) fenceUnlessClaimed(block string, attempt int) (bool, error) {
	defer r.lockClaim(block)()
	if _, err := r.Ledger.Claimed(block); !errors.Is(err, ledger.ErrNotFound) {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fences[block] = fence{max(attempt, r.fences[block].attempt), time.Now()}
	return true, nil
}

// Collect says what became of a block, as payload.CollectInput describes. It never starts code.
// Unless the block may go back to waiting, it takes the claim if that is free, so that a late Execute cannot run the block.
func (r *Runner) Collect(ctx context.Context, block string, in payload.CollectInput) (payload.Result, error) {
	if in.Cancel {
		cancelled, cancel := context.WithCancelCause(ctx)
		cancel(ErrCancel)
		ctx = cancelled
	}
	earned := func(c ledger.Claim) bool { return c.Run == in.Run && c.ApprovedAt.Equal(in.ApprovedAt) }
	for {
		if active := r.running(block); active != nil && earned(active.claim) {
			answer, err := active.wait(ctx, in.ReportStart)
			if err != nil || answer.Status != signals.Approved {
				return answer, err
			}
			// Its claim was released, since the code never reached its sandbox.
		}
		restored := r.RestoredAfter(in.ApprovedAt)
		if in.Requeue && !restored {
			if unclaimed, err := r.fenceUnlessClaimed(block, in.Attempt); unclaimed || err != nil {
				return payload.Waiting(waitsForHost), err
			}
		}
		unrun := neverStarted(errors.Is(context.Cause(ctx), ErrCancel))
		if restored {
			unrun = payload.Lost(signals.CauseResultLost, "the host's data was restored from a backup after the approval was given")
		}
		if restored || !in.Requeue {
			if took, err := r.forestall(ledger.Claim{Block: block, Run: in.Run, ApprovedAt: in.ApprovedAt}, unrun); took || err != nil {
				return *unrun, err
			}
		}
		claim, err := r.Ledger.Claimed(block)
		switch {
		case errors.Is(err, ledger.ErrNotFound) || err == nil && earned(claim) && r.running(block) != nil:
			continue // an Execute won the claim just now, or it was released
		case err != nil:
			return payload.Result{}, err
		case !earned(claim):
			return *r.Refused(block, "its ID was used by an earlier run or approval, and a block runs at most once"), nil
		}
		return r.storedResult(block)
	}
}

func (r *Runner) storedResult(block string) (payload.Result, error) {
	result, err := r.Ledger.Result(block)
	if errors.Is(err, ledger.ErrNotFound) {
		return *payload.Lost(signals.CauseResultLost, "the host no longer has the result"), nil
	}
	return result, err
}

// forestall takes a block's claim, if that is free, and gives it a result without running it.
func (r *Runner) forestall(claim ledger.Claim, result *payload.Result) (took bool, err error) {
	active, err := r.claim(claim, 0)
	if errors.Is(err, ledger.ErrClaimed) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("claim the block: %w", err)
	}
	r.finish(active, result)
	return true, nil
}

// Refused is the result of a block that the gate turned away. It takes the claim if that is
// free, since an attempt from before a reset may be about to, and admits that one which did may have run.
func (r *Runner) Refused(block, why string) *payload.Result {
	result := payload.Unrun(signals.Escalated, signals.CauseGateRefused, "the gate refused to run the block, because %s: submit it again for a new approval", why)
	if took, _ := r.forestall(ledger.Claim{Block: block}, result); !took {
		if claim, err := r.Ledger.Claimed(block); err != nil || claim.Sandbox.ID != "" {
			result.Ran = signals.RanMaybe
		}
	}
	return result
}

// Recover says what became of a block whose workflow was terminated, and makes sure that it does not start later.
// The answer has the status running while it still runs. The workflow's first run was begun at submittedAt.
func (r *Runner) Recover(block, run string, submittedAt time.Time) (payload.Result, error) {
	unrun := payload.Terminated()
	if r.RestoredAfter(submittedAt) {
		unrun = payload.Lost(signals.CauseTerminated, "its workflow was terminated and the host's data was restored from a backup")
	}
	if took, err := r.forestall(ledger.Claim{Block: block, Run: run}, unrun); took || err != nil {
		return *unrun, err
	}
	claim, err := r.Ledger.Claimed(block)
	switch {
	case err != nil:
		return payload.Result{}, err
	case claim.Sandbox.ID == "" || claim.Run != run:
		return *unrun, nil
	case r.running(block) != nil:
		return payload.Result{Status: signals.Running, Ran: signals.RanYes}, nil
	case !r.isClaimed(block):
		return r.Recover(block, run, submittedAt) // its claim was released just now
	}
	return r.storedResult(block)
}

func neverStarted(cancelled bool) *payload.Result {
	if cancelled {
		return payload.Cancelled()
	}
	return payload.Unrun(signals.Escalated, signals.CauseNeverStarted, "the worker was interrupted before it started the block, so nothing ran: submit it again")
}
