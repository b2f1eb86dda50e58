package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
)

// Config says how to run a worker. Its fields are the flags of "countersign worker".
type Config struct {
	// DataDir is the worker's own data directory. Empty means COUNTERSIGN_DATA, or else the default.
	DataDir string
	// ConfigFile is the operator's configuration. Empty means countersign.toml in DataDir, if there is one.
	ConfigFile string
	// TemporalAddress is the cluster's host:port. Empty means TEMPORAL_ADDRESS. The other TEMPORAL_ settings always apply.
	TemporalAddress string
	// KeysFile holds the server's public keys, as "countersign key public" prints them. It is required.
	KeysFile string
	// Listen is where the server connects for files and live output. Empty means 127.0.0.1:8250.
	Listen string
	// Advertise is the host or host:port that the server must dial to get there. Empty means Listen.
	Advertise string
	// AllowUnsandboxed allows profiles that run code on this host. The configuration must allow them as well.
	AllowUnsandboxed bool
	// Backends can be named in profiles, as the built-in ones are.
	Backends []backends.Definition
	// Version is shown in the list of hosts.
	Version string
	// LogLevel is debug, info, warn or error. Empty means info. The log goes to standard error.
	LogLevel string
	// LogJSON writes the log as JSON even on a terminal.
	LogJSON bool
}

// Run runs blocks on this host, for a server in front of a Temporal cluster, until ctx ends or the host has drained. SIGHUP reloads its configuration.
// Blocks that are running are left alone. The next Run on the same data directory collects them, if their backend can resume a sandbox.
func Run(ctx context.Context, c Config) (err error) {
	hangups := Hangups()
	o, err := c.load()
	defer func() {
		if err != nil && o.Secrets.In(err.Error()) {
			err = errors.New(o.Secrets.String(err.Error()))
		}
	}()
	if err != nil {
		return err
	}
	unlock, err := o.Dir.LockFor(datadir.Worker)
	if err != nil {
		return err
	}
	defer unlock()
	if err := o.Dir.CheckPresent(ledger.File); err != nil {
		return err
	} else if err := CheckUpgrade(ctx, o); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cmp.Or(c.Listen, "127.0.0.1:8250"))
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen (port 0 takes a free one)", err)
	}
	defer listener.Close()
	address, err := advertised(c.Advertise, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return err
	}
	if o.Cluster, err = temporal.Join(ctx, c.TemporalAddress, o.Secrets, o.Log); err != nil {
		return err
	}
	defer o.Cluster.Close()
	if err := o.Dir.Dedicate(datadir.Worker); err != nil {
		return err
	}

	life, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	o.Fail = fail
	w, err := StartHost(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Stop()) }()
	m := &membership{Local: link.Local{Runner: w.Host}, options: o, worker: w, address: address, load: func() (*config.Config, error) { return c.loadConfig(o.Dir) }}
	stopServing, err := m.serve(listener)
	if err != nil {
		return err
	}
	defer stopServing() //nolint:errcheck // the process is ending
	if err := o.Cluster.Register(ctx, m.registration()); err != nil {
		return err
	}
	w.Resolve()
	o.Log.Info("ready", zap.String("host", w.Host.ID()), zap.String("address", address), zap.String("data", string(o.Dir)), zap.String("version", c.Version))
	err = m.keep(life, hangups)
	o.Log.Info("stopping")
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// load reads and checks all that can be had without a connection.
func (c Config) load() (o Options, err error) {
	o = Options{Keys: auth.KeyFile(c.KeysFile), Secrets: new(secret.Set), Version: c.Version, AllowUnsandboxed: c.AllowUnsandboxed}
	if o.Log, err = logging.ToStderr(c.LogLevel, c.LogJSON, o.Secrets); err != nil {
		return o, err
	}
	if o.Dir, err = datadir.Find(cmp.Or(c.DataDir, os.Getenv("COUNTERSIGN_DATA"))); err != nil {
		return o, err
	}
	if o.Config, err = c.loadConfig(o.Dir); err != nil {
		return o, err
	}
	if err := o.Config.CheckConsent(c.AllowUnsandboxed); err != nil {
		return o, err
	}
	if auth.HasSigner(o.Dir.Path(auth.KeyFolder)) {
		return o, fmt.Errorf("%s holds a server's private key, which a worker must never have: name a directory of its own with --data", o.Dir)
	}
	if c.KeysFile == "" {
		return o, errors.New("--keys is needed, to verify approvals: save what `countersign key public` prints on the server, and name that file")
	}
	if _, err := auth.LoadKeys(c.KeysFile); err != nil {
		return o, fmt.Errorf("--keys: %w", err)
	}
	return o, nil
}

func (c Config) loadConfig(dir datadir.Dir) (*config.Config, error) {
	if _, err := os.Lstat(dir.Path(config.FileName)); err == nil && c.ConfigFile == "" {
		c.ConfigFile = dir.Path(config.FileName)
	}
	return config.Load(c.ConfigFile, os.Getenv("COUNTERSIGN_IMAGE"), c.Backends...)
}

// advertised completes the address at which the server is to reach a listener.
func advertised(given string, listening *net.TCPAddr) (string, error) {
	name, port, err := net.SplitHostPort(given)
	if err != nil {
		name, port = given, strconv.Itoa(listening.Port)
	}
	if given == "" {
		name = listening.IP.String()
	}
	address := net.JoinHostPort(name, port)
	if net.ParseIP(name).IsUnspecified() {
		return "", fmt.Errorf("the server cannot dial %s: add --advertise with this machine's name or address", address)
	} else if u, err := url.Parse("https://" + address); err != nil || u.Host != address || name == "" || port == "" || strings.Contains(name, ":") && net.ParseIP(name) == nil {
		return "", fmt.Errorf("--advertise %.100q is not a host or host:port: give one such as worker1.example.com:8250", given)
	}
	return address, nil
}
