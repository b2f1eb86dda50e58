package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/signals"
)

func (a *app) alertsCommand() *cobra.Command {
	var filter client.AlertFilter
	var limit int
	var following bool
	cmd := command("alerts", "List open alerts, the newest last", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		seen := map[string]bool{}
		printNew := func(none, header string) error {
			alerts, err := c.Alerts(ctx, filter, limit+1)
			if err != nil {
				return err
			}
			if !following {
				alerts = limited(alerts, limit)
			}
			alerts = slices.DeleteFunc(alerts, func(alert signals.Alert) bool { return seen[alert.ID] })
			slices.SortFunc(alerts, func(x, y signals.Alert) int { return x.RaisedAt.Compare(y.RaisedAt) })
			for _, alert := range alerts {
				seen[alert.ID] = true
			}
			return printRows(a, alerts, none, header, func(alert signals.Alert) []string {
				return []string{alert.ID, age(alert.RaisedAt), alert.Submitter, alert.AcknowledgedBy, alert.Message}
			})
		}
		if err := printNew("No open alerts.", "ID AGE SUBMITTER ACKNOWLEDGED MESSAGE"); err != nil || !following {
			return err
		}
		return follow(ctx, func() error { return printNew("", "") })
	}))
	cmd.Flags().BoolVar(&filter.All, "all", false, "include acknowledged alerts")
	addLimitFlag(cmd, &limit, "alerts")
	cmd.Flags().BoolVarP(&following, "follow", "f", false, "keep printing alerts as they are raised")
	cmd.AddCommand(command("ack ID...", "Acknowledge alerts. This does not lift a halt", 1, maxLimit, a.as(auth.Operator, func(ctx context.Context, c *client.Client, ids []string) error {
		for _, id := range ids {
			if err := c.Acknowledge(ctx, id); err != nil {
				return err
			}
			if err := a.print(map[string]any{"id": id, "acknowledged": true}, "Acknowledged %s.", id); err != nil {
				return err
			}
		}
		return nil
	})))
	return cmd
}

func (a *app) haltsCommand() *cobra.Command {
	return command("halts", "List halted submitters and profiles", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		halts, err := c.Halts(ctx)
		if err != nil {
			return err
		}
		return printRows(a, halts, "Nothing is halted.", "SCOPE NAME AGE BLOCK HOSTS REASON", func(h signals.Halt) []string {
			return []string{string(h.Scope), h.Name, age(h.Since), h.Block, cmp.Or(strings.Join(h.Hosts, ","), "all"), h.Reason}
		})
	}))
}

// haltingCommand makes a command that acts on the submitter or the profile that a flag names.
func (a *app) haltingCommand(use, short string, do func(context.Context, *client.Client, signals.HaltScope, string) error) *cobra.Command {
	var submitter, profile string
	cmd := command(use, short, 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		if (submitter == "") == (profile == "") {
			return errors.New("give one of --submitter and --profile: `countersign halts` lists what is halted")
		} else if profile != "" {
			return do(ctx, c, signals.HaltProfile, profile)
		}
		return do(ctx, c, signals.HaltSubmitter, submitter)
	}))
	cmd.Flags().StringVar(&submitter, "submitter", "", "an agent, by its token's name")
	cmd.Flags().StringVar(&profile, "profile", "", "a profile")
	return cmd
}

func (a *app) haltCommand() *cobra.Command {
	var reason string
	cmd := a.haltingCommand("halt --submitter NAME | --profile P --reason TEXT", "Stop an agent's blocks, or hold a profile's, until resume",
		func(ctx context.Context, c *client.Client, scope signals.HaltScope, name string) error {
			if err := c.Halt(ctx, scope, name, reason); err != nil {
				return err
			}
			return a.print(map[string]any{"scope": scope, "name": name, "halted": true}, "Halted the %s %s. To lift that: countersign resume --%[1]s %[2]s", scope, name)
		})
	cmd.Flags().StringVar(&reason, "reason", "", "why, which agents are told")
	_ = cmd.MarkFlagRequired("reason") // it exists
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	return a.haltingCommand("resume --submitter NAME | --profile P", "Lift a halt", func(ctx context.Context, c *client.Client, scope signals.HaltScope, name string) error {
		if err := c.Resume(ctx, scope, name); err != nil {
			return err
		}
		return a.print(map[string]any{"scope": scope, "name": name, "resumed": true}, "Resumed the %s %s. Blocks that were held now go on, and any that were skipped must be submitted again.", scope, name)
	})
}
