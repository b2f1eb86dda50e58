package session

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends/local"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// LocalFolder is where, in the data directory, the local backend has its sandboxes.
const LocalFolder = "local"

// Orphan is the files of a session that ended without anyone asking for them to be deleted, or that the ledger does not know.
// Only an operator removes them.
type Orphan struct {
	// ID tells this opening of the session from others.
	ID      string `json:"id"`
	Session string `json:"session"`
	Reason  string `json:"reason"`
	// Path is the folder that holds the files: a key of the store or, with Local, a sandbox of the local backend.
	Path  string `json:"path"`
	Local bool   `json:"local"`
	// ChangedAt is when that folder last changed.
	ChangedAt time.Time `json:"changed_at"`
}

// Workspace returns the orphan's workspace.
func (o Orphan) Workspace(store *workspace.Store) (workspace.Source, error) {
	if o.Local {
		return workspace.HostFolder(local.Workspace(o.Path)), nil
	}
	return store.Source(sessionPrefix + o.ID)
}

// sessionOfKey returns the name of the session whose checkpoint is under a key of the store.
func sessionOfKey(key string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(key, sessionPrefix), "+")
	return name
}

// mayDelete reports whether a session's entry records that its files are no longer wanted.
func mayDelete(s ledger.Session) bool {
	return s.Status == signals.SessionClosed && payload.ClosedOnPurpose(s.Reason)
}

// findOrphans lists the orphans in a data directory. session looks a name up in its ledger.
func findOrphans(dir datadir.Dir, session func(name string) (ledger.Session, error)) (orphans []Orphan, err error) {
	for _, folder := range []string{workspace.Folder, LocalFolder} {
		entries, err := os.ReadDir(dir.Path(folder))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			id, ofSession := strings.CutPrefix(entry.Name(), sessionPrefix)
			if !ofSession || folder == workspace.Folder && workspace.HasExpiry(dir, entry.Name()) {
				continue
			}
			o := Orphan{ID: id, Session: sessionOfKey(entry.Name()), Reason: "this host has no record of it", Path: dir.Path(folder, entry.Name()), Local: folder == LocalFolder}
			s, err := session(o.Session)
			if err != nil && !errors.Is(err, ledger.ErrNotFound) {
				return nil, err
			} else if id == s.Name+"+"+s.Lineage() || id == s.Name+"+"+s.Generation {
				if s.Status != signals.SessionClosed || mayDelete(s) {
					continue
				}
				o.Reason = s.Reason
			}
			// A folder that has gone since it was listed was being deleted.
			if info, err := os.Stat(o.Path); err == nil {
				o.ChangedAt, orphans = info.ModTime().UTC(), append(orphans, o)
			}
		}
	}
	return orphans, nil
}

// pruneStore deletes the outputs whose time is up, and likewise the files of sessions that were closed on purpose. It reports all other
// files that no session uses.
func (op Op) pruneStore() error {
	longest := DisplaysKept
	for _, p := range op.Config.Profiles {
		longest = max(longest, p.KeepFiles.Duration)
	}
	failure := op.Store.Prune(longest)
	for _, key := range op.Store.Keys() {
		if workspace.IsOfBlock(key) {
			continue
		}
		s, err := op.Ledger.Session(sessionOfKey(key))
		if err != nil && !errors.Is(err, ledger.ErrNotFound) {
			return err
		} else if storeKey(s) == key && s.Status != signals.SessionClosed {
			continue
		}
		if until, kept := op.Store.Expiry(key); kept && time.Now().Before(until) {
			continue
		} else if kept {
			failure = cmp.Or(failure, op.Store.Delete(key))
		} else if c, err := op.Store.Load(key); storeKey(s) == key && (mayDelete(s) || err == nil && len(c.Entries) == 0) {
			failure = cmp.Or(failure, op.doIfIdle(sessionKey(s.Name), func(t Turn) error { return t.retire(s) }))
		}
		op.Store.Measure(key) // another process may have deleted it
	}
	return cmp.Or(failure, op.reportOrphans())
}

// reportOrphans alerts the operator to each orphan, once.
func (op Op) reportOrphans() error {
	const mostAlerts = 10
	const advice = "`countersign orphans`, on its host, lists such files, saves them and removes them"
	orphans, err := findOrphans(op.Dir, op.Ledger.Session)
	orphans = slices.DeleteFunc(orphans, func(o Orphan) bool { return op.reportedOrphans[o.ID] })
	perAlert := 1
	if len(orphans) > mostAlerts {
		perAlert = len(orphans)
	}
	for batch := range slices.Chunk(orphans, perAlert) {
		o := batch[0]
		alert := signals.Alert{ID: "orphan." + strings.ReplaceAll(o.ID, "+", "."), Session: o.Session,
			Message: fmt.Sprintf("the session %s has ended (%s), and its files are kept, since nobody asked for them to be deleted: %s", o.Session, o.Reason, advice)}
		if len(batch) > 1 {
			alert = signals.Alert{ID: fmt.Sprintf("orphans.%.8x", sha256.Sum256(fmt.Append(nil, len(batch), o.ID, batch[len(batch)-1].ID))),
				Message: fmt.Sprintf("%d sessions have ended, and their files are kept, since nobody asked for them to be deleted: %s", len(batch), advice)}
		}
		if op.alertStorage(alert) {
			for _, o := range batch {
				op.reportedOrphans[o.ID] = true
			}
		}
	}
	return err
}
