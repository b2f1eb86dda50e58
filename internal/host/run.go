package host

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/visible"
	"github.com/countersign/countersign/internal/wire"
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
	result wire.Result
}

func (h *Host) enter(claim ledger.Claim) *run {
	r := &run{claim: claim, done: make(chan struct{})}
	r.killed, r.kill = context.WithCancel(context.Background())
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runs[claim.Block] = r
	return r
}

func (h *Host) running(block string) *run {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.runs[block]
}

// wait returns the run's result. After a cancellation it waits a little longer, for the killed block's.
func (r *run) wait(ctx context.Context) (wire.Result, error) {
	select {
	case <-r.done:
		return r.result, nil
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), ErrCancel) {
		r.kill()
		select {
		case <-r.done:
			return r.result, nil
		case <-time.After(5 * time.Second):
		}
	}
	return wire.Result{}, context.Cause(ctx)
}

// resume takes up a claim that an earlier process left without a result.
func (h *Host) resume(claim ledger.Claim) {
	r := h.enter(claim)
	if claim.Sandbox.ID == "" { // Collect's claim
		h.finish(r, neverStarted(false))
		return
	}
	// Nothing else has the lock yet, unless the ledger failed to take the result before this one.
	unlock, ok := h.locks.try(lockKey(claim.Sandbox))
	h.working.Go(func() {
		if ok {
			defer unlock()
		}
		h.finish(r, h.follow(r, nil))
	})
}

// follow waits for a started block through broken connections. It returns nil if the host closes first.
func (h *Host) follow(r *run, sandbox backends.Sandbox) *wire.Result {
	ctx, cancel := context.WithTimeout(h.life, max(time.Until(r.claim.At.Add(r.claim.Timeout)), 0)+resultGrace)
	defer cancel()
	for ; ; sandbox = nil {
		o, err := h.await(ctx, r, sandbox)
		switch {
		case err == nil:
			return h.resultOf(r.claim, o)
		case h.life.Err() != nil:
			return nil
		case errors.Is(err, backends.ErrNotStarted):
			return neverStarted(r.killed.Err() != nil)
		case errors.Is(err, backends.ErrResultLost):
			return wire.Lost(signals.CauseResultLost, h.Secrets.String(err.Error()))
		case errors.Is(err, backends.ErrLost):
			h.abandon(r.claim.Sandbox)
			return wire.Lost(signals.CauseSandboxLost, "the sandbox went away before it gave a result")
		case ctx.Err() != nil:
			h.abandon(r.claim.Sandbox)
			return wire.Lost(signals.CauseResultLost, "the sandbox could not be reached for its result")
		}
		h.Log.Debug("waiting to reach a running block", zap.String("block", r.claim.Block), zap.Error(err))
		time.Sleep(retryPause)
	}
}

func (h *Host) await(ctx context.Context, r *run, sandbox backends.Sandbox) (o outcome.Outcome, err error) {
	if sandbox == nil {
		if sandbox, err = h.reach(ctx, r.claim.Sandbox); err != nil {
			return o, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.killed, func() {
		for err := sandbox.Kill(ctx, r.claim.Block); err != nil && ctx.Err() == nil; err = sandbox.Kill(ctx, r.claim.Block) {
			h.Log.Warn("a cancelled block could not be stopped yet", zap.String("block", r.claim.Block), zap.Error(err))
			time.Sleep(time.Second)
		}
	})()
	return sandbox.Wait(ctx, r.claim.Block)
}

// abandon makes sure that no later block runs in a sandbox whose state is not known.
func (h *Host) abandon(s ledger.Sandbox) {
	if session, err := h.Ledger.Session(s.Session); err == nil && sessionSandbox(session).ID == s.ID {
		if err := h.endSession(session, signals.SessionLost, sandboxGone); err != nil {
			h.Log.Error("a session could not be marked lost", zap.String("session", s.Session), zap.Error(err))
		}
	}
}

// finish publishes a run's result and stores it. The caller holds the
// sandbox's lock, so the guest keeps its copy until then. Nil leaves the run to the next process.
func (h *Host) finish(r *run, result *wire.Result) {
	if result == nil {
		return
	}
	c := r.claim
	// The workflow raises this halt too, but the session's next block must not slip in before it does.
	if halt := wire.HaltFor(c.Block, c.Submitter, c.Sandbox.Profile, *result); halt != nil {
		if err := h.Cluster.Halt(h.life, *halt); err != nil {
			h.Log.Warn("a halt is left for the block's workflow to raise", zap.String("block", c.Block), zap.Error(err))
		}
	}
	r.result = *result
	close(r.done)
	h.logResult(c, *result)
	if c.Sandbox.Session != "" {
		h.Touch(c.Sandbox.Session)
	}
	if err := h.Ledger.Settle(c.Block, *result); err != nil {
		// The run stays in memory for Collect. The sandbox must not go on to forget a block that it ran.
		h.Log.Error("a result could not be stored", zap.String("block", c.Block), zap.Error(err))
		if err := h.remove(h.life, c.Sandbox); err != nil {
			h.Log.Error("its sandbox could not be removed", zap.String("block", c.Block), zap.Error(err))
		}
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.runs, c.Block)
}

func (h *Host) logResult(c ledger.Claim, result wire.Result) {
	o := result.Outcome
	if o == nil {
		return
	}
	_, _, output := o.Output.Text()
	exitCode := zap.Skip()
	if o.End == outcome.Exited || o.End == outcome.OutOfMemory {
		exitCode = zap.Int("exit_code", o.ExitCode)
	}
	h.Log.Info("block executed", zap.String("block", c.Block), zap.String("session", c.Sandbox.Session), zap.String("submitter", c.Submitter),
		zap.String("profile", c.Sandbox.Profile), zap.String("status", string(result.Status)), exitCode,
		zap.Duration("took", o.FinishedAt.Sub(o.StartedAt)), zap.String("output", visible.Text(visible.Cut(output, maxLogged))))
}
