package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/server"
	"github.com/countersign/countersign/signals"
)

// maxRunLog is the size at which a temporary server's log starts afresh.
const maxRunLog = 16 << 20

// ensureServer finds the server for a run or, with none running, starts a temporary one.
func (a *app) ensureServer(ctx context.Context, s submission) (temporary bool, stop func() error, err error) {
	nothing := func() error { return nil }
	if os.Getenv("COUNTERSIGN_ADDRESS") != "" {
		return false, nothing, a.noOwnConfig()
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if other, up := a.dir.Server(); up && other.Temporary && a.configFile == "" {
			return true, a.takeOver(ctx), nil
		} else if up {
			return false, nothing, a.noOwnConfig()
		}
		own, err := a.startTemporary(ctx)
		if errors.Is(err, datadir.ErrInUse) && time.Now().Before(deadline) && ctx.Err() == nil {
			continue // another is starting or stopping
		} else if err != nil {
			return false, nil, err
		}
		// Found now, an engine that is not running is an error to fix, and halts nothing.
		if backend := own.Worker.Host.Backends[cmp.Or(s.Profile, signals.DefaultProfile)]; backend != nil && (s.Profile != "" || !hasSession(own, s.Session)) {
			if _, err := backend.Resolve(ctx); err != nil {
				return false, nil, errors.Join(err, own.Stop())
			}
		}
		return true, own.Stop, nil
	}
}

// noOwnConfig refuses --config where a running server's own applies, which may be looser.
func (a *app) noOwnConfig() error {
	if a.configFile != "" {
		return errors.New("--config cannot apply, since the running server uses the configuration that it started with: drop the flag, or use another --data")
	}
	return nil
}

func hasSession(s *server.Server, name string) bool {
	_, err := s.Worker.Host.Ledger.Session(name)
	return err == nil
}

// takeOver starts a temporary server when the one that belongs to another run stops.
func (a *app) takeOver(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error, 1)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if a.dir.InUse() {
				continue
			}
			if own, err := a.startTemporary(context.WithoutCancel(ctx)); err == nil {
				<-ctx.Done()
				stopped <- own.Stop()
				return
			} else if !errors.Is(err, datadir.ErrInUse) {
				note("The server has stopped, and another could not be started: %v", err)
				break
			}
		}
		stopped <- nil
	}()
	return func() error {
		cancel()
		return <-stopped
	}
}

// startTemporary logs to a file, and shows only the progress of a pull.
func (a *app) startTemporary(ctx context.Context) (*server.Server, error) {
	config, err := a.loadConfig()
	if err != nil {
		return nil, err
	}
	if err := a.dir.Create(); err != nil {
		return nil, err
	}
	path := a.dir.Path("run.log")
	if info, err := os.Stat(path); err == nil && info.Size() > maxRunLog {
		_ = os.Rename(path, path+".1")
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600) // open until the process ends
	if err != nil {
		return nil, fmt.Errorf("open the log: %w", err)
	}
	log := logging.New(file, zap.InfoLevel, true, &a.secrets).WithOptions(zap.Hooks(showPull))
	return server.Start(ctx, server.Options{
		Dir: a.dir, Config: config, Version: currentVersion(), Secrets: &a.secrets, Log: log,
		Listen: "127.0.0.1:0", TemporalListen: "127.0.0.1:0", Temporary: true,
	})
}

func showPull(entry zapcore.Entry) error {
	if entry.LoggerName == "pull" {
		note("%s", entry.Message)
	}
	return nil
}
