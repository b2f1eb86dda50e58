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

// Collect says what became of a block, as payload.CollectInput describes. It never starts code.
// Unless the block may go back to waiting, it takes the claim if that is free, so that a late Execute cannot run the block.
func (op Op) Collect(ctx context.Context, block string, in payload.CollectInput) (payload.Result, error) {
	if in.Cancel {
		cancelled, cancel := context.WithCancelCause(ctx)
		cancel(ErrCancel)
		ctx = cancelled
	}
	earned := func(c ledger.Claim) bool { return c.Run == in.Run && c.ApprovedAt.Equal(in.ApprovedAt) }
	for {
		if active := op.running(block); active != nil && earned(active.claim) {
			answer, err := active.wait(ctx, in.ReportStart)
			if err != nil || answer.Status != signals.Approved {
				return answer, err
			}
			// Its claim was released, since the code never reached its sandbox.
		}
		restored := op.RestoredAfter(in.ApprovedAt)
		if in.Requeue && !restored {
			if unclaimed, err := op.fenceUnlessClaimed(block, in.Attempt); unclaimed || err != nil {
				return payload.Waiting(waitsForHost), err
			}
		}
		unrun := neverStarted(errors.Is(context.Cause(ctx), ErrCancel))
		if restored {
			unrun = payload.Lost(signals.CauseResultLost, "the host's data was restored from a backup after the approval was given")
		}
		if restored || !in.Requeue {
			if took, err := op.forestall(ledger.Claim{Block: block, Run: in.Run, ApprovedAt: in.ApprovedAt}, unrun); took || err != nil {
				return *unrun, err
			}
		}
		claim, err := op.Ledger.Claimed(block)
		switch {
		case errors.Is(err, ledger.ErrNotFound) || err == nil && earned(claim) && op.running(block) != nil:
			continue // an Execute won the claim just now, or it was released
		case err != nil:
			return payload.Result{}, err
		case !earned(claim):
			return *op.Refused(block, "its ID was used by an earlier run or approval, and a block runs at most once"), nil
		}
		return op.storedResult(block)
	}
}

func (op Op) storedResult(block string) (payload.Result, error) {
	result, err := op.Ledger.Result(block)
	if errors.Is(err, ledger.ErrNotFound) {
		return *payload.Lost(signals.CauseResultLost, "the host no longer has the result"), nil
	}
	return result, err
}

// forestall takes a block's claim, if that is free, and gives it a result without running it.
func (op Op) forestall(claim ledger.Claim, result *payload.Result) (took bool, err error) {
	active, err := op.claim(claim, 0)
	if errors.Is(err, ledger.ErrClaimed) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("claim the block: %w", err)
	}
	op.Scheduler.Withdraw(claim.Block)
	op.finishUnrun(active, result)
	return true, nil
}

// Refused is the result of a block that the gate turned away. It takes the claim if that is
// free, since an attempt from before a reset may be about to, and admits that one which did may have run.
func (op Op) Refused(block, why string) *payload.Result {
	result := payload.Unrun(signals.Escalated, signals.CauseGateRefused, "the gate refused to run the block, because %s: submit it again for a new approval", why)
	if took, _ := op.forestall(ledger.Claim{Block: block}, result); !took {
		if claim, err := op.Ledger.Claimed(block); err != nil || claim.Sandbox.ID != "" {
			result.Ran = signals.RanMaybe
		}
	}
	return result
}

// Recover says what became of a block whose workflow was terminated, and makes sure that it does not start later.
// The answer has the status running while it still runs. The workflow's first run was begun at submittedAt.
func (op Op) Recover(block, run string, submittedAt time.Time) (payload.Result, error) {
	unrun := payload.Terminated()
	if op.RestoredAfter(submittedAt) {
		unrun = payload.Lost(signals.CauseTerminated, "its workflow was terminated and the host's data was restored from a backup")
	}
	if took, err := op.forestall(ledger.Claim{Block: block, Run: run}, unrun); took || err != nil {
		return *unrun, err
	}
	claim, err := op.Ledger.Claimed(block)
	switch {
	case err != nil:
		return payload.Result{}, err
	case claim.Sandbox.ID == "" || claim.Run != run:
		return *unrun, nil
	case op.running(block) != nil:
		return payload.Result{Status: signals.Running, Ran: signals.RanYes}, nil
	case !op.isClaimed(block):
		return op.Recover(block, run, submittedAt) // its claim was released just now
	}
	return op.storedResult(block)
}

func neverStarted(cancelled bool) *payload.Result {
	if cancelled {
		return payload.Cancelled()
	}
	return payload.Unrun(signals.Escalated, signals.CauseNeverStarted, "the worker was interrupted before it started the block, so nothing ran: submit it again")
}
