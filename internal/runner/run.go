package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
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

// serve has an owner see a claimed block through: its result, then its files, then the ledger. Until then the claim stays
// unsettled, by which the next process knows that the files may not have been saved, and the guest keeps its copy of the
// result. If the host closes first, which obtain says with nil, the block keeps its turn for that process.
func (op Op) serve(t session.Turn, active *run, obtain func() *payload.Result) {
	c := active.claim
	published, saved := t.Serving(c.Block)
	defer saved()
	result := obtain()
	if result == nil || !op.raiseHalt(c, *result) {
		return
	}
	store := func() func() error { return func() error { return nil } }
	if result.Ran != signals.RanNo {
		result.Uses = active.uses
		store = t.AfterRun(c, result)
	}
	op.Scheduler.Finish(c.Block)
	published()
	op.publish(active, *result)
	recorded := op.persist(c, store())
	if saved(); recorded && op.settle(active) {
		op.Scheduler.Remove(c.Block)
	}
}

// finishUnrun is serve for a claim that has no sandbox.
func (op Op) finishUnrun(active *run, result *payload.Result) {
	if op.raiseHalt(active.claim, *result) {
		op.publish(active, *result)
		op.settle(active)
	}
}

// raiseHalt raises any halt that a result calls for, and the alert for a refused call. The workflow raises the halt too, but the next block must not slip in before that.
func (op Op) raiseHalt(c ledger.Claim, result payload.Result) bool {
	var hosts []string
	if op.inCluster {
		hosts = []string{op.ID()}
	}
	if refused := refusal(result.Traffic); refused != "" {
		alert := signals.Alert{ID: c.Block + ".refused", Kind: signals.AlertRefused, Message: refused, Block: c.Block, Session: c.Sandbox.Session, Submitter: c.Submitter, Profile: c.Sandbox.Profile}
		if !op.persist(c, func() error { return op.Cluster.RaiseAlert(op.Life, alert) }) {
			return false
		}
	}
	halt := payload.HaltFor(c.Block, c.Submitter, c.Sandbox.Profile, hosts, result)
	return halt == nil || op.persist(c, func() error { return op.Cluster.Halt(op.Life, *halt) })
}

func (op Op) publish(active *run, result payload.Result) {
	active.result = result
	close(active.done)
	op.logResult(active.claim, result)
}

func (op Op) settle(active *run) bool {
	if !op.persist(active.claim, func() error { return op.Ledger.Settle(active.claim.Block, active.result) }) {
		return false
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.runs, active.claim.Block)
	return true
}

var errSubmitterHalted = errors.New("its submitter was halted")

// stopIfHalted kills a running block if its submitter comes to be halted, on any host.
func (op Op) stopIfHalted(ctx context.Context, active *run) {
	for ticker := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-ticker:
		case <-ctx.Done():
			return
		}
		if halt, _ := op.Cluster.Halted(ctx, signals.HaltSubmitter, active.claim.Submitter); halt != nil { // a failure is tried again
			active.kill(fmt.Errorf("%w because %s (block %s)", errSubmitterHalted, halt.Reason, halt.Block))
			return
		}
	}
}

// follow waits for a started block through broken connections. It returns nil if the host closes first.
func (op Op) follow(t session.Turn, active *run, sandbox backends.Sandbox) *payload.Result {
	return op.recordTraffic(active.claim, func(ctx context.Context) *payload.Result { return op.awaitResult(ctx, t, active, sandbox) })
}

func (op Op) awaitResult(ctx context.Context, t session.Turn, active *run, sandbox backends.Sandbox) *payload.Result {
	ctx, cancel := awake.WithTimeout(ctx, max(time.Until(active.claim.At.Add(active.claim.Timeout)), 0)+resultGrace)
	defer cancel()
	go op.stopIfHalted(ctx, active)
	for ; ; sandbox = nil {
		o, err := op.await(ctx, active, sandbox)
		switch {
		case err == nil:
			result := op.resultOf(active.claim, o)
			if why := context.Cause(active.killed); result.Status == signals.Cancelled && errors.Is(why, errSubmitterHalted) {
				result.Cause, result.Reason = signals.CauseSubmitterHalted, "the block was stopped while it ran: "+why.Error()
			}
			return result
		case op.Life.Err() != nil:
			return nil
		case errors.Is(err, backends.ErrNotStarted):
			return neverStarted(active.killed.Err() != nil)
		case errors.Is(err, backends.ErrResultLost):
			return payload.Lost(signals.CauseResultLost, op.Secrets.String(err.Error()))
		case errors.Is(err, backends.ErrLost):
			return op.abandon(t, active, payload.Lost(signals.CauseSandboxLost, "the sandbox went away before it gave a result"))
		case ctx.Err() != nil:
			return op.abandon(t, active, payload.Lost(signals.CauseResultLost, "the sandbox could not be reached for its result"))
		}
		op.Log.Debug("waiting to reach a running block", zap.String("block", active.claim.Block), zap.Error(err))
		time.Sleep(retryPause)
	}
}

func (op Op) await(ctx context.Context, active *run, sandbox backends.Sandbox) (o outcome.Outcome, err error) {
	if sandbox == nil {
		if sandbox, err = op.Reach(ctx, active.claim.Sandbox); err != nil {
			return o, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(active.killed, func() {
		_ = retry.Forever(ctx, time.Second, func() error { return sandbox.Kill(ctx, active.claim.Delivery()) }, func(err error) { // until the block ends
			op.Log.Warn("a cancelled block could not be stopped yet", zap.String("block", active.claim.Block), zap.Error(err))
		})
	})()
	return op.waitAndStoreOutput(ctx, active.claim, sandbox)
}

// abandon is Turn.Abandon, repeated until it succeeds. It returns the block's result, or nil if the host closes first.
func (op Op) abandon(t session.Turn, active *run, result *payload.Result) *payload.Result {
	if !op.persist(active.claim, func() error { return t.Abandon(active.claim, result, func() bool { return op.resultWasGiven(active) }) }) {
		return nil
	}
	return result
}

// resultWasGiven reports whether an earlier process may have given a run's result before it ended.
func (op Op) resultWasGiven(active *run) bool {
	for active.asked != nil {
		if status, _, err := op.Cluster.BlockStatus(op.Life, active.claim.Block); err == nil && status.Finished() || op.Life.Err() != nil {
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

// persist repeats a step of ending a run until it succeeds, and reports false if the host closes first.
// It keeps the sandbox alive meanwhile, so a full disk or a stall destroys nothing.
func (op Op) persist(c ledger.Claim, step func() error) bool {
	err := retry.Forever(op.Life, time.Second, step, func(err error) {
		op.Log.Warn("the end of a block cannot be recorded yet", zap.String("block", c.Block), zap.Error(err))
		op.AlertIfDamaged(op.Life, err)
		if c.Sandbox.ID != "" {
			_, _ = op.Reach(op.Life, c.Sandbox) // only to renew its lease
		}
	})
	return err == nil
}

func (op Op) logResult(c ledger.Claim, result payload.Result) {
	o := result.Outcome
	if o == nil {
		return
	}
	_, _, output := o.Output.Text()
	exitCode := zap.Skip()
	if o.HasExitCode() {
		exitCode = zap.Int("exit_code", o.ExitCode)
	}
	op.Log.Info("block executed", zap.String("block", c.Block), zap.String("session", c.Sandbox.Session), zap.String("submitter", c.Submitter),
		zap.String("profile", c.Sandbox.Profile), zap.String("status", string(result.Status)), exitCode,
		zap.Duration("took", o.FinishedAt.Sub(o.StartedAt)), zap.String("output", display.Text(display.Cut(output, maxLogged))))
}
