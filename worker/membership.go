package worker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/httpserver"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
)

const (
	// renewInterval is how often a host makes sure that it is registered, and so that it can reach Temporal.
	renewInterval = 5 * time.Second
	// drainGrace is how long a draining host must have been empty. It covers work that was placed before the server heard of the drain.
	drainGrace = 5 * time.Second
)

// membership keeps a host in its cluster: registered, and reachable by the server.
type membership struct {
	link.Local
	options Options
	worker  *Worker
	// address is where the server reaches it.
	address string
	load    func() (*config.Config, error)
	reloads []payload.Reloaded
	// cutOff is set while the host cannot reach Temporal.
	cutOff atomic.Bool
	// emptySince is when a draining host was first seen to hold nothing.
	emptySince time.Time
}

func (m *membership) registration() payload.Registration {
	r := m.worker.Registration()
	r.Address, r.Reloads = m.address, m.reloads
	return r
}

func (m *membership) ready(context.Context) error {
	if m.cutOff.Load() {
		return errors.New("its worker cannot reach Temporal")
	}
	return nil
}

// Status adds what only the process knows to the runner's load.
func (m *membership) Status(ctx context.Context) (link.Status, error) {
	status, err := m.Local.Status(ctx)
	status.Draining = isDraining(m.options.Dir)
	if problem := m.ready(ctx); problem != nil {
		status.Problem = problem.Error()
	}
	return status, err
}

// serve answers the server and health checks.
func (m *membership) serve(listener net.Listener) (stop func() error, err error) {
	settings, err := link.ServerTLS(m.Ledger.Identity)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/link/", link.Handler(m, m.options.Keys))
	httpserver.Health(mux, m.ready)
	return httpserver.Serve(m.Log, mux, settings, listener), nil
}

// keep renews the registration until life ends, with its cause, or until the host has drained.
func (m *membership) keep(life context.Context, hangups <-chan os.Signal) error {
	renewed := time.Now()
	for ticker := time.Tick(time.Second); ; {
		select {
		case <-ticker:
			m.answerReload(life)
		case <-hangups:
			_, _ = m.reload(life) // it is logged
		case <-life.Done():
			return context.Cause(life)
		}
		ctx, cancel := context.WithTimeout(life, renewInterval)
		if m.cutOff.Load() || time.Since(renewed) > renewInterval {
			m.renew(ctx)
			renewed = time.Now()
		}
		drained := m.drained(ctx)
		cancel()
		if drained {
			m.Log.Info("drained")
			return reportDrained(m.options.Dir)
		}
	}
}

func (m *membership) renew(ctx context.Context) {
	err := m.options.Cluster.Register(ctx, m.registration())
	if err == nil && m.cutOff.Load() { // Temporal may have come back from a backup
		err = m.options.Cluster.WakeForgetful(ctx, m.ID(), m.Begin().Started)
	}
	wasCutOff := m.cutOff.Swap(err != nil)
	if err != nil && !wasCutOff && !errors.Is(ctx.Err(), context.Canceled) {
		m.Log.Warn("the host cannot reach Temporal", zap.Error(err))
	}
}

// drained takes a draining host off the list once it has held nothing for long enough, and reports whether it did.
func (m *membership) drained(ctx context.Context) bool {
	if !isDraining(m.options.Dir) || !m.empty(ctx) {
		m.emptySince = time.Time{}
		return false
	}
	if m.emptySince.IsZero() {
		m.emptySince = time.Now()
	}
	return time.Since(m.emptySince) >= drainGrace && m.options.Cluster.Deregister(ctx, m.ID()) == nil
}

func (m *membership) empty(ctx context.Context) bool {
	blocks, err := m.Begin().CheckBlocks(ctx, 1000)
	load, loadErr := m.Begin().Load()
	if err != nil || loadErr != nil {
		return false
	}
	if blocks+load.Sessions+load.Sandboxes+load.Waiting == 0 {
		return true
	}
	reportDrainProgress(m.options.Dir, blocks, load.Sessions, load.Sandboxes)
	return false
}
