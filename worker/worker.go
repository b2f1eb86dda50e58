// Package worker runs a Countersign worker: one host of a cluster, which runs approved blocks in its sandboxes.
//
// An outside program calls [Run], and may add backends of its own. The Start functions, with [Options] and
// [Worker], are the parts from which the countersign command assembles a server. They take internal types.
package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	sdkworker "go.temporal.io/sdk/worker"
	"go.uber.org/zap"

	"github.com/countersign/countersign/activities"
	"github.com/countersign/countersign/backends/docker"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/workflows"
)

// cachedWorkflows bounds the memory of waiting blocks. The others are replayed when they wake, in a few milliseconds.
const cachedWorkflows = 500

// Options are a worker's parts. All but AllowUnsandboxed are required.
type Options struct {
	Cluster *temporal.Conn
	Config  *config.Config
	// Dir is locked by the caller.
	Dir datadir.Dir
	// Keys verify signatures.
	Keys    auth.KeyFile
	Secrets *secret.Set
	Log     *zap.Logger
	Version string
	// AllowUnsandboxed is the operator's flag, which the local backend needs as well as the configuration's key.
	AllowUnsandboxed bool
	// Fail is called if the worker stops for good, as it does when its namespace is deleted.
	Fail func(error)
}

// Worker is a running worker.
type Worker struct {
	// Host is nil in a worker that only places work.
	Host *runner.Runner

	options  Options
	route    payload.Route
	engine   *docker.Engine
	temporal sdkworker.Worker
	// life ends when the worker stops, and with it what runs in the background.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
}

func newWorker(o Options, queue string) *Worker {
	w := &Worker{options: o, temporal: sdkworker.New(o.Cluster.SDK, queue, sdkworker.Options{
		// Cancellation reaches an activity in a heartbeat's reply, so heartbeats must not be held back.
		MaxHeartbeatThrottleInterval: 400 * time.Millisecond,
		// Short blocks get to report. Longer ones go on in their sandboxes, and are collected after a restart.
		WorkerStopTimeout: 2 * time.Second,
		// Blocks that wait for a pull or for a host each hold a slot, and must not starve the cleanup and alerts.
		MaxConcurrentActivityExecutionSize: 20_000,
		// A large block, on a busy machine, must not be mistaken for a deadlock.
		DeadlockDetectionTimeout: 10 * time.Second,
		// A task that finds no poller waiting is written to the database, and read back.
		MaxConcurrentWorkflowTaskPollers: 16,
		DisableWorkflowWorker:            queue != signals.TaskQueue,
		OnFatalError:                     func(err error) { o.Fail(fmt.Errorf("the worker has stopped: %w", err)) },
	})}
	w.life, w.end = context.WithCancel(context.Background())
	w.background.Go(func() { watchDisk(w.life, o) })
	return w
}

// newShared returns the worker that runs the workflows.
func newShared(o Options) (*Worker, error) {
	keys, err := auth.LoadKeys(string(o.Keys))
	if err != nil {
		return nil, err
	}
	sdkworker.SetStickyWorkflowCacheSize(cachedWorkflows)
	w := newWorker(o, signals.TaskQueue)
	workflows.Register(w.temporal, keys)
	tokens := auth.OpenTokens(o.Dir)
	w.background.Go(func() { watchTokens(w.life, o, tokens) })
	(&activities.Shared{Cluster: o.Cluster, Tokens: tokens, Secrets: o.Secrets, Log: o.Log}).Register(w.temporal)
	return w, nil
}

// StartAlone starts a worker that runs the workflows and is their only host.
func StartAlone(ctx context.Context, o Options) (*Worker, error) {
	w, err := newShared(o)
	if err != nil {
		return nil, err
	}
	h, engine, err := openHost(o, false)
	if err != nil {
		w.end()
		return nil, err
	}
	return w, w.startHost(ctx, o, h, engine, payload.Route{Queue: signals.TaskQueue})
}

// StartPlacing starts a worker that runs the workflows, and sends their blocks and sessions to the fleet.
func StartPlacing(o Options, hosts activities.Fleet) (*Worker, error) {
	w, err := newShared(o)
	if err != nil {
		return nil, err
	}
	(&activities.Placement{Cluster: o.Cluster, Fleet: hosts}).Register(w.temporal)
	return w, w.start()
}

// StartHost starts a worker that is one host of many, with a queue of its own.
func StartHost(ctx context.Context, o Options) (*Worker, error) {
	h, engine, err := openHost(o, true)
	if err != nil {
		return nil, err
	}
	route := payload.Route{Queue: signals.TaskQueue + "-" + h.ID(), HostTimeout: o.Config.HostTimeout.Duration}
	w := newWorker(o, route.Queue)
	return w, w.startHost(ctx, o, h, engine, route)
}

func (w *Worker) start() error {
	if err := w.temporal.Start(); err != nil {
		return errors.Join(fmt.Errorf("start the worker: %w", err), w.Stop())
	}
	return nil
}

// Stop detaches from running blocks, which the next worker on this data directory collects.
func (w *Worker) Stop() error {
	w.end()
	w.temporal.Stop()
	if w.background.Wait(); w.Host == nil {
		return nil
	}
	w.Host.Close()
	return w.Host.Ledger.Close()
}
