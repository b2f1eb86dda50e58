package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// ErrCancel, as the cause of a context's end, kills the block. Any other cause only stops the waiting.
var ErrCancel = fmt.Errorf("the block was cancelled: %w", context.Canceled)

// Started reports whether a block was ever sent to a sandbox here.
func (r *Runner) Started(block string) bool {
	claim, _ := r.Ledger.Claimed(block) // if that fails, so does its next claim
	return claim.Sandbox.ID != ""
}

// RestoredAfter reports whether the ledger may lack a claim that was taken after the given time.
func (r *Runner) RestoredAfter(since time.Time) bool { return since.Before(r.Ledger.RestoredAt) }

// ApprovalRule returns a profile's rule on who approves.
func (r *Runner) ApprovalRule(profile string) payload.ApprovalRule {
	p := r.Config.Profiles[profile]
	if p == nil || len(p.Approvers) == 0 && *p.Approvals == 1 {
		return payload.ApprovalRule{}
	}
	return payload.ApprovalRule{Allowed: p.Approvers, Needed: *p.Approvals, RestoredAt: r.Ledger.RestoredAt}
}

// quickResult is how long a block that has started is waited for before it is reported as running. Most end sooner.
const quickResult = 500 * time.Millisecond

// Execute starts a block whose approval the gate has verified for that sandbox, unless the block was ever claimed.
// It answers as payload.ExecuteInput describes.
func (r *Runner) Execute(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (payload.Result, error) {
	approvedAt := in.Approval.Signature.At
	for {
		answer, err := r.begin(ctx, block, in, profile)
		switch {
		case answer == nil && err != nil && !errors.Is(err, ledger.ErrClaimed):
			return payload.Result{}, err
		case answer == nil && in.Attempt > 0:
			// Cancelling this activity only ends the attempt. A block that has started is stopped through Collect.
			return r.Collect(context.WithoutCancel(ctx), block, payload.CollectInput{Run: in.Run, ApprovedAt: approvedAt, Requeue: true, Attempt: in.Attempt, ReportStart: true})
		case answer == nil:
			return r.Collect(ctx, block, payload.CollectInput{Run: in.Run, ApprovedAt: approvedAt})
		case answer.Status.Finished():
			r.dequeue(block)
			return *answer, nil
		case in.Attempt > 0:
			return *answer, nil
		case answer.Stale: // the first release's workflow cannot ask again
			r.dequeue(block)
			return *payload.Unrun(signals.Escalated, signals.CauseGateRefused, "files were uploaded to the session after the block was approved: submit it again"), nil
		}
		if _, err := r.AwaitTurn(ctx, block, payload.TurnInput{Session: in.Session, Profile: in.Profile, ApprovedAt: approvedAt, Reason: answer.Reason}); err != nil {
			return payload.Result{}, err
		}
	}
}

// begin takes a block as far as its start. With neither an answer nor an error, the block is claimed and under way.
func (r *Runner) begin(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (*payload.Result, error) {
	approvedAt := in.Approval.Signature.At
	// The claim below decides. This only keeps a repeated Execute from making a second sandbox.
	if r.RestoredAfter(approvedAt) || r.isClaimed(block) {
		return nil, ledger.ErrClaimed
	}
	place, leave, err := r.attend(ctx, block, in.Session, in.Profile, approvedAt)
	if err != nil {
		return nil, err
	}
	defer leave()
	release, obstacle, err := r.tryTurn(ctx, place)
	if err != nil {
		return nil, err
	} else if obstacle != "" {
		return new(payload.Waiting(obstacle)), nil
	}
	defer func() { release() }()
	if r.isClaimed(block) {
		return nil, ledger.ErrClaimed
	}
	entry, sandbox, stop, err := r.sandboxFor(ctx, block, in, profile)
	if stop != nil && stop.Cause == signals.CauseBackendUnavailable {
		// With a claim it is never tried again, and its halt is in place before the next block's turn.
		_, err := r.forestall(ledger.Claim{Block: block, Run: in.Run, ApprovedAt: approvedAt, Sandbox: ledger.Sandbox{Profile: in.Profile}}, stop)
		return nil, err
	} else if stop != nil || err != nil {
		return stop, err
	}
	// Last of all, since making a sandbox takes time.
	if stop, err := r.checkHalts(ctx, in.Submitter, in.Profile); stop != nil || err != nil {
		return stop, err
	}
	claim := ledger.Claim{Block: block, Run: in.Run, ApprovedAt: approvedAt, Submitter: in.Submitter, Sandbox: entry, Timeout: display.Seconds(in.TimeoutSeconds)}
	if in.Session != "" {
		claim.ApprovedBy, claim.Hints = in.Approval.Signature.Name, code.Hints(in.Code, profile)
		for _, earlier := range slices.Backward(in.EarlierApprovals) {
			claim.ApprovedBy = earlier.Signature.Name + " and " + claim.ApprovedBy
		}
	}
	active, err := r.claim(claim, in.Attempt)
	if err != nil {
		return nil, err
	}
	if session, err := r.Ledger.Session(in.Session); err == nil {
		if uses := r.fileView(session, in.Mentions).Uses; len(uses) > 0 || len(in.Mentions) > 0 {
			active.uses = new(append([]signals.Use{}, uses...))
		}
	}
	releaseAfterRun := release
	release = func() {}
	r.working.Go(func() {
		defer releaseAfterRun()
		run := backends.Run{Block: active.claim.Delivery(), Language: in.Language, Filename: in.Filename, Code: in.Code, Timeout: active.claim.Timeout, Submitter: in.Submitter,
			MaxOutput: r.maxOutput(in.Profile)}
		r.finish(active, r.start(active, sandbox, run))
	})
	return nil, nil
}

// sandboxFor returns the sandbox in which a block is to run, or the result that ends the block. The caller holds its lock.
func (r *Runner) sandboxFor(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (entry ledger.Sandbox, sandbox backends.Sandbox, stop *payload.Result, err error) {
	// A halted profile's backend is not tried again.
	if stop, err = r.checkHeld(ctx, in.Profile); stop != nil || err != nil {
		return entry, nil, stop, err
	}
	if in.Session == "" {
		entry = blockSandbox(block, in.Profile)
		sandbox, err = r.fresh(ctx, entry, profile.ImageID)
	} else {
		var session ledger.Session
		session, stop, err = r.CheckSession(ctx, Claimant{Session: in.Session, Submitter: in.Submitter, Generation: in.Generation, Sandbox: profile})
		if stop != nil || err != nil {
			return entry, nil, stop, err
		}
		if session.UploadCount != in.UploadCount {
			return entry, nil, &payload.Result{Status: signals.Approved, Ran: signals.RanNo, Reason: "files were uploaded to its session", Stale: true}, nil
		}
		entry = sessionSandbox(session)
		sandbox, err = r.sandboxOf(ctx, session, profile)
	}
	switch {
	case ctx.Err() != nil:
		return entry, nil, nil, context.Cause(ctx)
	case err == nil || errors.Is(err, ledger.ErrStorage):
		return entry, sandbox, nil, err
	case errors.Is(err, errFilesUnusable):
		return entry, nil, r.filesUnusable(in.Session, err), nil
	case errors.Is(err, backends.ErrImageGone):
		stop = payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the image that was shown for approval has been removed, and %s now names another: submit the block again", profile.Image)
		return entry, nil, stop, nil
	}
	return entry, nil, r.Unavailable(in.Profile, err), nil
}

// start sends a claimed block to its sandbox, once, and follows it to its result.
func (r *Runner) start(active *run, sandbox backends.Sandbox, block backends.Run) *payload.Result {
	err := sandbox.Start(r.life, block)
	if !errors.Is(err, backends.ErrNotStarted) {
		r.expectAfter(active.claim.Sandbox.ID, active.claim.Block)
		if result := r.follow(active, sandbox); result == nil || result.Cause != signals.CauseNeverStarted {
			return result
		}
	}
	if r.life.Err() != nil {
		return nil // the backend is not at fault, and the next process finds out that nothing ran
	}
	if s := active.claim.Sandbox; errors.Is(err, backends.ErrLost) && s.Session != "" {
		return r.abandon(active, payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the sandbox of the session %s went away just as the block was to start: submit it again", s.Session))
	}
	return r.Unavailable(active.claim.Sandbox.Profile, cmp.Or(err, backends.ErrNotStarted))
}
