package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/signals"
)

func (a *app) hostsCommand() *cobra.Command {
	return command("hosts", "List the worker hosts", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		hosts, err := c.Hosts(ctx)
		if err != nil {
			return err
		}
		return printRows(a, hosts, "No hosts: start `countersign worker` on one.", "ID NAME STATE SANDBOXES WAITING SESSIONS PROFILES VERSION PROBLEM", func(h signals.Host) []string {
			return []string{
				h.ID, h.Name, string(h.State), fmt.Sprintf("%d/%d", h.Sandboxes, h.Capacity), strconv.Itoa(h.Waiting), strconv.Itoa(h.Sessions),
				strings.Join(h.Profiles, ","), h.Version, h.Problem,
			}
		})
	}))
}
