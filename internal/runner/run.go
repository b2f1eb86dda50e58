package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/awake"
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
	kill   context.CancelCauseFunc
	// done is closed once result is set.
	done   chan struct{}
	result payload.Result
	// uses is the files that the block uses, as they were at its start. It is nil if an earlier process started it.
	uses *[]signals.Use
	// asked is nil unless an earlier process started it. It is then closed once its workflow asks for its result.
	asked     chan struct{}
	askedOnce sync.Once
	// stored is closed once the block's files have been saved, or that has failed.
	stored chan struct{}
}

func (active *run) isDone() bool {
	select {
	case <-active.done:
		return true
	default:
		return false
	}
}

func (r *Runner) track(claim ledger.Claim) *run {
	active := &run{claim: claim, done: make(chan struct{}), stored: make(chan struct{})}
	active.killed, active.kill = context.WithCancelCause(context.Background())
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

// isRunningIn reports whether a block runs under a lock.
func (r *Runner) isRunningIn(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, active := range r.runs {
		if !active.isDone() && lockKey(active.claim.Sandbox) == key {
			return true
		}
	}
	return false
}

// wait returns the run's result or, with reportStart, that it is running. After a cancellation it waits a little longer, for the killed block's.
func (active *run) wait(ctx context.Context, reportStart bool) (payload.Result, error) {
	if active.asked != nil {
		active.askedOnce.Do(func() { close(active.asked) })
	}
	var stillRunning <-chan time.Time
	if reportStart {
		stillRunning = time.After(quickResult)
	}
	select {
	case <-active.done:
		return active.result, nil
	case <-stillRunning:
		return payload.Result{Status: signals.Running, Ran: signals.RanYes}, nil
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), ErrCancel) {
		active.kill(nil)
		select {
		case <-active.done:
			return active.result, nil
		case <-time.After(5 * time.Second):
			return payload.Result{}, errors.New("the block has not stopped yet")
		}
	}
	return payload.Result{}, context.Cause(ctx)
}

// resume takes up a claim that an earlier process left without a result. The first release could leave several in one
// sandbox: previous is the one before this, and followed says whether one comes after.
func (r *Runner) resume(claim ledger.Claim, previous *run, followed bool) *run {
	active := r.track(claim)
	active.asked = make(chan struct{})
	if claim.Sandbox.ID == "" { // Collect's claim
		r.finish(active, neverStarted(false))
		return active
	}
	unlock, ok := r.locks.try(lockKey(claim.Sandbox))
	r.working.Go(func() {
		if ok {
			defer unlock()
		}
		result := r.follow(active, nil)
		if result != nil && result.Cause == signals.CauseNeverStarted {
			// A sandbox remembers only its latest block, so its word is proof only if no later one can have run.
			if r.RestoredAfter(claim.At) {
				result = payload.Lost(signals.CauseResultLost, "the host's data was restored from a backup after the block was claimed")
			} else if !followed && (previous == nil || r.gaveOutcome(previous)) {
				r.release(active)
				return
			} else if r.life.Err() != nil {
				return
			} else {
				result = payload.Lost(signals.CauseResultLost, "its sandbox no longer knows the block")
			}
		}
		r.finish(active, result)
	})
	return active
}

// gaveOutcome waits for a run, and reports whether its sandbox still knew it, and so had started nothing since.
func (r *Runner) gaveOutcome(earlier *run) bool {
	select {
	case <-earlier.done:
		return earlier.result.Outcome != nil
	case <-r.life.Done():
		return false
	}
}

// release puts a block back in the queue, with its approval. The last process ended between claiming it and sending its code.
func (r *Runner) release(active *run) {
	c := active.claim
	r.enqueue(c.Block, c.Sandbox.Session, c.ApprovedAt)
	stored := r.persist(c, func() error {
		defer r.lockClaim(c.Block)()
		if err := r.Ledger.Release(c); err != nil {
			return err
		}
		r.untrack(c.Block)
		return nil
	})
	if stored {
		active.result = payload.Waiting(waitsForHost)
		close(active.stored)
		close(active.done)
	}
}

func (r *Runner) untrack(block string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.runs, block)
}

var errSubmitterHalted = errors.New("its submitter was halted")

// stopIfHalted kills a running block if its submitter comes to be halted, on any host.
func (r *Runner) stopIfHalted(ctx context.Context, active *run) {
	for ticker := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-ticker:
		case <-ctx.Done():
			return
		}
		if halt, _ := r.Cluster.Halted(ctx, signals.HaltSubmitter, active.claim.Submitter); halt != nil { // a failure is tried again
			active.kill(fmt.Errorf("%w because %s (block %s)", errSubmitterHalted, halt.Reason, halt.Block))
			return
		}
	}
}

// follow waits for a started block through broken connections. It returns nil if the host closes first.
func (r *Runner) follow(active *run, sandbox backends.Sandbox) *payload.Result {
	ctx, cancel := awake.WithTimeout(r.life, max(time.Until(active.claim.At.Add(active.claim.Timeout)), 0)+resultGrace)
	defer cancel()
	go r.stopIfHalted(ctx, active)
	for ; ; sandbox = nil {
		o, err := r.await(ctx, active, sandbox)
		switch {
		case err == nil:
			result := r.resultOf(active.claim, o)
			if why := context.Cause(active.killed); result.Status == signals.Cancelled && errors.Is(why, errSubmitterHalted) {
				result.Cause, result.Reason = signals.CauseSubmitterHalted, "the block was stopped while it ran: "+why.Error()
			}
			return result
		case r.life.Err() != nil:
			return nil
		case errors.Is(err, backends.ErrNotStarted):
			return neverStarted(active.killed.Err() != nil)
		case errors.Is(err, backends.ErrResultLost):
			return payload.Lost(signals.CauseResultLost, r.Secrets.String(err.Error()))
		case errors.Is(err, backends.ErrLost):
			return r.abandon(active, payload.Lost(signals.CauseSandboxLost, "the sandbox went away before it gave a result"))
		case ctx.Err() != nil:
			return r.abandon(active, payload.Lost(signals.CauseResultLost, "the sandbox could not be reached for its result"))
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
		for err := sandbox.Kill(ctx, active.claim.Delivery()); err != nil && ctx.Err() == nil; err = sandbox.Kill(ctx, active.claim.Delivery()) {
			r.Log.Warn("a cancelled block could not be stopped yet", zap.String("block", active.claim.Block), zap.Error(err))
			time.Sleep(time.Second)
		}
	})()
	return r.waitAndStoreOutput(ctx, active.claim, sandbox)
}

// abandon makes sure that no later block runs in a sandbox whose state is not known. It returns the block's result,
// with what has become of its session, or nil if the host closes first.
func (r *Runner) abandon(active *run, result *payload.Result) *payload.Result {
	c := active.claim
	s, err := r.Ledger.Session(c.Sandbox.Session)
	if err != nil || sessionSandbox(s).ID != c.Sandbox.ID {
		return result
	}
	var running []signals.Writer
	if result.Ran != signals.RanNo {
		running, result.Checkpoints = []signals.Writer{{Block: c.Block, At: c.At.UTC()}}, &signals.Checkpoints{Lineage: s.Lineage()}
	}
	if !r.persist(c, func() error { return r.lose(s, s.Checkpointed && r.resultWasGiven(active), running...) }) {
		return nil
	}
	if tracksWorkspace(s) && result.Ran != signals.RanNo {
		result.Reason += "; the session goes on, with its files as they were last saved"
	}
	return result
}

// resultWasGiven reports whether an earlier process may have given a run's result before it ended.
func (r *Runner) resultWasGiven(active *run) bool {
	for active.asked != nil {
		if status, _, err := r.Cluster.BlockStatus(r.life, active.claim.Block); err == nil && status.Finished() || r.life.Err() != nil {
			return true
		}
		select {
		case <-active.asked:
			return false
		case <-time.After(retryPause):
		}
	}
	return false
}

// finish publishes a run's result and stores it. The caller holds the
// sandbox's lock, so the guest keeps its copy until then. Nil leaves the run to the next process.
func (r *Runner) finish(active *run, result *payload.Result) {
	if result == nil {
		return
	}
	c := active.claim
	// The workflow raises this halt too, but the session's next block must not slip in before it does.
	var hosts []string
	if r.InCluster {
		hosts = []string{r.ID()}
	}
	if halt := payload.HaltFor(c.Block, c.Submitter, c.Sandbox.Profile, hosts, *result); halt != nil {
		if !r.persist(c, func() error { return r.Cluster.Halt(r.life, *halt) }) {
			return
		}
	}
	storeFiles := func() bool { return true }
	if c.Sandbox.ID != "" && result.Ran != signals.RanNo {
		result.Uses = active.uses
		storeFiles = r.afterRun(c, result)
	}
	active.result = *result
	close(active.done)
	r.logResult(c, *result)
	r.forgetViews(c.Block)
	// Until this is done the claim stays unsettled, by which the next process knows that the files may not have been saved.
	stored := storeFiles()
	close(active.stored)
	if c.Sandbox.Session != "" {
		r.Touch(c.Sandbox.Session)
	}
	if stored && r.persist(c, func() error { return r.Ledger.Settle(c.Block, *result) }) {
		r.untrack(c.Block)
	}
}

// persist repeats a step of ending a run until it succeeds, and reports false if the host closes first.
// It keeps the sandbox alive meanwhile, so a full disk or a stall destroys nothing.
func (r *Runner) persist(c ledger.Claim, step func() error) bool {
	_, err := backoff.Retry(r.life, func() (any, error) { return nil, step() },
		backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) {
			r.Log.Warn("the end of a block cannot be recorded yet", zap.String("block", c.Block), zap.Error(err))
			r.alertIfDamaged(r.life, err)
			if c.Sandbox.ID != "" {
				_, _ = r.reach(r.life, c.Sandbox) // only to renew its lease
			}
		}))
	return err == nil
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
