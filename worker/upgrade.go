package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/sandbox"
)

// CheckUpgrade refuses the first start of a new release if that would lose something. This release cannot reach the sandboxes of
// an earlier one, and replaces them from their checkpoints. So none may hold a running block, or files that no checkpoint has.
// It changes nothing, so that the earlier release can be started again. It needs no Cluster in its options.
func CheckUpgrade(ctx context.Context, o Options) error {
	hostLedger, err := session.InspectLedger(o.Dir)
	if hostLedger == nil {
		return err
	}
	defer hostLedger.Close()
	if older, err := hostLedger.IsOlder(); !older {
		return err
	}
	needed, err := session.NeededSandboxes(hostLedger)
	if err != nil || len(needed) == 0 {
		return err
	}
	all, err := NewBackends(o.backendOptions(hostLedger))
	if err != nil {
		return err
	}
	var obstacles []string
	for entry, why := range needed {
		if all[entry.Profile] == nil || o.Config.Profiles[entry.Profile].Backend == config.BackendLocal { // a local one is only a folder
			continue
		}
		switch box, err := all[entry.Profile].Attach(ctx, backends.Spec{ID: entry.ID, Session: entry.Session}); {
		case err == nil:
			box.Close()
		case errors.Is(err, sandbox.ErrOtherRelease):
			obstacles = append(obstacles, why)
		case !errors.Is(err, backends.ErrLost):
			return fmt.Errorf("nothing was upgraded, because %s, and its sandbox cannot be looked at: %w", why, err)
		}
	}
	if obstacles == nil {
		return nil
	}
	slices.Sort(obstacles)
	return fmt.Errorf("nothing was upgraded, because this release cannot use the sandboxes of an earlier one, and %s. Start the earlier release again now, "+
		"before those sandboxes expire. Let its running blocks finish. Save each such session with `countersign files get`, and close it. Then start this release",
		strings.Join(obstacles, "; "))
}
