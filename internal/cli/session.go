package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	var all bool
	var limit int
	list := command("list", "List open sessions", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		sessions, err := c.Sessions(ctx, all, limit+1)
		if err != nil {
			return err
		}
		return printRows(a, limited(sessions, limit), "No sessions.", "NAME STATUS AGE OWNER PROFILE", func(s signals.Session) []string {
			return []string{s.Name, string(s.Status), age(s.OpenedAt), s.Owner, s.Profile}
		})
	}))
	list.Flags().BoolVar(&all, "all", false, "include closed sessions")
	addLimitFlag(list, &limit, "sessions")

	ending := func(verb, short, done string, end, endAndPurge func(*client.Client, context.Context, string) (signals.Session, error)) *cobra.Command {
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

	return parent("session", "Keep files and packages from block to block", a.openSessionCommand(), list, move, a.pruneCommand(), a.logCommand(), a.recoverCommand(),
		command("show NAME", "Show a session", 1, 1, a.as(auth.Operator, a.showSession)),
		ending("restart", "Clear a session", "Restarted", (*client.Client).RestartSession, (*client.Client).RestartAndPurge),
		ending("close", "Close a session", "Closed", (*client.Client).CloseSession, (*client.Client).CloseAndPurge))
}

func (a *app) openSessionCommand() *cobra.Command {
	var request signals.SessionRequest
	var paths []string
	cmd := command("open NAME", "Open a session, or reopen one that has closed. With --for, hand it to an agent", 1, 1, func(ctx context.Context, args []string) error {
		role := auth.Operator
		if request.For == "" && (len(paths) > 0 || request.AllowDownloads) {
			return errors.New("--put and --allow-downloads go with --for AGENT: to fill a session of your own, use `countersign files put`")
		} else if request.For == "" {
			role = auth.Orchestrator
		}
		uploads := make([]upload, len(paths))
		for i, path := range paths {
			var err error
			if uploads[i], err = findUpload(path, ""); err != nil {
				return err
			}
		}
		return a.as(role, func(ctx context.Context, c *client.Client, _ []string) error {
			s, err := c.Open(ctx, args[0], request)
			if err != nil {
				return err
			} else if s.Status == signals.SessionLost {
				note("The session is lost (%s): close it, and open it again.", s.Reason)
			}
			for _, u := range uploads {
				if _, err := u.send(ctx, c, s.Name); err != nil {
					return fmt.Errorf("the session %s is open, but %s was not put in it: %w", s.Name, u.path, err)
				}
				note("Put %s in it, as %s.", u.path, u.name)
			}
			if request.For != "" {
				return a.print(s, "Opened the session %s for %s (profile %s).", s.Name, s.Owner, s.Profile)
			}
			return a.print(s, "Opened the session %s (profile %s).", s.Name, s.Profile)
		})(ctx, args)
	})
	cmd.Flags().StringVar(&request.Profile, "profile", "", `sandbox profile (default "default")`)
	cmd.Flags().StringVar(&request.For, "for", "", "the agent that is to own it, by its token's name")
	cmd.Flags().StringArrayVar(&paths, "put", nil, "a file or folder to upload into it; may be repeated")
	cmd.Flags().BoolVar(&request.AllowDownloads, "allow-downloads", false, "let the agent read this session's files without an approval")
	return cmd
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
	fmt.Print(display.Table(display.Lines("Session", s.Name, "Status", string(s.Status), "Reason", s.Reason, "Owner", s.Owner,
		"Profile", s.Profile, "Host", s.Host, "Opened", display.Time(s.OpenedAt), "Restarts", strconv.Itoa(s.Restarts))))
	return nil
}
