package cli

import (
	"context"
	"fmt"
	"net"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/server/httpserver"
	mcpserver "github.com/countersign/countersign/internal/server/mcp"
	"github.com/countersign/countersign/signals"
)

func (a *app) mcpCommand() *cobra.Command {
	var listen, profile string
	cmd := command("mcp", "Offer a running server to a model as MCP tools, with an orchestrator's rights", 0, 0, func(ctx context.Context, _ []string) error {
		if listen != "" {
			return a.serveMCP(ctx, listen, profile)
		}
		return a.as(auth.Orchestrator, func(ctx context.Context, c *client.Client, _ []string) error {
			server, err := mcpserver.New(ctx, c, profile, currentVersion())
			if err != nil {
				return err
			}
			return server.Run(ctx, &mcp.StdioTransport{})
		})(ctx, nil)
	})
	cmd.Flags().StringVar(&listen, "listen", "", "serve streamable HTTP on this loopback address, in place of stdio")
	cmd.Flags().StringVar(&profile, "profile", signals.DefaultProfile, "the profile that the model's blocks run in")
	return cmd
}

func (a *app) serveMCP(ctx context.Context, address, profile string) error {
	if host, _, err := net.SplitHostPort(address); err != nil || !config.IsLoopback(host) {
		return fmt.Errorf("--listen %q is not on loopback: give an address such as 127.0.0.1:8241, and reach a server elsewhere with COUNTERSIGN_ADDRESS", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	stop := httpserver.Serve(zap.NewNop(), mcpserver.Handler(a.target(auth.Orchestrator), profile, currentVersion()), nil, listener)
	url := "http://" + listener.Addr().String() + "/mcp"
	if err := a.print(map[string]string{"url": url}, "%s", url); err != nil {
		return err
	}
	<-ctx.Done()
	return stop()
}
