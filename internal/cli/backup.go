package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/server/backup"
)

func (a *app) backupCommand() *cobra.Command {
	var withoutFiles bool
	cmd := command("backup FILE", "Save the data directory, even while it is in use, as a .tar.gz", 1, 1, func(ctx context.Context, args []string) error {
		if err := backup.Write(ctx, a.dir, args[0], !withoutFiles); err != nil {
			return err
		}
		err := a.print(map[string]string{"file": args[0]}, "Saved %s in %s. Keep it as private as the directory.", a.dir, args[0])
		if withoutFiles {
			return err
		} else if damage := errors.Join(session.CheckStore(a.dir)...); damage != nil {
			return fmt.Errorf("the backup was saved, but it has this damage too, so keep your earlier ones:\n%w", damage)
		}
		return err
	})
	cmd.Flags().BoolVar(&withoutFiles, "no-checkpoints", false, "leave out the sessions' files and the kept outputs")
	return cmd
}

func (a *app) restoreCommand() *cobra.Command {
	return command("restore FILE", "Fill an empty data directory from a backup", 1, 1, func(_ context.Context, args []string) error {
		if err := backup.Restore(args[0], a.dir); err != nil {
			return err
		}
		return a.print(map[string]string{"data": string(a.dir)}, "Restored %s. Never run the original again, and revoke again any token that was revoked after the backup.", a.dir)
	})
}
