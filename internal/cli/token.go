package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
)

// maxOverlap bounds how long a rotated token goes on working.
const maxOverlap = 30 * 24 * time.Hour

// withTokens runs a command on the data directory's tokens, which a running server sees at once.
func (a *app) withTokens(do func(store *auth.Tokens, args []string) error) func(context.Context, []string) error {
	return func(_ context.Context, args []string) error {
		if os.Getenv("COUNTERSIGN_ADDRESS") != "" && a.dir.Check() != nil {
			return errors.New("tokens are managed in the server's data directory, and not through COUNTERSIGN_ADDRESS: run this on the server's host")
		} else if a.dir.Use() == datadir.Worker {
			return fmt.Errorf("%s is a worker's, and tokens are kept in the server's data directory: run this on the server's host", a.dir)
		} else if errors.Is(a.dir.Check(), fs.ErrNotExist) {
			note("%s was not a data directory, so one is made. Only a server started on it takes its tokens.", a.dir)
		}
		store := auth.OpenTokens(a.dir)
		if token := os.Getenv("COUNTERSIGN_TOKEN"); token != "" {
			caller, err := store.Authenticate(token)
			if err != nil {
				return fmt.Errorf("COUNTERSIGN_TOKEN: %w", err)
			} else if err := auth.Need(caller, "manage tokens", auth.Operator); err != nil {
				return err
			}
		}
		return do(store, args)
	}
}

func (a *app) printToken(name, token string, err error) error {
	if err != nil {
		return err
	}
	if isTerminal(os.Stdout) {
		note("The token of %s. It is not shown again.", name)
	}
	return a.print(map[string]string{"name": name, "token": token}, "%s", token)
}

// parseExpiry returns when a token with that lifetime expires, or the zero time if it has none.
func parseExpiry(lifetime string) (time.Time, error) {
	if lifetime == "" {
		return time.Time{}, nil
	}
	d, err := config.ParseDuration(lifetime)
	if err != nil {
		return time.Time{}, fmt.Errorf("--expires: %w", err)
	}
	return time.Now().Add(d).UTC(), nil
}

func (a *app) tokenCommand() *cobra.Command {
	var roleNames []string
	var lifetime string
	add := command("add NAME --role R", "Make a token, and print it once", 1, 1, a.withTokens(func(store *auth.Tokens, args []string) error {
		var roles []auth.Role
		for _, name := range roleNames {
			role, err := auth.ParseRole(name)
			if err != nil {
				return err
			}
			roles = append(roles, role)
		}
		expiry, err := parseExpiry(lifetime)
		if err != nil {
			return err
		}
		token, err := store.AddUntil(args[0], roles, expiry)
		return a.printToken(args[0], token, err)
	}))
	add.Flags().StringSliceVar(&roleNames, "role", nil, auth.JoinRoles(auth.Roles, ", ")+" (repeatable)")

	add.Flags().StringVar(&lifetime, "expires", "", "how long the token works, such as 8h or 30d (default: until it is revoked)")

	var overlapText string
	rotate := command("rotate NAME", "Replace a token, keeping its name and roles", 1, 1, a.withTokens(func(store *auth.Tokens, args []string) (err error) {
		var overlap time.Duration
		if !slices.Contains([]string{"", "0", "0s"}, overlapText) {
			if overlap, err = config.ParseDuration(overlapText); err != nil || overlap > maxOverlap {
				return errors.New("--overlap must be a duration of at most 30d, such as 1h")
			}
		}
		expiry, err := parseExpiry(lifetime)
		if err != nil {
			return err
		}
		token, err := store.Rotate(args[0], overlap, expiry)
		return a.printToken(args[0], token, err)
	}))
	rotate.Flags().StringVar(&lifetime, "expires", "", "how long the new token works (default: until the old one would have expired)")
	rotate.Flags().StringVar(&overlapText, "overlap", "", "how long the old token goes on working (default: not at all)")

	return parent("token", "Manage tokens, in the data directory", add, rotate,
		command("list", "List tokens' names and roles", 0, 0, a.withTokens(func(store *auth.Tokens, _ []string) error {
			list, err := store.List()
			if err != nil {
				return err
			}
			return printRows(a, list, "No tokens.", "NAME ROLES CREATED EXPIRES", func(t auth.Token) []string {
				expires := "never"
				if t.Expired() {
					expires = "expired"
				} else if !t.ExpiresAt.IsZero() {
					expires = display.Time(t.ExpiresAt)
				}
				return []string{t.Name, auth.JoinRoles(t.Roles, ","), display.Time(t.CreatedAt), expires}
			})
		})),
		command("revoke NAME", "End a token at once", 1, 1, a.withTokens(func(store *auth.Tokens, args []string) error {
			if err := store.Revoke(args[0]); err != nil {
				return err
			}
			return a.print(map[string]any{"name": args[0], "revoked": true}, "Revoked %s. Among blocks that have not started, any that it submitted will be skipped, and any that it approved will need a new approval.", args[0])
		})))
}
