package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// ErrCancel, as the cause of a context's end, kills the block. Any other cause only stops the waiting.
var ErrCancel = fmt.Errorf("the block was cancelled: %w", context.Canceled)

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
	Admit func(context.Context) (*payload.Result, error)
}

// Execute starts a job, unless its block was ever claimed, and waits for its result.
func (r *Runner) Execute(ctx context.Context, job Job) (payload.Result, error) {
	stop, err := r.begin(ctx, job)
	switch {
	case stop != nil:
		return *stop, nil
	case err != nil && !errors.Is(err, ledger.ErrClaimed):
		return payload.Result{}, err
	}
	return r.Collect(ctx, job.Block, job.Approval)
}

// begin takes a job as far as its start. With neither a result nor an error, the block is claimed and under way.
func (r *Runner) begin(ctx context.Context, job Job) (*payload.Result, error) {
	if r.RestoredAfter(job.Approval.At) {
		return nil, ledger.ErrClaimed // for all that the ledger can tell
	}
	entry := blockSandbox(job.Block, job.Sandbox.Profile)
	entry.Session = job.Session
	unlock, err := r.turn(ctx, lockKey(entry))
	if err != nil {
		return nil, err
	}
	defer func() { unlock() }()
	// The claim below decides. This only keeps a repeated Execute from making a second sandbox.
	if _, err := r.Ledger.Claimed(job.Block); !errors.Is(err, ledger.ErrNotFound) {
		return nil, cmp.Or(err, ledger.ErrClaimed)
	}
	if stop, err := job.Admit(ctx); stop != nil || err != nil {
		return stop, err
	}

	var sandbox backends.Sandbox
	if job.Session == "" {
		sandbox, err = r.fresh(ctx, entry, job.Sandbox.ImageID)
	} else {
		session, stop, checkErr := r.CheckSession(ctx, job.Claimant)
		if stop != nil || checkErr != nil {
			return stop, checkErr
		}
		entry = sessionSandbox(session)
		sandbox, err = r.sandboxOf(ctx, session, job.Sandbox)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return r.Unavailable(entry.Profile, err), nil
	}

	active, err := r.claim(ledger.Claim{Block: job.Block, Run: job.Approval.Run, ApprovedAt: job.Approval.At, Submitter: job.Submitter, Sandbox: entry, Timeout: job.Timeout})
	if err != nil {
		return nil, err
	}
	release := unlock
	unlock = func() {}
	r.working.Go(func() {
		defer release()
		r.finish(active, r.start(active, sandbox, job.Run))
	})
	return nil, nil
}

// start sends a claimed block to its sandbox, once, and follows it to its result.
func (r *Runner) start(active *run, sandbox backends.Sandbox, block backends.Run) *payload.Result {
	err := sandbox.Start(r.life, block)
	if !errors.Is(err, backends.ErrNotStarted) {
		if result := r.follow(active, sandbox); result == nil || result.Cause != signals.CauseNeverStarted {
			return result
		}
	}
	if s := active.claim.Sandbox; errors.Is(err, backends.ErrLost) && s.Session != "" {
		r.abandon(s)
		return refusal(ledger.Session{Name: s.Session, Status: signals.SessionLost, Reason: sandboxGone}, Claimant{})
	}
	return r.Unavailable(active.claim.Sandbox.Profile, cmp.Or(err, backends.ErrNotStarted))
}

// claim takes a block's claim and enters its run, as one step to anyone who collects.
func (r *Runner) claim(claim ledger.Claim) (*run, error) {
	unlock, _ := r.locks.take(context.Background(), "claim:"+claim.Block)
	defer unlock()
	claim.At = time.Now()
	if err := r.Ledger.Claim(claim); err != nil {
		return nil, err
	}
	return r.track(claim), nil
}

// Collect returns a block's result, waiting for it if need be. It never starts code.
// If the block has no claim it takes one, so that a late Execute cannot run it.
func (r *Runner) Collect(ctx context.Context, block string, approval Approval) (payload.Result, error) {
	if active := r.running(block); active != nil && approval.took(active.claim) {
		return active.wait(ctx)
	}
	active, err := r.claim(ledger.Claim{Block: block, Run: approval.Run, ApprovedAt: approval.At})
	if err == nil && r.RestoredAfter(approval.At) {
		r.finish(active, payload.Lost(signals.CauseResultLost, "the host's data was restored from a backup after the approval was given"))
	} else if err == nil {
		r.finish(active, neverStarted(errors.Is(context.Cause(ctx), ErrCancel)))
	} else if !errors.Is(err, ledger.ErrClaimed) {
		return payload.Result{}, fmt.Errorf("claim the block: %w", err)
	}
	// An Execute may have won the claim just now.
	if active = r.running(block); active != nil && approval.took(active.claim) {
		return active.wait(ctx)
	}
	claim, err := r.Ledger.Claimed(block)
	if err != nil {
		return payload.Result{}, err
	} else if !approval.took(claim) {
		return *r.Refused(block, "its ID was used by an earlier run or approval, and a block runs at most once"), nil
	}
	result, err := r.Ledger.Result(block)
	if errors.Is(err, ledger.ErrNotFound) {
		return *payload.Lost(signals.CauseResultLost, "the host no longer has the result"), nil
	}
	return result, err
}

// Started reports whether a block was ever sent to a sandbox here.
func (r *Runner) Started(block string) bool {
	claim, _ := r.Ledger.Claimed(block) // if that fails, so does its next claim
	return claim.Sandbox.ID != ""
}

// RestoredAfter reports whether the ledger may lack a claim that was taken after the given time.
func (r *Runner) RestoredAfter(since time.Time) bool { return since.Before(r.Ledger.RestoredAt) }

// Refused is the result of a block that the gate turned away. It takes the claim if that is
// free, since an attempt from before a reset may be about to, and admits that one which did may have run.
func (r *Runner) Refused(block, why string) *payload.Result {
	result := payload.Unrun(signals.Escalated, signals.CauseGateRefused, "the gate refused to run the block, because %s: submit it again for a new approval", why)
	if active, err := r.claim(ledger.Claim{Block: block}); err == nil {
		r.finish(active, result)
	} else if claim, err := r.Ledger.Claimed(block); err != nil || claim.Sandbox.ID != "" {
		result.Ran = signals.RanMaybe
	}
	return result
}

func neverStarted(cancelled bool) *payload.Result {
	if cancelled {
		return payload.Cancelled()
	}
	return payload.Unrun(signals.Escalated, signals.CauseNeverStarted, "the worker was interrupted before it started the block, so nothing ran: submit it again")
}
