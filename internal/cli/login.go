package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
)

// savedLogin is what `countersign login` leaves for the other commands.
type savedLogin struct {
	Format int `json:"format"`
	// Address is empty for the data directory's server.
	Address   string    `json:"address"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

func loginPath() string {
	dir, _ := os.UserConfigDir() // without one, there is no file to read, and writing it fails
	return filepath.Join(cmp.Or(dir, os.DevNull), "countersign", "login.json")
}

// withLogin gives a person's command their sign-in, unless the environment names a token or another server.
func withLogin(t client.Target) client.Target {
	var saved savedLogin
	data, _ := os.ReadFile(loginPath())
	if t.Token != "" || t.Role == auth.Orchestrator || json.Unmarshal(data, &saved) != nil {
		return t
	} else if strings.TrimRight(t.Address, "/") == saved.Address || t.Address == "" && t.Dir.Check() != nil {
		if t.Address, t.Token = saved.Address, saved.Token; time.Now().After(saved.ExpiresAt) {
			note("Your sign-in has ended: run `countersign login`, or `countersign logout` to do without it.")
		}
	}
	return t
}

func (a *app) loginCommand() *cobra.Command {
	return command("login [ADDRESS]", "Sign this terminal in through the server's identity provider", 0, 1, func(ctx context.Context, args []string) error {
		target := a.target(auth.Overseer)
		target.Address, target.Token = strings.TrimRight(cmp.Or(append(args, target.Address)...), "/"), "none"
		server, err := client.Find(target)
		if err != nil {
			return err
		}
		note("Sign in at %s/console/account, press \"Show a code\", and paste the code here.", server.URL)
		typed := make(chan string, 1)
		go func() {
			line, _ := bufio.NewReader(io.LimitReader(os.Stdin, 1<<10)).ReadString('\n') // the server refuses a code that is cut short
			typed <- strings.Join(strings.Fields(line), "")
		}()
		select {
		case server.Token = <-typed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		c := client.New(server)
		defer c.Close()
		saved, err := client.Fetch[savedLogin](ctx, c, http.MethodPost, auth.TerminalPath, nil)
		if err != nil {
			return err
		}
		saved.Format, saved.Address, server.Token = 1, target.Address, saved.Token
		me, err := c.Me(ctx)
		data, _ := json.Marshal(saved) // it has just been decoded
		if err := cmp.Or(err, os.MkdirAll(filepath.Dir(loginPath()), 0o700), datadir.WriteFile(loginPath(), data)); err != nil {
			return fmt.Errorf("save the sign-in: %w", err)
		}
		return a.print(me, "Signed in as %s (%s), until %s.", me.Name, auth.JoinRoles(me.Roles, ", "), display.Time(saved.ExpiresAt))
	})
}

func (a *app) logoutCommand() *cobra.Command {
	return command("logout", "Forget this terminal's sign-in", 0, 0, func(context.Context, []string) error {
		if err := os.Remove(loginPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return a.print(map[string]bool{"signed_in": false}, "This terminal is signed out.")
	})
}
