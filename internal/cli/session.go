package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func (a *app) sessionCommand() *cobra.Command {
	changed := func(done string, s signals.Session, err error) error {
		if err != nil {
			return err
		}
		return a.print(s, "%s the session %s (profile %s).", done, s.Name, s.Profile)
	}
	var profile string
	open := command("open NAME", "Open a session, or reopen one that has closed", 1, 1, a.as(auth.Orchestrator, func(ctx context.Context, c *client.Client, args []string) error {
		s, err := c.OpenSession(ctx, args[0], profile)
		if s.Status == signals.SessionLost {
			note("The session is lost (%s): close it, and open it again.", s.Reason)
		}
		return changed("Opened", s, err)
	}))
	open.Flags().StringVar(&profile, "profile", "", `sandbox profile (default "default")`)

	var all bool
	var limit int
	list := command("list", "List open sessions", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		if err := checkLimit(limit); err != nil {
			return err
		}
		sessions, err := c.Sessions(ctx, all, limit+1)
		if err != nil {
			return err
		}
		return printRows(a, limited(sessions, limit), "No sessions.", "NAME STATUS AGE OWNER PROFILE", func(s signals.Session) []string {
			return []string{s.Name, string(s.Status), age(s.OpenedAt), s.Owner, s.Profile}
		})
	}))
	list.Flags().BoolVar(&all, "all", false, "include closed sessions")
	list.Flags().IntVar(&limit, "limit", defaultLimit, "the most sessions to list")

	ending := func(verb, short, done string, end func(*client.Client, context.Context, string) (signals.Session, error), endAndPurge func(*client.Client, context.Context, string) (signals.Session, error)) *cobra.Command {
		var purge bool
		cmd := command(verb+" NAME", short+", once any running block has ended", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			if purge {
				end, done = endAndPurge, done+" and purged"
			}
			s, err := end(c, ctx, args[0])
			return changed(done, s, err)
		}))
		cmd.Flags().BoolVar(&purge, "purge", false, purgeUsage)
		return cmd
	}
	var target string
	move := command("move NAME --profile PROFILE", "Give a session another profile, with its files", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		s, err := c.MoveSession(ctx, args[0], target)
		return changed("Moved", s, err)
	}))
	move.Flags().StringVar(&target, "profile", "", "the profile to give it")

	return parent("session", "Keep files and packages from block to block", open, list, move, a.pruneCommand(), a.logCommand(), a.recoverCommand(),
		command("show NAME", "Show a session", 1, 1, a.as(auth.Operator, a.showSession)),
		ending("restart", "Clear a session", "Restarted", (*client.Client).RestartSession, (*client.Client).RestartAndPurge),
		ending("close", "Close a session", "Closed", (*client.Client).CloseSession, (*client.Client).CloseAndPurge))
}

const purgeUsage = "delete the files at once, with any that are kept from earlier restarts and closes"

func (a *app) pruneCommand() *cobra.Command {
	var idleText string
	var dryRun, purge bool
	cmd := command("prune --idle TIME", "Close the sessions that have been unused for that long", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		idle, err := config.ParseDuration(idleText)
		if err != nil {
			return fmt.Errorf("--idle: %w", err)
		}
		sessions, err := c.IdleSessions(ctx, idle)
		if err != nil {
			return err
		}
		closed, closeSession := sessions, c.CloseSession
		if purge {
			closeSession = c.CloseAndPurge
		}
		for i := 0; !dryRun && i < len(sessions) && err == nil; i++ {
			if _, err = closeSession(ctx, sessions[i].Name); err != nil {
				closed = sessions[:i]
			}
		}
		printErr := printRows(a, closed, "No session has been unused for that long.", "NAME OWNER UNUSED SIZE", func(s signals.IdleSession) []string {
			return []string{s.Name, s.Owner, age(s.UsedAt), display.Bytes(s.Size)}
		})
		if len(closed) > 0 && !dryRun && !a.json {
			note("Closed %s.", display.Count(len(closed), "session"))
		}
		return cmp.Or(err, printErr)
	}))
	cmd.Flags().StringVar(&idleText, "idle", "", "how long a session must have been unused, such as 30d")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list them")
	cmd.Flags().BoolVar(&purge, "purge", false, purgeUsage)
	return cmd
}

// limited cuts rows to limit, and says so if that leaves any out.
func limited[T any](rows []T, limit int) []T {
	if len(rows) > limit {
		note("There are more than %d: raise --limit.", limit)
	}
	return rows[:min(len(rows), limit)]
}

func (a *app) showSession(ctx context.Context, c *client.Client, args []string) error {
	s, err := c.Session(ctx, args[0])
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(s)
	}
	printFacts(os.Stdout, display.Lines("Session", s.Name, "Status", string(s.Status), "Reason", s.Reason, "Owner", s.Owner,
		"Profile", s.Profile, "Host", s.Host, "Opened", display.Time(s.OpenedAt), "Restarts", strconv.Itoa(s.Restarts)))
	return nil
}
