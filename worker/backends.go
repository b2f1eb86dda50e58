package worker

import (
	"fmt"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/azure"
	"github.com/countersign/countersign/backends/docker"
	"github.com/countersign/countersign/backends/local"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/secret"
)

// BackendOptions are what the backends are made from.
type BackendOptions struct {
	Config     *config.Config
	Dir        datadir.Dir
	HostID     string
	HostSecret []byte
	// Secrets receives the credentials that the backends hold.
	Secrets *secret.Set
	Log     *zap.Logger
	// AllowUnsandboxed is the flag that the local backend needs as well as the configuration's key.
	AllowUnsandboxed bool
}

// Engine returns the configured Docker engine, without connecting to it.
func (o BackendOptions) Engine() *docker.Engine {
	return docker.NewEngine(docker.Options{
		Address: o.Config.Docker.Host, HostID: o.HostID, DataDir: string(o.Dir), SecretFiles: o.Config.SecretFiles(),
		CacheDir: o.cacheDir(), Lease: o.Config.Lease.Duration, Log: o.Log,
	})
}

func (o BackendOptions) cacheDir() string {
	if dir, err := os.UserCacheDir(); err == nil && os.MkdirAll(filepath.Join(dir, "countersign"), 0o700) == nil {
		return filepath.Join(dir, "countersign")
	}
	return o.Dir.Path("cache")
}

// NewBackends returns each profile's backend, by the profile's name. It connects to nothing.
func NewBackends(o BackendOptions) (map[string]backends.Backend, error) {
	return newBackends(o, o.Engine(), nil, nil)
}

// newBackends keeps those of some earlier backends whose profiles have not changed.
func newBackends(o BackendOptions, engine *docker.Engine, hasChanged func(profile string) bool, earlier map[string]backends.Backend) (map[string]backends.Backend, error) {
	all := map[string]backends.Backend{}
	for name, profile := range o.Config.Profiles {
		if all[name] = earlier[name]; all[name] != nil && !hasChanged(name) {
			continue
		}
		o.Secrets.AddEnv(profile.Env)
		var err error
		switch profile.Backend {
		case config.BackendDocker:
			settings := profile.Container()
			settings.Egress.Seed = append([]byte(name+"\x00"), o.HostSecret...)
			all[name] = engine.Backend(settings)
		case config.BackendLocal:
			all[name] = local.New(local.Options{Settings: profile.Settings(), Venv: profile.Venv, Dir: o.Dir.Path(session.LocalFolder), CacheDir: o.cacheDir(), Lease: o.Config.Lease.Duration, AllowUnsandboxed: o.AllowUnsandboxed})
		case config.BackendAzure:
			all[name], err = azure.New(azure.Options{Settings: profile.Settings(), Pool: profile.Azure, HostSecret: o.HostSecret, Secrets: o.Secrets})
		default:
			settings := backends.Settings{Profile: name, HostID: o.HostID, Dir: o.Dir.Path("backends", name), Env: profile.Env, Options: profile.Options}
			all[name], err = profile.NewBackend(settings)
		}
		if err != nil {
			return nil, fmt.Errorf("profile %s: %w", name, err)
		}
	}
	return all, nil
}

func (o Options) backendOptions(hostLedger *ledger.Ledger) BackendOptions {
	return BackendOptions{Config: o.Config, Dir: o.Dir, HostID: hostLedger.HostID, HostSecret: hostLedger.Secret, Secrets: o.Secrets, Log: o.Log, AllowUnsandboxed: o.AllowUnsandboxed}
}
