package runner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// Touch notes that a session is in use.
func (r *Runner) Touch(name string) { r.usedAt(name, time.Now()) }

func (r *Runner) usedAt(name string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at.After(r.used[name]) && at.After(r.started) {
		r.used[name] = at
	}
}

// usedHere returns when this process last saw a session used, or the zero time.
func (r *Runner) usedHere(name string) time.Time {
	unlock, free := r.locks.try(sessionKey(name))
	if !free {
		return time.Now()
	}
	unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used[name]
}

// LastUsed returns when a session was last used. The time for which the host was down does not count as idle.
func (r *Runner) LastUsed(name string) time.Time { return cmp.Or(r.usedHere(name), r.started) }

// recordUses writes to the ledger when each session was last used.
func (r *Runner) recordUses() error {
	r.mu.Lock()
	used := maps.Clone(r.used)
	r.mu.Unlock()
	for name, at := range used {
		if s, err := r.Ledger.Session(name); err == nil && at.After(s.UsedAt) {
			if err := r.updateSession(s, func(s *ledger.Session) { s.UsedAt = at }); err != nil {
				return err
			}
		}
	}
	return nil
}

// IdleLimit is how long a session may go unused. Zero is for ever.
func (r *Runner) IdleLimit(s ledger.Session) time.Duration {
	const withoutSleep = 30 * time.Minute // such a session holds a sandbox
	if r.MaySleep(s) {
		return r.Config.SessionIdle.Duration
	}
	return cmp.Or(r.Config.SessionIdle.Duration, withoutSleep)
}

// IdleSessions lists the sessions that have been unused for that long and have no unfinished block, the largest first.
func (r *Runner) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	sessions, err := r.Ledger.OpenSessions()
	if err != nil {
		return nil, err
	}
	found := []signals.IdleSession{}
	for _, s := range sessions {
		used := cmp.Or(r.usedHere(s.Name), s.UsedAt, r.started)
		if time.Since(used) < idle {
			continue
		}
		if unfinished, err := r.Unfinished(ctx, s.Name); err != nil {
			return nil, err
		} else if unfinished == 0 {
			found = append(found, signals.IdleSession{Name: s.Name, Owner: s.Owner, UsedAt: used.UTC(), Size: r.Store.Size(storeKey(s))})
		}
	}
	slices.SortFunc(found, func(a, b signals.IdleSession) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Name, b.Name))
	})
	return found, nil
}

// largestIdle names the idle sessions that take most of the store, for an alert that it is full.
func (r *Runner) largestIdle(except string) string {
	ctx, cancel := context.WithTimeout(r.life, 2*time.Second)
	defer cancel()
	idle, _ := r.IdleSessions(ctx, 0) // the alert matters more
	idle = slices.DeleteFunc(idle, func(s signals.IdleSession) bool { return s.Name == except || s.Size == 0 })
	var named []string
	for _, s := range idle[:min(len(idle), 5)] {
		named = append(named, fmt.Sprintf("%s (%s, unused for %s)", s.Name, display.Bytes(s.Size), display.Age(time.Since(s.UsedAt))))
	}
	if named == nil {
		return ""
	}
	return "; the largest idle sessions are " + strings.Join(named, ", ") + ", and `countersign session prune --idle 30d` closes those unused for that long"
}
