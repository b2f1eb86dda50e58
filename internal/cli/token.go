package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
)

// tokenStore is the tokens of a server elsewhere or, if there is no client, of the data directory. A running server sees those at once.
type tokenStore struct {
	server *client.Client
	local  *auth.Tokens
	by     string
}

func (a *app) withTokens(do func(context.Context, tokenStore, []string) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		target, store := a.target(auth.Operator), tokenStore{local: auth.OpenTokens(a.dir), by: auth.LocalUser()}
		if target.Address != "" && (target.Token != "" || a.dir.Check() != nil) {
			return a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
				return do(ctx, tokenStore{server: c}, args)
			})(ctx, args)
		} else if a.dir.Use() == datadir.Worker {
			return fmt.Errorf("%s is a worker's, and tokens are the server's: run this on its host, or set COUNTERSIGN_ADDRESS and an operator's COUNTERSIGN_TOKEN", a.dir)
		} else if errors.Is(a.dir.Check(), fs.ErrNotExist) {
			note("%s was not a data directory, so one is made. Only a server started on it takes its tokens.", a.dir)
		}
		if target.Token != "" {
			caller, err := store.local.Authenticate(target.Token)
			if store.by = caller.Name; err != nil {
				return fmt.Errorf("COUNTERSIGN_TOKEN: %w", err)
			} else if err := auth.Need(caller, "manage tokens", auth.Operator); err != nil {
				return err
			}
		}
		return do(ctx, store, args)
	}
}

func (s tokenStore) edit(ctx context.Context, edit auth.Edit) (string, error) {
	if s.server != nil {
		return s.server.EditToken(ctx, edit)
	}
	return s.local.Edit(s.by, edit, nil)
}

func (s tokenStore) list(ctx context.Context) ([]auth.Token, error) {
	if s.server == nil {
		return s.local.List()
	}
	list, err := client.Fetch[struct{ Tokens []auth.Token }](ctx, s.server, http.MethodGet, "/v1/tokens", nil)
	return list.Tokens, err
}

// editTokenCommand makes the command for one action. Unless that gives a token, it prints done with the name.
func (a *app) editTokenCommand(use, short, done string, flags ...string) *cobra.Command {
	var roles []string
	var lifetime, overlap, only string
	cmd := command(use, short, 1, 1, a.withTokens(func(ctx context.Context, store tokenStore, args []string) error {
		edit := auth.Edit{Action: strings.Fields(use)[0], Name: args[0], Only: only}
		for _, role := range roles {
			edit.Roles = append(edit.Roles, auth.Role(role))
		}
		if life, err := config.ParseDuration(lifetime); err == nil {
			edit.ExpiresAt = time.Now().Add(life).UTC()
		} else if lifetime != "" {
			return fmt.Errorf("--expires: %w", err)
		}
		if extra, err := config.ParseDuration(overlap); err == nil {
			edit.OverlapSeconds = extra.Seconds()
		} else if !slices.Contains([]string{"", "0", "0s"}, overlap) {
			return errors.New("--overlap must be a duration of at most 30d, such as 1h")
		}
		token, err := store.edit(ctx, edit)
		if err != nil {
			return err
		} else if token == "" {
			return a.print(map[string]any{"name": edit.Name, "revoked": edit.Action == auth.ActionRevoke}, done, edit.Name)
		} else if isTerminal(os.Stdout) {
			note("The token of %s. It is not shown again.", edit.Name)
		}
		return a.print(map[string]string{"name": edit.Name, "token": token}, "%s", token)
	}))
	if slices.Contains(flags, "role") {
		cmd.Flags().StringSliceVar(&roles, "role", nil, auth.JoinRoles(auth.Roles, ", ")+" (repeatable)")
	}
	if slices.Contains(flags, "expires") {
		cmd.Flags().StringVar(&lifetime, "expires", "", "how long the new token works, such as 8h or 30d (default: for good, or as long as the one that it replaces)")
	}
	if slices.Contains(flags, "only") {
		cmd.Flags().StringVar(&only, "only", "", `"token" or "person", if both have that name`)
	}
	if slices.Contains(flags, "overlap") {
		cmd.Flags().StringVar(&overlap, "overlap", "", "how long the old token goes on working (default: not at all)")
	}
	return cmd
}

func (a *app) tokenCommand() *cobra.Command {
	return parent("token", "Manage tokens, and the people who sign in",
		a.editTokenCommand("add NAME --role R", "Make a token, and print it once", "", "role", "expires"),
		a.editTokenCommand("rotate NAME", "Replace a token, keeping its name and roles", "", "expires", "overlap"),
		a.editTokenCommand("roles NAME --role R", "Give a token these roles, in place of those that it has", "Changed the roles of %s.", "role"),
		a.editTokenCommand("revoke NAME", "End a token at once, or sign a person out and keep them out",
			"Revoked %s. Among blocks that have not started, any that it submitted will be skipped, and any that it approved will need a new approval.", "only"),
		a.editTokenCommand("readmit NAME", "Let a person who was revoked sign in again", "%s may sign in again."),
		command("list", "List tokens and people, with their roles", 0, 0, a.withTokens(func(ctx context.Context, store tokenStore, _ []string) error {
			list, err := store.list(ctx)
			if err != nil {
				return err
			}
			return printRows(a, list, "No tokens.", "NAME ROLES CREATED EXPIRES GROUPS", func(t auth.Token) []string {
				expires := "never"
				switch {
				case t.Revoked:
					expires = "revoked"
				case t.Expired():
					expires = "expired"
				case !t.ExpiresAt.IsZero():
					expires = display.Time(t.ExpiresAt)
				}
				return []string{t.Name, auth.JoinRoles(t.Roles, ","), display.Time(t.CreatedAt), expires, display.Cut(strings.Join(t.Groups, ","), 100)}
			})
		})))
}
