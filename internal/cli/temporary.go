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

// handover is how long a call is repeated while the server is away, as it is when one temporary server hands over to another.
const handover = 20 * time.Second

// maxRunLog is the size at which a temporary server's log starts afresh.
const maxRunLog = 16 << 20

// ensureServer finds the server for a run or, with none running, starts a temporary one.
func (a *app) ensureServer(ctx context.Context, s submission) (temporary bool, stop func() error, err error) {
	noStop := func() error { return nil }
	if os.Getenv("COUNTERSIGN_ADDRESS") != "" {
		return false, noStop, a.refuseConfigFlag()
	}
	if err := checkCanServe(); err != nil {
		return false, nil, err
	}
	deadline := time.Now().Add(time.Minute)
	for {
		other, up := a.dir.Server()
		if up && other.Temporary && a.configFile == "" {
			return true, a.takeOver(ctx), nil
		}
		if up {
			return false, noStop, a.refuseConfigFlag()
		}
		own, err := a.startTemporary(ctx)
		if errors.Is(err, datadir.ErrInUse) && time.Now().Before(deadline) && ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond) // another server is starting or stopping
			continue
		}
		if err != nil {
			return false, nil, err
		}
		// Check the backend before submitting, so that a stopped Docker engine is a plain error and halts nothing.
		backend := own.Worker.Host.Begin().Backends[cmp.Or(s.Profile, signals.DefaultProfile)]
		if backend != nil && (s.Profile != "" || !hasSession(own, s.Session)) {
			if _, err := backend.Resolve(ctx); err != nil {
				return false, nil, errors.Join(err, own.Stop())
			}
		}
		return true, own.Stop, nil
	}
}

// refuseConfigFlag refuses --config when a server is already running. That server's configuration applies instead, and
// may be less strict.
func (a *app) refuseConfigFlag() error {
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
			own, err := a.startTemporary(context.WithoutCancel(ctx))
			if err == nil {
				<-ctx.Done()
				stopped <- own.Stop()
				return
			}
			if !errors.Is(err, datadir.ErrInUse) {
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

// startTemporary starts a temporary server. It logs to a file, and only the progress of an image pull is shown.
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
