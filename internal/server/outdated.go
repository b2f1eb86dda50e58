package server

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/embedded"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/upstream"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// Outdated returns what a start with the configuration would end on the data directory's
// host: its waiting blocks, and the sessions that would have to be restarted. It changes neither.
func Outdated(ctx context.Context, p Process) (blocks []signals.Entry, sessions []string, err error) {
	if _, err := os.Stat(p.Dir.Path(ledger.File)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	book, err := ledger.Inspect(p.Dir.Path(ledger.File))
	if err != nil {
		return nil, nil, err
	}
	defer book.Close()
	open, err := book.OpenSessions()
	if err != nil {
		return nil, nil, err
	}
	for _, s := range open {
		if now := p.Config.Profiles[s.Profile]; now == nil || s.Made != nil && s.Made.Settings != now.Sandbox("").Settings {
			sessions = append(sessions, s.Name)
		}
	}
	var r running
	defer func() { err = errors.Join(err, r.Stop()) }()
	if err := r.reach(ctx, p); err != nil {
		return nil, sessions, err
	}
	blocks, err = r.cluster.Unfinished(ctx, wire.Outdated(book.HostID, p.Config.Sandboxes())...)
	return blocks, sessions, err
}

// reach connects to the Temporal server of a data directory's host. An embedded one that is not running is started, with no worker.
func (r *running) reach(ctx context.Context, p Process) (err error) {
	target := upstream.Target{Namespace: embedded.Namespace}
	if server, up := p.Dir.Server(); up {
		target.Address = server.Upstream
		target.TLS, err = embedded.AdminTLS(p.Dir.Path(embedded.Folder))
	} else if p.Dir.Use() == datadir.Worker {
		target, err = upstream.Load(p.TemporalAddress, p.Secrets)
	} else if err = r.lock(p.Dir, datadir.Alone); err == nil {
		_, err = r.startEmbedded(ctx, p)
		return err
	}
	if err != nil {
		return err
	}
	return r.connect(ctx, target, p.Log)
}
