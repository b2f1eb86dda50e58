package cli

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/httpserver"
	mcpserver "github.com/countersign/countersign/internal/server/mcp"
	"github.com/countersign/countersign/signals"
)

func (a *app) mcpCommand() *cobra.Command {
	var listen string
	options := mcpserver.Options{Version: currentVersion()}
	var cmd *cobra.Command
	cmd = command("mcp", "Offer a running server to a model as MCP tools, with an orchestrator's rights", 0, 0, func(ctx context.Context, _ []string) error {
		options.Target = a.target(auth.Orchestrator)
		if options.Wait < 0 || options.Wait > mcpserver.MaxWait {
			return fmt.Errorf("--wait must be from 0s to %s", mcpserver.MaxWait)
		} else if !cmd.Flags().Changed("wait") {
			options.Wait = -1
		}
		if listen != "" {
			return a.serveMCP(ctx, listen, options)
		}
		server := mcpserver.New(options)
		if err := server.Check(ctx); err != nil {
			return err
		}
		return server.ServeStdio(ctx, os.Stdin, os.Stdout)
	})
	cmd.Flags().StringVar(&listen, "listen", "", "serve streamable HTTP on this loopback address, in place of stdio")
	cmd.Flags().StringVar(&options.Profile, "profile", signals.DefaultProfile, "the profile that the model's blocks run in")
	cmd.Flags().DurationVar(&options.Wait, "wait", 0, "how long a tool waits for a result; keep it under the client's own limit (default: what is known of that, or else 4.4s)")
	return cmd
}

func (a *app) serveMCP(ctx context.Context, address string, options mcpserver.Options) error {
	if host, _, err := net.SplitHostPort(address); err != nil || !config.IsLoopback(host) {
		return fmt.Errorf("--listen %q is not on loopback: give an address such as 127.0.0.1:8241, and reach a server elsewhere with COUNTERSIGN_ADDRESS", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	stop := httpserver.Serve(zap.NewNop(), mcpserver.Handler(options), nil, listener)
	url := "http://" + listener.Addr().String() + "/mcp"
	if err := a.print(map[string]string{"url": url}, "%s", url); err != nil {
		return err
	}
	<-ctx.Done()
	return stop()
}
