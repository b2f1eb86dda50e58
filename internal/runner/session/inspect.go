package session

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// These look at a data directory from outside its host's process, which may or may not be running.

// InspectLedger returns nil if the directory has no ledger that a host would use.
func InspectLedger(dir datadir.Dir) (*ledger.Ledger, error) {
	if info, _ := os.Stat(dir.Path(ledger.File)); info == nil || info.Size() == 0 || dir.Use() == datadir.Cluster {
		return nil, nil
	}
	return ledger.Inspect(dir.Path(ledger.File))
}

// NeededSandboxes returns the sandboxes that hold something which is nowhere else, each with what that is.
func NeededSandboxes(l *ledger.Ledger) (map[ledger.Sandbox]string, error) {
	sessions, err := l.OpenSessions()
	claims, claimsErr := l.Unsettled()
	needed := map[ledger.Sandbox]string{}
	for _, s := range sessions {
		if isAwake(s) && (!canRecover(s) || len(s.Unsaved) > 0) {
			needed[sessionSandbox(s)] = "the session " + s.Name + " has files that are only in its sandbox"
		}
	}
	for _, c := range claims {
		if c.Sandbox.ID != "" {
			needed[c.Sandbox] = "the block " + c.Block + " is running"
		}
	}
	return needed, cmp.Or(err, claimsErr)
}

// InspectOrphans lists the orphans in a data directory.
func InspectOrphans(dir datadir.Dir) ([]Orphan, error) {
	hostLedger, err := InspectLedger(dir)
	if err != nil {
		return nil, err
	} else if hostLedger == nil {
		return findOrphans(dir, func(string) (ledger.Session, error) { return ledger.Session{}, ledger.ErrNotFound })
	}
	defer hostLedger.Close()
	return findOrphans(dir, hostLedger.Session)
}

// CheckStore reads every stored file in a data directory, and returns the damage to each session and block.
func CheckStore(dir datadir.Dir) (damage []error) {
	// The keys that the ledger needs. It is read again after a finding, since the session may have ended meanwhile.
	needed := func() (keys []string) {
		if hostLedger, _ := InspectLedger(dir); hostLedger != nil { // a damaged ledger is reported by itself
			defer hostLedger.Close()
			sessions, _ := hostLedger.OpenSessions()
			for _, s := range sessions {
				if s.Checkpointed && s.Status == signals.SessionOpen {
					keys = append(keys, storeKey(s))
				}
			}
		}
		return keys
	}
	store, err := workspace.Open(dir, 0)
	if err != nil {
		return []error{err}
	}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(append(store.Keys(), needed()...)))) {
		found := store.Check(key).Err()
		if found == nil {
			continue
		}
		_, gone := os.Stat(dir.Path(workspace.Folder, key))
		if workspace.IsOfBlock(key) && gone == nil {
			damage = append(damage, fmt.Errorf("in %s, %w", dir.Path(workspace.Folder, key), found))
		} else if !workspace.IsOfBlock(key) && (gone == nil || slices.Contains(needed(), key)) {
			damage = append(damage, fmt.Errorf("in the session %s, %w: copy %s back from a backup, or upload the files again", sessionOfKey(key), found, dir.Path(workspace.Folder, key)))
		}
	}
	return damage
}
