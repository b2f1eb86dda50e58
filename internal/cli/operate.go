package cli

import (
	"context"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/worker"
)

func (a *app) reloadCommand() *cobra.Command {
	report := func(done signals.Reload, err error) error {
		if err != nil {
			return err
		}
		return a.print(done, "%s", display.Reload(done))
	}
	return command("reload", "Have the running server, or this host's worker, read its configuration again", 0, 0, func(ctx context.Context, _ []string) error {
		if a.dir.Use() == datadir.Worker && (a.data != "" || os.Getenv("COUNTERSIGN_ADDRESS") == "") {
			return report(worker.AskToReload(ctx, a.dir))
		}
		return a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
			return report(client.Fetch[signals.Reload](ctx, c, http.MethodPost, "/v1/reload", nil))
		})(ctx, nil)
	})
}

func (a *app) usageCommand() *cobra.Command {
	var since, until, submitter string
	cmd := command("usage", "Sum up each agent's blocks, waiting, processor time and storage", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		query := url.Values{"since": {since}, "until": {until}, "agent": {submitter}}
		usage, err := client.Fetch[struct{ Agents []signals.AgentUsage }](ctx, c, http.MethodGet, "/v1/usage", query)
		if err != nil {
			return err
		}
		return printRows(a, usage.Agents, "No block finished in that time.", "SUBMITTER WAITED CPU STORED BLOCKS", display.AgentUsage)
	}))
	cmd.Flags().StringVar(&since, "since", "30d", "blocks that finished at or after this time (UTC), or this long ago")
	cmd.Flags().StringVar(&until, "until", "", "blocks that finished before this time")
	cmd.Flags().StringVar(&submitter, "submitter", "", "only this agent")
	return cmd
}
