package runner

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

const (
	// resultGrace is how long past its time limit a block's result is waited for.
	resultGrace = 2 * time.Minute
	retryPause  = 200 * time.Millisecond
	// maxLogged bounds the output in a log line. The block's record has the rest.
	maxLogged = 16 << 10
)

// run is a claimed block whose result is not in the ledger yet.
type run struct {
	claim ledger.Claim
	// killed ends when someone wants the block stopped.
	killed context.Context
	kill   context.CancelFunc
	// done is closed once result is set.
	done   chan struct{}
	result payload.Result
}

func (r *Runner) track(claim ledger.Claim) *run {
	active := &run{claim: claim, done: make(chan struct{})}
	active.killed, active.kill = context.WithCancel(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs[claim.Block] = active
	return active
}

func (r *Runner) running(block string) *run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[block]
}

// wait returns the run's result. After a cancellation it waits a little longer, for the killed block's.
func (active *run) wait(ctx context.Context) (payload.Result, error) {
	select {
	case <-active.done:
		return active.result, nil
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), ErrCancel) {
		active.kill()
		select {
		case <-active.done:
			return active.result, nil
		case <-time.After(5 * time.Second):
		}
	}
	return payload.Result{}, context.Cause(ctx)
}

// resume takes up a claim that an earlier process left without a result.
func (r *Runner) resume(claim ledger.Claim) {
	active := r.track(claim)
	if claim.Sandbox.ID == "" { // Collect's claim
		r.finish(active, neverStarted(false))
		return
	}
	// Nothing else has the lock yet, unless the ledger failed to take the result before this one.
	unlock, ok := r.locks.try(lockKey(claim.Sandbox))
	r.working.Go(func() {
		if ok {
			defer unlock()
		}
		r.finish(active, r.follow(active, nil))
	})
}

// follow waits for a started block through broken connections. It returns nil if the host closes first.
func (r *Runner) follow(active *run, sandbox backends.Sandbox) *payload.Result {
	ctx, cancel := context.WithTimeout(r.life, max(time.Until(active.claim.At.Add(active.claim.Timeout)), 0)+resultGrace)
	defer cancel()
	for ; ; sandbox = nil {
		o, err := r.await(ctx, active, sandbox)
		switch {
		case err == nil:
			return r.resultOf(active.claim, o)
		case r.life.Err() != nil:
			return nil
		case errors.Is(err, backends.ErrNotStarted):
			return neverStarted(active.killed.Err() != nil)
		case errors.Is(err, backends.ErrResultLost):
			return payload.Lost(signals.CauseResultLost, r.Secrets.String(err.Error()))
		case errors.Is(err, backends.ErrLost):
			r.abandon(active.claim.Sandbox)
			return payload.Lost(signals.CauseSandboxLost, "the sandbox went away before it gave a result")
		case ctx.Err() != nil:
			r.abandon(active.claim.Sandbox)
			return payload.Lost(signals.CauseResultLost, "the sandbox could not be reached for its result")
		}
		r.Log.Debug("waiting to reach a running block", zap.String("block", active.claim.Block), zap.Error(err))
		time.Sleep(retryPause)
	}
}

func (r *Runner) await(ctx context.Context, active *run, sandbox backends.Sandbox) (o outcome.Outcome, err error) {
	if sandbox == nil {
		if sandbox, err = r.reach(ctx, active.claim.Sandbox); err != nil {
			return o, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(active.killed, func() {
		for err := sandbox.Kill(ctx, active.claim.Block); err != nil && ctx.Err() == nil; err = sandbox.Kill(ctx, active.claim.Block) {
			r.Log.Warn("a cancelled block could not be stopped yet", zap.String("block", active.claim.Block), zap.Error(err))
			time.Sleep(time.Second)
		}
	})()
	return sandbox.Wait(ctx, active.claim.Block)
}

// abandon makes sure that no later block runs in a sandbox whose state is not known.
func (r *Runner) abandon(s ledger.Sandbox) {
	if session, err := r.Ledger.Session(s.Session); err == nil && sessionSandbox(session).ID == s.ID {
		if err := r.endSession(session, signals.SessionLost, sandboxGone); err != nil {
			r.Log.Error("a session could not be marked lost", zap.String("session", s.Session), zap.Error(err))
		}
	}
}

// finish publishes a run's result and stores it. The caller holds the
// sandbox's lock, so the guest keeps its copy until then. Nil leaves the run to the next process.
func (r *Runner) finish(active *run, result *payload.Result) {
	if result == nil {
		return
	}
	c := active.claim
	// The workflow raises this halt too, but the session's next block must not slip in before it does.
	if halt := payload.HaltFor(c.Block, c.Submitter, c.Sandbox.Profile, *result); halt != nil {
		if err := r.Cluster.Halt(r.life, *halt); err != nil {
			r.Log.Warn("a halt is left for the block's workflow to raise", zap.String("block", c.Block), zap.Error(err))
		}
	}
	active.result = *result
	close(active.done)
	r.logResult(c, *result)
	if c.Sandbox.Session != "" {
		r.Touch(c.Sandbox.Session)
	}
	if err := r.Ledger.Settle(c.Block, *result); err != nil {
		// The run stays in memory for Collect. The sandbox must not go on to forget a block that it ran.
		r.Log.Error("a result could not be stored", zap.String("block", c.Block), zap.Error(err))
		if err := r.remove(r.life, c.Sandbox); err != nil {
			r.Log.Error("its sandbox could not be removed", zap.String("block", c.Block), zap.Error(err))
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.runs, c.Block)
}

func (r *Runner) logResult(c ledger.Claim, result payload.Result) {
	o := result.Outcome
	if o == nil {
		return
	}
	_, _, output := o.Output.Text()
	exitCode := zap.Skip()
	if o.End == outcome.Exited || o.End == outcome.OutOfMemory {
		exitCode = zap.Int("exit_code", o.ExitCode)
	}
	r.Log.Info("block executed", zap.String("block", c.Block), zap.String("session", c.Sandbox.Session), zap.String("submitter", c.Submitter),
		zap.String("profile", c.Sandbox.Profile), zap.String("status", string(result.Status)), exitCode,
		zap.Duration("took", o.FinishedAt.Sub(o.StartedAt)), zap.String("output", display.Text(display.Cut(output, maxLogged))))
}
