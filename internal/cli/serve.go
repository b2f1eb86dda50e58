package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/server"
)

func (a *app) serveCommand() *cobra.Command {
	var options server.Options
	var levelName string
	cmd := command("serve", "Run the server: Temporal, the door, the API and a worker", 0, 0, func(ctx context.Context, _ []string) error {
		level, err := zapcore.ParseLevel(levelName)
		if err != nil {
			return fmt.Errorf("--log-level %q is not debug, info, warn or error", levelName)
		}
		if options.Config, err = a.loadConfig(); err != nil {
			return err
		}
		for name, profile := range options.Config.Profiles {
			if profile.Backend == config.BackendLocal && !options.AllowUnsandboxed {
				return fmt.Errorf("the profile %s runs code on this host, with no sandbox: consent with --allow-unsandboxed, or remove the profile", name)
			}
		}
		log := logging.New(os.Stderr, level, a.json || !isTerminal(os.Stderr), &a.secrets)
		options.Dir, options.Secrets, options.Log = a.dir, &a.secrets, log
		s, err := server.Start(ctx, options)
		if err != nil {
			return err
		}
		log.Info("ready", zap.String("address", s.Address), zap.String("temporal_address", s.TemporalAddress),
			zap.String("data", string(a.dir)), zap.String("host", s.Host.ID()), zap.String("version", currentVersion()))
		// Now, so that a pull does not wait for the first block, and a missing engine is told at once.
		for name, backend := range s.Host.Backends {
			go func() {
				if _, err := backend.Resolve(ctx); err != nil && ctx.Err() == nil {
					log.Warn("a profile cannot be used yet", zap.String("profile", name), zap.Error(err))
				}
			}()
		}
		<-ctx.Done()
		log.Info("stopping")
		return s.Stop()
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:8240", "address of the API (port 0 takes a free one)")
	flags.StringVar(&options.TemporalListen, "temporal-listen", "127.0.0.1:7233", "address for Temporal's own clients and tools")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "PEM certificate, needed to listen beyond loopback")
	flags.StringVar(&options.TLSKey, "tls-key", "", "PEM key of that certificate")
	flags.BoolVar(&options.AllowUnsandboxed, "allow-unsandboxed", false, "let local profiles run approved code on this host, with no sandbox")
	flags.StringVar(&levelName, "log-level", "info", "debug, info, warn or error")
	return cmd
}
