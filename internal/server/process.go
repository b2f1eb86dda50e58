package server

import (
	"context"
	"errors"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/cluster"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/embedded"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/internal/upstream"
	"github.com/countersign/countersign/worker"
)

// Process is what a server and a worker are both given.
type Process struct {
	Dir    datadir.Dir
	Config *config.Config
	// TemporalAddress is a cluster's host:port. A server without one runs its own, and a worker goes by Temporal's settings.
	TemporalAddress  string
	AllowUnsandboxed bool
	Version          string
	Secrets          *secret.Set
	Log              *zap.Logger
}

// running is what a server and a worker have both started.
type running struct {
	Worker *worker.Worker

	conn    *upstream.Conn
	cluster *cluster.Cluster
	// ended has why the process should stop. Nil means that its work is done.
	ended chan error
	// stops undo the start, and are run last to first.
	stops []func() error
}

func (r *running) onStop(stop func() error) { r.stops = append(r.stops, stop) }

// Stop stops the process's parts. Waiting blocks go on waiting, and running ones are collected by the next start.
func (r *running) Stop() (err error) {
	for _, stop := range slices.Backward(r.stops) {
		err = errors.Join(err, stop())
	}
	r.stops = nil
	return err
}

// stopIf undoes a start that has failed.
func (r *running) stopIf(failure *error) {
	if *failure != nil {
		*failure = errors.Join(*failure, r.Stop())
	}
}

// Wait returns once ctx has ended, or the process has nothing more to do.
func (r *running) Wait(ctx context.Context) error {
	select {
	case err := <-r.ended:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (r *running) end(why error) {
	select {
	case r.ended <- why:
	default:
	}
}

// inBackground runs a loop until the process stops.
func (r *running) inBackground(loop func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { loop(ctx) })
	r.onStop(func() error { stop(); done.Wait(); return nil })
}

func (r *running) lock(dir datadir.Dir, use datadir.Use) error {
	if err := dir.CheckUse(use); err != nil {
		return err
	}
	unlock, err := dir.Lock()
	if err == nil {
		r.onStop(func() error { unlock(); return nil })
	}
	return err
}

func (r *running) connect(ctx context.Context, target upstream.Target, log *zap.Logger) (err error) {
	if r.conn, err = upstream.Dial(ctx, target, log); err == nil {
		r.cluster = &cluster.Cluster{Client: r.conn.SDK, Log: log}
		r.onStop(r.conn.Close)
	}
	return err
}

// startEmbedded starts the embedded Temporal server, connects to it, and returns its address.
func (r *running) startEmbedded(ctx context.Context, p Process) (string, error) {
	temporal, err := embedded.Start(p.Dir.Path(embedded.Folder), p.Config.Retention.Duration, p.Log)
	if err != nil {
		return "", err
	}
	r.onStop(temporal.Stop)
	if err := r.connect(ctx, upstream.Target{Address: temporal.Address, Namespace: embedded.Namespace, TLS: temporal.TLS}, p.Log); err != nil {
		return "", err
	}
	r.cluster.Alone = true
	return temporal.Address, nil
}

// join connects to a cluster and, only once that has worked, gives the data directory over to it.
func (r *running) join(ctx context.Context, p Process, use datadir.Use) error {
	target, err := upstream.Load(p.TemporalAddress, p.Secrets)
	if err != nil {
		return err
	} else if err := r.connect(ctx, target, p.Log); err != nil {
		return err
	} else if err := r.conn.EnsureAttributes(ctx, p.Log); err != nil {
		return err
	}
	return p.Dir.Dedicate(use)
}

func (r *running) workerOptions(p Process, keyFile string) worker.Options {
	p.Secrets.Add(p.Config.Webhook.Secret)
	r.ended = make(chan error, 1)
	return worker.Options{
		Cluster: r.cluster, Config: p.Config, Dir: p.Dir, Keys: stamp.KeyFile(keyFile), Secrets: p.Secrets, Log: p.Log,
		Version: p.Version, AllowUnsandboxed: p.AllowUnsandboxed, Fail: r.end,
	}
}

func (r *running) started(w *worker.Worker, err error) error {
	if err == nil {
		r.Worker = w
		r.onStop(w.Stop)
	}
	return err
}
