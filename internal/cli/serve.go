package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/server"
)

// daemon is the flags that serve and worker share.
type daemon struct {
	*app
	server.Process
	level string
}

func (d *daemon) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&d.AllowUnsandboxed, "allow-unsandboxed", false, "let local profiles run approved code on their host, with no sandbox")
	cmd.Flags().StringVar(&d.level, "log-level", "info", "debug, info, warn or error")
}

// load completes d.Process. A host is a process that runs blocks itself.
func (d *daemon) load(host bool) error {
	level, err := zapcore.ParseLevel(d.level)
	if err != nil {
		return fmt.Errorf("--log-level %q is not debug, info, warn or error", d.level)
	}
	if d.Config, err = d.loadConfig(); err != nil {
		return err
	}
	for name, profile := range d.Config.Profiles {
		if host && profile.Backend == config.BackendLocal && !d.AllowUnsandboxed {
			return fmt.Errorf("the profile %s runs code on this host, with no sandbox: consent with --allow-unsandboxed, or remove the profile", name)
		}
	}
	d.Dir, d.Version, d.Secrets = d.dir, currentVersion(), &d.secrets
	d.Log = logging.New(os.Stderr, level, d.json || !isTerminal(os.Stderr), &d.secrets)
	return nil
}

// run says that a process is ready, and stops it when the time comes.
func (d *daemon) run(ctx context.Context, process interface {
	Wait(context.Context) error
	Stop() error
}, facts ...zap.Field) error {
	d.Log.Info("ready", append(facts, zap.String("data", string(d.dir)), zap.String("version", d.Version))...)
	err := process.Wait(ctx)
	d.Log.Info("stopping")
	return errors.Join(err, process.Stop())
}

func (a *app) serveCommand() *cobra.Command {
	var options server.Options
	d := &daemon{app: a}
	cmd := command("serve", "Run the server, alone or in front of a Temporal cluster", 0, 0, func(ctx context.Context, _ []string) error {
		if err := d.load(d.TemporalAddress == ""); err != nil {
			return err
		}
		options.Process = d.Process
		s, err := server.Start(ctx, options)
		if err != nil {
			return err
		}
		s.Worker.Resolve()
		return d.run(ctx, s, zap.String("address", s.Address), zap.String("temporal_address", s.TemporalAddress))
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:8240", "address of the API (port 0 takes a free one)")
	flags.StringVar(&options.TemporalListen, "temporal-listen", "127.0.0.1:7233", "address for Temporal's own clients and tools")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "PEM certificate, needed to listen beyond loopback")
	flags.StringVar(&options.TLSKey, "tls-key", "", "PEM key of that certificate")
	flags.StringVar(&d.TemporalAddress, "temporal-address", "", "host:port of a Temporal cluster, whose workers then run the blocks (default: a Temporal server and a worker in this process)")
	d.addFlags(cmd)
	return cmd
}

func (a *app) workerCommand() *cobra.Command {
	var options server.HostOptions
	var drain bool
	d := &daemon{app: a}
	work := func(ctx context.Context) error {
		if err := d.load(true); err != nil {
			return err
		}
		options.Process = d.Process
		h, err := server.StartHost(ctx, options)
		if err != nil {
			return err
		}
		h.Worker.Resolve()
		return d.run(ctx, h, zap.String("host", h.ID), zap.String("address", h.Address))
	}
	cmd := command("worker", "Run blocks on this host, for a server in front of a Temporal cluster", 0, 0, func(ctx context.Context, _ []string) error {
		if !drain {
			return work(ctx)
		}
		err := server.Drain(ctx, a.dir, func(left string) { note("Draining. Still here are %s.", left) }, func() error {
			if err := work(ctx); err != nil {
				return fmt.Errorf("no worker is running on %s, and one could not be started for the drain: %w", a.dir, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return a.print(map[string]bool{"drained": true}, "Drained: the worker has stopped, and the host is off the list.")
	})
	flags := cmd.Flags()
	flags.StringVar(&d.TemporalAddress, "temporal-address", "", "host:port of the Temporal cluster (TEMPORAL_ADDRESS)")
	flags.StringVar(&options.Keys, "keys", "", "file of the server's public keys, from \"countersign key public\"")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:8250", "where the server connects, with mutual TLS, for files and live output")
	flags.StringVar(&options.Advertise, "advertise", "", "host or host:port that the server must dial to get there (default: that address)")
	flags.BoolVar(&drain, "drain", false, "have this host's worker take nothing new, and stop once its blocks and sessions have ended")
	d.addFlags(cmd)
	return cmd
}
