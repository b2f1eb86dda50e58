package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/backends/local"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/workspace"
)

func (a *app) orphansCommand() *cobra.Command {
	cmd := command("orphans", "List the files that are kept of sessions which ended without being closed", 0, 0, func(context.Context, []string) error {
		orphans, err := a.orphans()
		if err != nil {
			return err
		}
		return printRows(a, orphans, "No files are without a session.", "ID SESSION AGE REASON", func(o session.Orphan) []string {
			return []string{o.ID, o.Session, age(o.ChangedAt), o.Reason}
		})
	})
	var force bool
	get := command("get ID|SESSION FOLDER", "Save an orphan's workspace in a folder", 2, 2, func(_ context.Context, args []string) error {
		o, err := a.findOrphan(args[0])
		if err != nil {
			return err
		}
		store, err := workspace.Open(a.dir, 0)
		if err != nil {
			return err
		}
		source, err := o.Workspace(store)
		if err != nil {
			return err
		}
		archive, err := workspace.Archive(source, ".")
		if err != nil {
			return err
		}
		to := &destination{dir: args[1], force: force}
		return a.saveAndPrint(to, fetchArchive(archive, to, "."))
	})
	get.Flags().BoolVar(&force, "force", false, "replace local files that differ")
	cmd.AddCommand(get, command("rm ID|SESSION...", "Delete orphans for good", 1, maxLimit, func(_ context.Context, names []string) error {
		for _, name := range names {
			o, err := a.findOrphan(name)
			if err == nil {
				err = local.RemoveFolder(o.Path)
			}
			if err == nil {
				err = a.print(o, "Deleted the files of %s.", o.ID)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
	return cmd
}

// orphans reads the data directory itself, so it works on a worker's host, and while a start is refused.
func (a *app) orphans() ([]session.Orphan, error) {
	if err := a.dir.CheckExists(); err != nil {
		return nil, err
	}
	return session.InspectOrphans(a.dir)
}

func (a *app) findOrphan(name string) (session.Orphan, error) {
	orphans, err := a.orphans()
	orphans = slices.DeleteFunc(orphans, func(o session.Orphan) bool { return o.ID != name && o.Session != name })
	switch {
	case err != nil:
		return session.Orphan{}, err
	case len(orphans) == 0:
		return session.Orphan{}, fmt.Errorf("there is no orphan %.100q: see `countersign orphans`", name)
	case len(orphans) > 1:
		return session.Orphan{}, fmt.Errorf("the session %s has left %d orphans: give one's ID, from `countersign orphans`", name, len(orphans))
	}
	return orphans[0], nil
}

func (a *app) rebindCommand() *cobra.Command {
	return command("rebind", "Let a data directory start without the ledger or Temporal namespace that it had", 0, 0, func(context.Context, []string) error {
		if err := a.dir.CheckExists(); err != nil {
			return err
		}
		unlock, err := a.dir.Lock()
		if errors.Is(err, datadir.ErrInUse) {
			return fmt.Errorf("%s is in use, so it has what it needs: to rebind it, stop its server or worker first", a.dir)
		} else if err != nil {
			return err
		}
		defer unlock()
		if err := a.dir.Unbind(); err != nil {
			return err
		}
		return a.print(map[string]string{"data": string(a.dir)}, "The next start takes %s as it finds it. The files of any sessions that it does not know are kept: see `countersign orphans`.", a.dir)
	})
}
