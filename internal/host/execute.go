package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// ErrCancel, as the cause of a context's end, kills the block. Any other cause only stops the waiting.
var ErrCancel = errors.New("the block was cancelled")

// Approval is what a host must know of one.
type Approval struct {
	// Run is the workflow run that it names.
	Run string
	At  time.Time
}

func (a Approval) took(c ledger.Claim) bool { return c.Run == a.Run && c.ApprovedAt.Equal(a.At) }

// Job is a block whose approval the gate has verified.
type Job struct {
	backends.Run
	Claimant
	Approval Approval
	// Admit is the last check, made when it is the block's turn. A result ends the block unrun.
	Admit func(context.Context) (*wire.Result, error)
}

// Execute starts a job, unless its block was ever claimed, and waits for its result.
func (h *Host) Execute(ctx context.Context, job Job) (wire.Result, error) {
	stop, err := h.begin(ctx, job)
	switch {
	case stop != nil:
		return *stop, nil
	case err != nil && !errors.Is(err, ledger.ErrClaimed):
		return wire.Result{}, err
	}
	return h.Collect(ctx, job.Block, job.Approval)
}

// begin takes a job as far as its start. With neither a result nor an error, the block is claimed and under way.
func (h *Host) begin(ctx context.Context, job Job) (*wire.Result, error) {
	if h.Forgot(job.Approval.At) {
		return nil, ledger.ErrClaimed // for all that the ledger can tell
	}
	entry := blockSandbox(job.Block, job.Sandbox.Profile)
	entry.Session = job.Session
	unlock, err := h.turn(ctx, lockKey(entry))
	if err != nil {
		return nil, err
	}
	defer func() { unlock() }()
	// The claim below decides. This only keeps a repeated Execute from making a second sandbox.
	if _, err := h.Ledger.Claimed(job.Block); !errors.Is(err, ledger.ErrNotFound) {
		return nil, cmp.Or(err, ledger.ErrClaimed)
	}
	if stop, err := job.Admit(ctx); stop != nil || err != nil {
		return stop, err
	}

	var sandbox backends.Sandbox
	if job.Session == "" {
		sandbox, err = h.fresh(ctx, entry, job.Sandbox.ImageID)
	} else {
		session, stop, checkErr := h.CheckSession(ctx, job.Claimant)
		if stop != nil || checkErr != nil {
			return stop, checkErr
		}
		entry = sessionSandbox(session)
		sandbox, err = h.sandboxOf(ctx, session, job.Sandbox)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return h.Unavailable(entry.Profile, err), nil
	}

	r, err := h.claim(ledger.Claim{Block: job.Block, Run: job.Approval.Run, ApprovedAt: job.Approval.At, Submitter: job.Submitter, Sandbox: entry, Timeout: job.Timeout})
	if err != nil {
		return nil, err
	}
	release := unlock
	unlock = func() {}
	h.working.Go(func() {
		defer release()
		h.finish(r, h.start(r, sandbox, job.Run))
	})
	return nil, nil
}

// start sends a claimed block to its sandbox, once, and follows it to its result.
func (h *Host) start(r *run, sandbox backends.Sandbox, block backends.Run) *wire.Result {
	err := sandbox.Start(h.life, block)
	if !errors.Is(err, backends.ErrNotStarted) {
		if result := h.follow(r, sandbox); result == nil || result.Cause != signals.CauseNeverStarted {
			return result
		}
	}
	if s := r.claim.Sandbox; errors.Is(err, backends.ErrLost) && s.Session != "" {
		h.abandon(s)
		return refusal(ledger.Session{Name: s.Session, Status: signals.SessionLost, Reason: sandboxGone}, Claimant{})
	}
	return h.Unavailable(r.claim.Sandbox.Profile, cmp.Or(err, backends.ErrNotStarted))
}

// claim takes a block's claim and enters its run, as one step to anyone who collects.
func (h *Host) claim(claim ledger.Claim) (*run, error) {
	unlock, _ := h.locks.take(context.Background(), "claim:"+claim.Block)
	defer unlock()
	claim.At = time.Now()
	if err := h.Ledger.Claim(claim); err != nil {
		return nil, err
	}
	return h.enter(claim), nil
}

// Collect returns a block's result, waiting for it if need be. It never starts code.
// If the block has no claim it takes one, so that a late Execute cannot run it.
func (h *Host) Collect(ctx context.Context, block string, approval Approval) (wire.Result, error) {
	if r := h.running(block); r != nil && approval.took(r.claim) {
		return r.wait(ctx)
	}
	r, err := h.claim(ledger.Claim{Block: block, Run: approval.Run, ApprovedAt: approval.At})
	if err == nil && h.Forgot(approval.At) {
		h.finish(r, wire.Lost(signals.CauseResultLost, "the host's data was restored from a backup after the approval was given"))
	} else if err == nil {
		h.finish(r, neverStarted(errors.Is(context.Cause(ctx), ErrCancel)))
	} else if !errors.Is(err, ledger.ErrClaimed) {
		return wire.Result{}, fmt.Errorf("claim the block: %w", err)
	}
	// An Execute may have won the claim just now.
	if r = h.running(block); r != nil && approval.took(r.claim) {
		return r.wait(ctx)
	}
	claim, err := h.Ledger.Claimed(block)
	if err != nil {
		return wire.Result{}, err
	} else if !approval.took(claim) {
		return *h.Refused(block, "its ID was used by an earlier run or approval, and a block runs at most once"), nil
	}
	result, err := h.Ledger.Result(block)
	if errors.Is(err, ledger.ErrNotFound) {
		return *wire.Lost(signals.CauseResultLost, "the host no longer has the result"), nil
	}
	return result, err
}

// Started reports whether a block was ever sent to a sandbox here.
func (h *Host) Started(block string) bool {
	claim, _ := h.Ledger.Claimed(block) // if that fails, so does its next claim
	return claim.Sandbox.ID != ""
}

// Forgot reports whether the ledger may lack a claim that was taken after the given time.
func (h *Host) Forgot(since time.Time) bool { return since.Before(h.Ledger.RestoredAt) }

// Refused is the result of a block that the gate turned away. It takes the claim if that is
// free, since an attempt from before a reset may be about to, and admits that one which did may have run.
func (h *Host) Refused(block, why string) *wire.Result {
	result := wire.Unrun(signals.Escalated, signals.CauseGateRefused, "the gate refused to run the block, because %s: submit it again for a new approval", why)
	if r, err := h.claim(ledger.Claim{Block: block}); err == nil {
		h.finish(r, result)
	} else if claim, err := h.Ledger.Claimed(block); err != nil || claim.Sandbox.ID != "" {
		result.Ran = signals.RanMaybe
	}
	return result
}

func neverStarted(cancelled bool) *wire.Result {
	if cancelled {
		return wire.Cancelled()
	}
	return wire.Unrun(signals.Escalated, signals.CauseNeverStarted, "the worker was interrupted before it started the block, so nothing ran: submit it again")
}
