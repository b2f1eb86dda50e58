package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/server"
	"github.com/countersign/countersign/worker"
)

const defaultListen = "127.0.0.1:8240"

func (a *app) serveCommand() *cobra.Command {
	var options server.Options
	var logLevel string
	cmd := command("serve", "Run the server, alone or in front of a Temporal cluster", 0, 0, func(ctx context.Context, _ []string) error {
		return a.serve(ctx, options, logLevel)
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", defaultListen, "address of the API (port 0 takes a free one)")
	flags.StringVar(&options.TemporalListen, "temporal-listen", "127.0.0.1:7233", "address for Temporal's own clients and tools")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "PEM certificate, needed to listen beyond loopback")
	flags.StringVar(&options.TLSKey, "tls-key", "", "PEM key of that certificate")
	flags.StringVar(&options.TemporalAddress, "temporal-address", "", "host:port of a Temporal cluster, whose workers then run the blocks (default: a Temporal server and a worker in this process)")
	addDaemonFlags(cmd, &options.AllowUnsandboxed, &logLevel)
	return cmd
}

func (a *app) workerCommand() *cobra.Command {
	var options worker.Config
	var drain bool
	work := func(ctx context.Context) error {
		if err := checkCanServe(); err != nil {
			return err
		}
		options.DataDir = string(a.dir)
		options.ConfigFile = a.configPath()
		options.Version = currentVersion()
		options.LogJSON = a.json
		return worker.Run(ctx, options)
	}
	cmd := command("worker", "Run blocks on this host, for a server in front of a Temporal cluster", 0, 0, func(ctx context.Context, _ []string) error {
		if !drain {
			return work(ctx)
		}
		err := worker.Drain(ctx, a.dir, func(left string) { note("Draining. Still here are %s.", left) }, func() error {
			if err := work(ctx); err != nil {
				return fmt.Errorf("no worker is running on %s, and one could not be started for the drain: %w", a.dir, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return a.print(map[string]bool{"drained": true}, "Drained: the worker has stopped, and the host has been removed from the list of hosts.")
	})
	flags := cmd.Flags()
	flags.StringVar(&options.TemporalAddress, "temporal-address", "", "host:port of the Temporal cluster (TEMPORAL_ADDRESS)")
	flags.StringVar(&options.KeysFile, "keys", "", "file of the server's public keys, from \"countersign key public\"")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:8250", "where the server connects, with mutual TLS, for files and live output")
	flags.StringVar(&options.Advertise, "advertise", "", "host or host:port that the server dials to reach this worker (default: the --listen address)")
	flags.BoolVar(&drain, "drain", false, "make this host's worker accept no new work, and stop once its blocks and sessions have ended")
	addDaemonFlags(cmd, &options.AllowUnsandboxed, &options.LogLevel)
	return cmd
}

// addDaemonFlags adds the flags that serve and worker share.
func addDaemonFlags(cmd *cobra.Command, allowUnsandboxed *bool, logLevel *string) {
	cmd.Flags().BoolVar(allowUnsandboxed, "allow-unsandboxed", false, "let local profiles run approved code on their host, with no sandbox")
	cmd.Flags().StringVar(logLevel, "log-level", "info", "debug, info, warn or error")
}

func (a *app) serve(ctx context.Context, o server.Options, logLevel string) (err error) {
	if err := checkCanServe(); err != nil {
		return err
	}
	hangups := worker.Hangups()
	o.Dir, o.LoadConfig = a.dir, a.loadConfig
	o.Version = currentVersion()
	o.Secrets = &a.secrets
	if o.Log, err = logging.ToStderr(logLevel, a.json, o.Secrets); err != nil {
		return err
	}
	if o.Config, err = a.loadConfig(); err != nil {
		return err
	}
	if o.TemporalAddress == "" { // in front of a cluster, the server runs no block itself
		if err := o.Config.CheckConsent(o.AllowUnsandboxed); err != nil {
			return err
		}
	}
	s, err := server.Start(ctx, o)
	if err != nil {
		return err
	}
	s.Worker.Resolve()
	o.Log.Info("ready", zap.String("address", s.Address), zap.String("temporal_address", s.TemporalAddress), zap.String("data", string(o.Dir)), zap.String("version", o.Version))
	err = s.Wait(ctx, hangups)
	o.Log.Info("stopping")
	return errors.Join(err, s.Stop())
}
