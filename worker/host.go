package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/activities"
	"github.com/countersign/countersign/backends/docker"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// openHost returns a host that has taken up whatever its last process left running.
func openHost(o Options, inCluster bool) (h *runner.Runner, engine *docker.Engine, err error) {
	hostLedger, err := ledger.Open(o.Dir.Path(ledger.File))
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, hostLedger.Close())
		}
	}()
	if err := o.Dir.Bind(datadir.Binding{Namespace: o.Cluster.NamespaceID, Host: hostLedger.HostID}); err != nil {
		return nil, nil, err
	}
	witness, olderForm, err := o.Dir.Witness(ledger.File)
	if err != nil {
		return nil, nil, err
	} else if err := hostLedger.DetectRestore(witness, olderForm); err != nil {
		return nil, nil, fmt.Errorf("update the ledger: %w", err)
	}
	engine = o.backendOptions(hostLedger).Engine()
	backends, err := newBackends(o.backendOptions(hostLedger), engine, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	options := session.Options{Dir: o.Dir, Ledger: hostLedger, Cluster: o.Cluster, Secrets: o.Secrets, Log: o.Log}
	h, err = runner.New(options, session.Settings{Config: o.Config, Backends: backends}, inCluster)
	return h, engine, err
}

// Registration is what the worker's host says of itself.
func (w *Worker) Registration() payload.Registration {
	name, _ := os.Hostname()
	op := w.Host.Begin()
	return payload.Registration{
		Route: w.route, ID: op.ID(), Name: name, Version: w.options.Version, Protocol: payload.HostProtocol, Capacity: op.Config.MaxSandboxes, Profiles: op.Offers(),
	}
}

func (w *Worker) startHost(ctx context.Context, o Options, h *runner.Runner, engine *docker.Engine, route payload.Route) error {
	w.Host, w.engine, w.route = h, engine, route
	(&activities.OnHost{Host: h, Cluster: o.Cluster, Keys: o.Keys, Route: route}).Register(w.temporal)

	// Waiting blocks look again: those whose profile has changed get new digests, and those from before a restore get a warning.
	restored := h.Ledger.RestoredAt
	if time.Since(restored) < time.Minute {
		o.Log.Warn("the data directory is a copy, so no approval given before now will run a block")
	}
	wake := func(ctx context.Context) error {
		err := cmp.Or(o.Cluster.Wake(ctx, temporal.Outdated(h.ID(), h.Begin().Config.Sandboxes())...), o.Cluster.WakeLost(ctx, h.ID()))
		if err == nil && !restored.IsZero() {
			err = o.Cluster.Wake(ctx, temporal.Equals(signals.AttrHost, h.ID()), temporal.IsWaiting, "StartTime < '"+restored.UTC().Format(time.RFC3339Nano)+"'")
		}
		return err
	}
	go wakeForNewRules(ctx, o, h)
	listed, err := h.Ledger.ListsBlocks()
	if err == nil && !listed {
		err = recordOlderBlocks(ctx, o, h)
	}
	if err := cmp.Or(err, wake(ctx)); err != nil {
		return errors.Join(err, w.Stop())
	}
	w.background.Go(func() {
		// Temporal may have come back from a backup. The gate refuses any block that this misses.
		_ = o.Cluster.WakeWhere(w.life, func(e signals.Entry) bool { return h.Begin().Started(e.ID) }, temporal.Equals(signals.AttrHost, h.ID()))
		select {
		case <-time.After(temporal.ListingLag):
			_ = wake(w.life) // likewise
			if !listed && recordOlderBlocks(w.life, o, h) == nil {
				_ = h.Ledger.SetListsBlocks() // failing that, the next start records them again
			}
		case <-w.life.Done():
		}
	})
	return w.start()
}

// recordOlderBlocks adds to the ledger the unfinished blocks that the first release prepared on this host. Only a listing has them.
func recordOlderBlocks(ctx context.Context, o Options, h *runner.Runner) error {
	entries, err := o.Cluster.Unfinished(ctx, temporal.Equals(signals.AttrHost, h.ID()))
	blocks := make([]ledger.Block, len(entries))
	for i, e := range entries {
		blocks[i] = ledger.Block{ID: e.ID, Session: e.Session}
	}
	return cmp.Or(err, h.Ledger.AddBlocks(blocks...))
}

// Resolve starts to check each profile, so that a pull does not wait for the first block and a missing engine is told at once.
func (w *Worker) Resolve() {
	if w.Host == nil {
		return
	}
	op := w.Host.Begin()
	for name := range op.Backends {
		go func() {
			if _, err := op.Resolve(w.life, name); err != nil && w.life.Err() == nil {
				w.Host.Log.Warn("a profile cannot be used yet", zap.String("profile", name), zap.Error(err))
			}
		}()
	}
}

// wakeForNewRules has the waiting blocks look again whose profile's approvers have changed. The gate checks them regardless.
func wakeForNewRules(ctx context.Context, o Options, h *runner.Runner) {
	err := o.Cluster.WakeWhere(ctx, func(e signals.Entry) bool {
		was, now := cmp.Or(e.Approvers, &signals.Approvers{}), cmp.Or(h.Begin().ApprovalRule(e.Profile).Describe(nil), &signals.Approvers{})
		return was.Needed != now.Needed || !slices.Equal(was.Allowed, now.Allowed)
	}, temporal.Equals(signals.AttrHost, h.ID()))
	if err != nil && ctx.Err() == nil {
		o.Log.Warn("waiting blocks may show their profile's former approvers", zap.Error(err))
	}
}
