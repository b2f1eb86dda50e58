package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// ErrNotChecked means that the waiting blocks cannot be read from here, though nothing is broken.
var ErrNotChecked = errors.New("not checked")

// Outdated returns what a start with the configuration would do on the data directory's host: the waiting blocks whose
// profile it changes, and the sessions that could not go on, each with the reason. It changes neither.
func Outdated(ctx context.Context, o Options) (blocks []signals.Entry, sessions []string, err error) {
	if _, err := os.Stat(o.Dir.Path(ledger.File)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	hostLedger, err := ledger.Inspect(o.Dir.Path(ledger.File))
	if err != nil {
		return nil, nil, err
	}
	defer hostLedger.Close()
	open, err := hostLedger.OpenSessions()
	store, storeErr := workspace.Open(o.Dir, 0)
	if err := errors.Join(err, storeErr); err != nil {
		return nil, nil, err
	}
	for _, s := range open {
		if now := o.Config.Profiles[s.Profile]; now == nil {
			sessions = append(sessions, s.Name+", because its profile "+s.Profile+" is gone")
		} else if why := session.Obstacle(s, now, store); why != "" {
			sessions = append(sessions, s.Name+", because "+why)
		}
	}
	var s Server
	defer func() { err = errors.Join(err, s.Stop()) }()
	if err := s.connectToHostsTemporal(ctx, o); err != nil {
		return nil, sessions, err
	}
	blocks, err = s.temporal.Unfinished(ctx, temporal.Outdated(hostLedger.HostID, o.Config.Sandboxes())...)
	return blocks, sessions, err
}

// connectToHostsTemporal connects to the Temporal server of a data directory's host. An embedded one that is not running is started, with no worker.
func (s *Server) connectToHostsTemporal(ctx context.Context, o Options) (err error) {
	target := temporal.Target{Namespace: embedded.Namespace}
	if server, up := o.Dir.Server(); up {
		target.Address = server.Upstream
		target.TLS, err = embedded.AdminTLS(o.Dir.Path(embedded.Folder))
	} else if o.Dir.Use() == datadir.Worker {
		if target, err = temporal.LoadTarget(o.TemporalAddress, o.Secrets); errors.Is(err, temporal.ErrNoAddress) {
			return fmt.Errorf("%w, since %w", ErrNotChecked, err)
		}
	} else if embedded.NeedsUpgrade(o.Dir.Path(embedded.Folder)) {
		return fmt.Errorf("%w, because Temporal's database is an older release's: the next start upgrades it", ErrNotChecked)
	} else if err = s.lock(o.Dir, datadir.Alone); err == nil {
		return s.startEmbedded(ctx, o)
	}
	if err != nil {
		return err
	}
	return s.connect(ctx, target, o.Log)
}
