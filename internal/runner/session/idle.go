package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// Touch notes that a session is in use.
func (h *Host) Touch(name string) { h.usedAt(name, time.Now()) }

func (h *Host) usedAt(name string, at time.Time) {
	h.with(sessionKey(name), func(o *owner) { o.used = later(o.used, at) })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// lastUsed returns when a session was last used.
func (h *Host) lastUsed(s ledger.Session) (used time.Time) {
	h.with(sessionKey(s.Name), func(o *owner) {
		used = later(o.used, s.UsedAt)
		if len(o.requests) > 0 {
			used = time.Now()
		}
	})
	return used
}

// IdleSince is lastUsed, except that the time for which the host was down does not count as idle.
func (h *Host) IdleSince(s ledger.Session) time.Time { return later(h.lastUsed(s), h.started) }

// recordUses writes to the ledger when each session was last used.
func (h *Host) recordUses() error {
	uses := map[string]time.Time{}
	h.withEach(func(key string, o *owner) {
		if !o.used.IsZero() {
			uses[key] = o.used
		}
	})
	for key, used := range uses {
		err := h.Ledger.ChangeSession(strings.TrimPrefix(key, sessionKey("")), func(s *ledger.Session) bool {
			s.UsedAt = later(s.UsedAt, used)
			return s.Name != ""
		})
		if err != nil {
			return err
		}
		h.with(key, func(o *owner) {
			if o.used.Equal(used) {
				o.used = time.Time{}
			}
		})
	}
	return nil
}

// IdleLimit is how long a session may go unused. Zero is for ever.
func (op Op) IdleLimit(s ledger.Session) time.Duration {
	const withoutSleep = 30 * time.Minute // such a session holds a sandbox
	if op.MaySleep(s) {
		return op.Config.SessionIdle.Duration
	}
	return cmp.Or(op.Config.SessionIdle.Duration, withoutSleep)
}

// IdleSessions lists the sessions that have been unused for that long and have no unfinished block, the largest first.
func (op Op) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	sessions, err := op.Ledger.OpenSessions()
	if err != nil {
		return nil, err
	}
	found := []signals.IdleSession{}
	for _, s := range sessions {
		used := op.lastUsed(s)
		if time.Since(used) < idle {
			continue
		}
		if unfinished, err := op.Unfinished(ctx, s.Name); err != nil {
			return nil, err
		} else if unfinished == 0 || idle < 0 { // which asks for all
			found = append(found, signals.IdleSession{Name: s.Name, Owner: s.Owner, UsedAt: used.UTC(), Size: op.size(s)})
		}
	}
	slices.SortFunc(found, func(a, b signals.IdleSession) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Name, b.Name))
	})
	return found, nil
}

// size is what a session takes in the data directory.
func (op Op) size(s ledger.Session) int64 {
	size := op.Store.Size(storeKey(s))
	entries, _ := op.localWorkspace(s).Entries() // it is only shown
	for _, e := range entries {
		size += e.Size
	}
	return size
}

// largestIdle names the idle sessions that take most of the store, for an alert that it is full.
func (op Op) largestIdle(except string) string {
	ctx, cancel := context.WithTimeout(op.Life, 2*time.Second)
	defer cancel()
	idle, _ := op.IdleSessions(ctx, 0) // the alert matters more
	idle = slices.DeleteFunc(idle, func(s signals.IdleSession) bool { return s.Name == except || s.Size == 0 })
	var named []string
	for _, s := range idle[:min(len(idle), 5)] {
		named = append(named, fmt.Sprintf("%s (%s, unused for %s)", s.Name, display.Bytes(s.Size), display.Age(time.Since(s.UsedAt))))
	}
	if named == nil {
		return ""
	}
	return "; the largest idle sessions are " + strings.Join(named, ", ") + ", and `countersign session prune --idle 30d --purge` deletes those unused for that long"
}
