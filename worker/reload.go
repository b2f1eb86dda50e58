package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Hangups returns the channel on which SIGHUP comes from now on. It no longer ends the process.
func Hangups() <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Ignore(syscall.SIGHUP) // which takes it from whoever had asked for it
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// Reload gives the operations that begin from now on the configuration that load returns, and logs what came of that.
// If it fails, nothing has changed. One call runs at a time.
func (w *Worker) Reload(ctx context.Context, load func() (*config.Config, error)) (next *config.Config, done signals.Reload, err error) {
	if next, err = load(); err == nil {
		done, err = next.Succeed(w.options.Config)
	}
	if err == nil && w.Host != nil {
		err = w.reloadHost(ctx, next, done.Changed)
	}
	if err != nil {
		err = fmt.Errorf("nothing was changed: %s", w.options.Secrets.String(err.Error()))
		w.options.Log.Error("the configuration was not reloaded", zap.Error(err))
		return nil, done, err
	}
	w.options.Config = next
	w.options.Log.Info("reloaded", zap.Strings("changed", done.Changed), zap.Strings("needs_restart", done.NeedsRestart))
	return next, done, nil
}

func (w *Worker) reloadHost(ctx context.Context, next *config.Config, changed []string) error {
	o := w.options
	o.Config = next
	all, err := newBackends(o.backendOptions(w.Host.Ledger), w.engine, func(name string) bool {
		return config.HasKey(changed, "profiles."+name) || len(next.Profiles[name].Services) > 0 && config.HasKey(changed, "services")
	}, w.Host.Begin().Backends)
	if err := cmp.Or(next.CheckConsent(o.AllowUnsandboxed), err); err != nil {
		return err
	}
	w.engine.Hide(next.SecretFiles())
	w.Host.Apply(session.Settings{Config: next, Backends: all})
	if !slices.ContainsFunc([]string{"profiles", "services"}, func(key string) bool { return config.HasKey(changed, key) }) {
		return nil
	}
	w.Resolve()
	// The gate refuses any block that this misses. The second round is for those that a listing still lacked.
	wake := func(ctx context.Context) {
		wakeForNewRules(ctx, o, w.Host)
		_ = o.Cluster.Wake(ctx, temporal.Outdated(w.Host.ID(), w.Host.Begin().Config.Sandboxes())...)
	}
	brief, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	wake(brief)
	time.AfterFunc(temporal.ListingLag, func() { wake(w.life) })
	return nil
}

// A worker has no API, so the command leaves its request in a file, and finds the answer in another.
const (
	reloadRequestFile = "reload"
	reloadAnswerFile  = "reloaded"
)

type reloadAnswer struct {
	Request string
	signals.Reload
	Error string
}

// reload reloads a cluster's worker, and adds that to what it tells the server.
func (m *membership) reload(ctx context.Context) (signals.Reload, error) {
	_, done, err := m.worker.Reload(ctx, m.load)
	if err == nil {
		m.reloads = append(m.reloads[max(len(m.reloads)-9, 0):], payload.Reloaded{At: time.Now().UTC(), Found: display.Cut(display.Reload(done), 1<<10)})
		m.renew(ctx)
	}
	return done, err
}

func (m *membership) answerReload(ctx context.Context) {
	request, err := os.ReadFile(m.options.Dir.Path(reloadRequestFile))
	if err != nil || os.Remove(m.options.Dir.Path(reloadRequestFile)) != nil {
		return
	}
	answer := reloadAnswer{Request: string(request)}
	if answer.Reload, err = m.reload(ctx); err != nil {
		answer.Error = err.Error()
	}
	data, _ := json.Marshal(answer)                                   // it holds only text
	_ = datadir.WriteFile(m.options.Dir.Path(reloadAnswerFile), data) // the log has it too
}

// AskToReload has the worker on a data directory read its configuration again.
func AskToReload(ctx context.Context, dir datadir.Dir) (signals.Reload, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("the worker has not answered: see its log"))
	defer cancel()
	request := rand.Text()
	defer os.Remove(dir.Path(reloadRequestFile))
	for err := datadir.WriteFile(dir.Path(reloadRequestFile), []byte(request)); ; time.Sleep(100 * time.Millisecond) {
		var answer reloadAnswer
		data, _ := os.ReadFile(dir.Path(reloadAnswerFile))
		switch isOurs := json.Unmarshal(data, &answer) == nil && answer.Request == request; {
		case isOurs && answer.Error != "":
			return answer.Reload, errors.New(answer.Error)
		case isOurs || err != nil:
			return answer.Reload, err
		case !dir.InUse():
			return signals.Reload{}, fmt.Errorf("no worker is running on %s: its next start reads the configuration", dir)
		case ctx.Err() != nil:
			return signals.Reload{}, context.Cause(ctx)
		}
	}
}
