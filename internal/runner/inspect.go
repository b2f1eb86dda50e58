package runner

import (
	"fmt"
	"os"
	"slices"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// These look at a data directory from outside its host's process, which may or may not be running.

// inspectLedger returns nil if the directory has no ledger that a host would use.
func inspectLedger(dir datadir.Dir) (*ledger.Ledger, error) {
	if info, _ := os.Stat(dir.Path(ledger.File)); info == nil || info.Size() == 0 || dir.Use() == datadir.Cluster {
		return nil, nil
	}
	return ledger.Inspect(dir.Path(ledger.File))
}

// InspectOrphans lists the orphans in a data directory.
func InspectOrphans(dir datadir.Dir) ([]Orphan, error) {
	hostLedger, err := inspectLedger(dir)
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
		if hostLedger, _ := inspectLedger(dir); hostLedger != nil { // a damaged ledger is reported by itself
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
