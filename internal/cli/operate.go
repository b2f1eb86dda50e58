package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/backup"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/internal/tokens"
	"github.com/countersign/countersign/signals"
)

func (a *app) hostsCommand() *cobra.Command {
	return command("hosts", "List the worker hosts", 0, 0, a.as(tokens.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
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

// withKeys runs a command on the server's key folder, in which it makes the first key if need be.
func (a *app) withKeys(do func(folder string) error) func(context.Context, []string) error {
	return func(context.Context, []string) error {
		if a.dir.Use() == datadir.Worker || os.Getenv("COUNTERSIGN_ADDRESS") != "" && a.dir.Check() != nil {
			return errors.New("keys are kept in the server's data directory: run this on the server's host")
		} else if err := a.dir.Create(); err != nil {
			return err
		}
		folder := a.dir.Path(stamp.Folder)
		if !stamp.HasSigner(folder) {
			note("%s had no signing key, so one is made.", a.dir)
		}
		if _, err := stamp.LoadSigner(folder); err != nil {
			return err
		}
		return do(folder)
	}
}

func (a *app) keyCommand() *cobra.Command {
	return parent("key", "Manage the signing key, in the data directory",
		command("public", "Print every public key, for workers and auditors", 0, 0, a.withKeys(func(folder string) error {
			data, err := os.ReadFile(filepath.Join(folder, stamp.PublicFile))
			if err != nil {
				return err
			} else if a.json {
				return printJSON(map[string]string{"pem": string(data)})
			}
			_, err = os.Stdout.Write(data)
			return err
		})),
		command("rotate", "Make a new signing key, which the server uses from its next start", 0, 0, a.withKeys(func(folder string) error {
			signer, err := stamp.Rotate(folder)
			if err != nil {
				return err
			}
			id := stamp.KeyID(signer.Public())
			return a.print(map[string]string{"key_id": id}, "The new key is %s. Give any workers and auditors what `countersign key public` prints now, and then restart the server.", id)
		})))
}

func (a *app) backupCommand() *cobra.Command {
	return command("backup FILE", "Save the data directory, even while it is in use, as a .tar.gz", 1, 1, func(ctx context.Context, args []string) error {
		if err := backup.Write(ctx, a.dir, args[0]); err != nil {
			return err
		}
		return a.print(map[string]string{"file": args[0]}, "Saved %s in %s. Keep it as private as the directory.", a.dir, args[0])
	})
}

func (a *app) restoreCommand() *cobra.Command {
	return command("restore FILE", "Fill an empty data directory from a backup", 1, 1, func(_ context.Context, args []string) error {
		if err := backup.Restore(args[0], a.dir); err != nil {
			return err
		}
		return a.print(map[string]string{"data": string(a.dir)}, "Restored %s. Never run the original again, and revoke once more any token revoked since the backup.", a.dir)
	})
}
