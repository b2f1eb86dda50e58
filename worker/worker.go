// Package worker assembles a Countersign worker from the configuration: its
// ledger, its backends, and the Temporal workers that serve them.
package worker

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"go.uber.org/zap"

	"github.com/countersign/countersign/activities"
	"github.com/countersign/countersign/internal/cluster"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/providers"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/workflows"
)

// Options are a worker's parts. All but AllowUnsandboxed are required.
type Options struct {
	// Client reaches Temporal directly, behind the door.
	Client client.Client
	Config *config.Config
	// Dir is locked by the caller.
	Dir datadir.Dir
	// Keys verify stamps.
	Keys    stamp.Keys
	Secrets *secret.Set
	Log     *zap.Logger
	// AllowUnsandboxed is the operator's flag, which the local backend needs as well as the configuration's key.
	AllowUnsandboxed bool
}

// Worker is a running worker.
type Worker struct {
	// Host holds the worker's sandboxes.
	Host     *host.Host
	temporal sdkworker.Worker
}

// Start starts a worker. It first takes up whatever its last process left running.
func Start(o Options) (*Worker, error) {
	book, err := ledger.Open(o.Dir.Path("ledger.db"))
	if err != nil {
		return nil, err
	}
	backends, err := providers.New(providers.Options{
		Config: o.Config, Dir: o.Dir, HostID: book.HostID, HostSecret: book.Secret, Secrets: o.Secrets, Log: o.Log, AllowUnsandboxed: o.AllowUnsandboxed,
	})
	if err != nil {
		return nil, errors.Join(err, book.Close())
	}
	shared := &cluster.Cluster{Client: o.Client, Log: o.Log}
	h, err := host.New(host.Options{Config: o.Config, Backends: backends, Ledger: book, Cluster: shared, Secrets: o.Secrets, Log: o.Log})
	if err != nil {
		return nil, errors.Join(err, book.Close())
	}

	w := &Worker{Host: h, temporal: sdkworker.New(o.Client, signals.TaskQueue, sdkworker.Options{
		// Cancellation reaches a block in a heartbeat's reply, so heartbeats must not be held back.
		MaxHeartbeatThrottleInterval: 400 * time.Millisecond,
		// Short blocks get to report. Longer ones go on in their sandboxes, and are collected after a restart.
		WorkerStopTimeout: 2 * time.Second,
		// Blocks that wait for their session's turn each hold a slot, and must not starve the cleanup and alerts.
		MaxConcurrentActivityExecutionSize: 20_000,
		// A large block, on a busy machine, must not be mistaken for a deadlock.
		DeadlockDetectionTimeout: 10 * time.Second,
	})}
	workflows.Register(w.temporal, o.Keys)
	activities.Register(w.temporal, activities.Options{Host: h, Cluster: shared, Keys: o.Keys, Queue: signals.TaskQueue})
	if err := w.temporal.Start(); err != nil {
		h.Close()
		return nil, errors.Join(fmt.Errorf("start the worker: %w", err), book.Close())
	}
	return w, nil
}

// Stop detaches from running blocks, which the next worker on this data directory collects.
func (w *Worker) Stop() error {
	w.temporal.Stop()
	w.Host.Close()
	return w.Host.Ledger.Close()
}
