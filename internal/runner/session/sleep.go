package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/signals"
)

// A sandbox is a cache of its session. A session that is asleep has none, and gets a new one for its next block or upload.

const sandboxGone = "its sandbox is gone, with all files that were not in a work_dir"

// canRecover reports whether a session's workspace outlasts its sandbox.
func canRecover(s ledger.Session) bool {
	return s.Checkpointed || s.Made != nil && s.Made.WorkDir != ""
}

// isLocal reports whether a session's sandbox is a folder on the host. That stays where it is while the session sleeps.
func isLocal(s ledger.Session) bool { return s.Made != nil && s.Made.Backend == config.BackendLocal }

func isAwake(s ledger.Session) bool {
	return s.Status == signals.SessionOpen && s.Made != nil && !s.Asleep
}

// canSleep reports whether a session could give up its sandbox now, and lose no file.
func canSleep(s ledger.Session) bool {
	return isAwake(s) && len(s.Unsaved) == 0 && (s.Checkpointed || isLocal(s))
}

// MaySleep reports whether all a session's files, those in its home folder too, are or will be on the host's disk.
func (op Op) MaySleep(s ledger.Session) bool {
	if p := op.Config.Profiles[s.Profile]; s.Made == nil && p != nil {
		return p.KeepsCheckpoints() || p.Backend == config.BackendLocal
	}
	return s.Checkpointed || isLocal(s)
}

func addNotice(s *ledger.Session, notice string) {
	// One that is there already moves to the end, since the last says how things stand.
	dropNotice(s, notice)
	s.Notice = display.Cut(strings.TrimPrefix(s.Notice+"; "+notice, "; "), 2000)
}

func dropNotice(s *ledger.Session, notice string) {
	others := strings.Replace("; "+s.Notice+"; ", "; "+notice+"; ", "; ", 1)
	s.Notice = strings.TrimSuffix(strings.TrimPrefix(others, "; "), "; ")
}

func markAsleep(s *ledger.Session) {
	if s.Asleep = true; s.LeftTemporary {
		addNotice(s, "the session has a new sandbox, so what earlier blocks left in /tmp is gone: only the workspace and the home folder are kept")
		s.LeftTemporary = false
	}
	if s.Made.Notebook {
		addNotice(s, "the notebook has a new kernel, so the variables of earlier blocks are gone")
	}
}

// lose deals with the loss of the sandbox that a session had when s was read. running names the block that was running in it,
// if one was, and resultGiven says whether that one's submitter may have had its result.
func (op Op) lose(s ledger.Session, resultGiven bool, running ...signals.Writer) error {
	changed := false
	err := op.updateSession(s, func(now *ledger.Session) {
		if now.Status != signals.SessionOpen || now.Made == nil || now.Generation != s.Generation || now.Wakes != s.Wakes {
			return
		}
		// A block that only waited behind the running one was never promised that one's changes, and keeps its approval.
		changed = resultGiven || len(now.Unsaved) > 0
		for _, by := range running {
			addUnsaved(now, by)
		}
		if !canRecover(*now) && !isLocal(*now) {
			now.Status, now.Reason, changed = signals.SessionLost, sandboxGone, true
			return
		}
		if !now.Asleep && !now.Checkpointed && canRecover(*now) {
			addNotice(now, "the session has a new sandbox: its workspace is as it was, and the packages that earlier blocks installed are gone")
		}
		markAsleep(now)
		if len(now.Unsaved) > 0 {
			rollBack(now, changed)
		}
	})
	if changed {
		op.tellChanged(s.Name)
	}
	op.refreshViews(s.Name)
	return err
}

// rollBack returns a session to its last checkpoint. With endWaiting, a new generation ends the blocks that were waiting,
// which may rely on what is gone.
func rollBack(s *ledger.Session, endWaiting bool) {
	var names []string
	for _, by := range s.Unsaved {
		names = append(names, display.WriterName(by))
	}
	writers := strings.Join(names, ", ")
	s.RolledBack = "the session's sandbox was lost, and with it any changes to its files by " + writers
	if s.Made.WorkDir != "" || isLocal(*s) {
		s.RolledBack = "the session's sandbox was lost during or just after " + writers + ", whose changes are kept only in the workspace and may be incomplete"
	}
	addNotice(s, s.RolledBack)
	if s.Unsaved = nil; endWaiting {
		s.FirstGeneration, s.Generation = s.Lineage(), strings.ToLower(rand.Text()[:16])
	}
}

// sandboxOf returns the sandbox of a session that Check passed, making it if the session has none, or has one of another image or other settings.
func (t Turn) sandboxOf(ctx context.Context, s ledger.Session, profile signals.Sandbox) (backends.Sandbox, error) {
	entry := sessionSandbox(s)
	if isAwake(s) && s.Made.Settings == profile.Settings && t.sameImage(s.Made.ImageID, profile.ImageID) {
		if box := t.Connection(entry); box != nil {
			return box, nil
		}
		return t.Reach(ctx, entry)
	} else if isAwake(s) {
		if err := t.sleep(ctx, s); err != nil {
			return nil, err
		}
	}
	box, err := t.wake(ctx, s, profile)
	if err != nil {
		return nil, err
	}
	_, kept := box.(sandbox.Checkpointer)
	return box, t.updateSession(s, func(s *ledger.Session) {
		s.Made, s.Asleep, s.Wakes = &profile, false, s.Wakes+1
		s.Checkpointed = s.Checkpointed || kept && t.Config.Profiles[s.Profile].KeepsCheckpoints()
	})
}

func (t Turn) wake(ctx context.Context, s ledger.Session, profile signals.Sandbox) (backends.Sandbox, error) {
	entry := sessionSandbox(s)
	if isLocal(s) {
		box, err := t.Reach(ctx, entry)
		if err == nil {
			t.Scheduler.Occupy(entry.ID, OwnerOf(entry))
		}
		if !errors.Is(err, backends.ErrLost) {
			return box, err
		} else if !canRecover(s) {
			return nil, fmt.Errorf("%w: its folder on the host has been removed", errFilesUnusable)
		}
	}
	return t.fresh(ctx, entry, profile.ImageID)
}

// sleep takes a session's sandbox away. If that has changes that still cannot be saved, it stays, and the error is errUnsaved.
func (t Turn) sleep(ctx context.Context, s ledger.Session) error {
	if _, err := t.saved(ctx, s.Name); err != nil {
		return err
	}
	if s.Checkpointed {
		if err := t.saveLast(ctx, s); err != nil && !errors.Is(err, backends.ErrLost) {
			return fmt.Errorf("store its damaged files again: %w", err)
		}
	}
	if err := t.updateSession(s, markAsleep); err != nil {
		return err
	}
	defer t.refreshViews(s.Name)
	entry := sessionSandbox(s)
	if isLocal(s) {
		t.disconnect(entry)
		t.Scheduler.Vacate(entry.ID)
		return nil
	}
	t.Store.Collect(storeKey(s))
	return t.remove(ctx, entry)
}

// rest saves a session's files if that failed before, and otherwise puts it to sleep if it can.
func (t Turn) rest(name string, sleepy bool) {
	s, err := t.Ledger.Session(name)
	if err == nil && isAwake(s) && len(s.Unsaved) > 0 {
		err = t.saveAgain(t.Life, s)
	} else if err == nil && sleepy && canSleep(s) && !t.Scheduler.State().Wanted[t.key] {
		err = t.sleep(t.Life, s)
	}
	if err != nil && t.Life.Err() == nil {
		t.Log.Warn("a session could not be put to sleep", zap.String("session", name), zap.Error(err))
	}
}

// makeRoom puts idle sessions to sleep while approved blocks or uploads wait for a free sandbox. Those that have been
// unused for longest go first, and notebooks last.
func (op Op) makeRoom() {
	sessions, _ := op.Ledger.AwakeSessions() // a failure is tried again
	rank := map[string]time.Time{}
	for _, s := range sessions {
		if rank[s.Name] = op.IdleSince(s); s.Made != nil && s.Made.Notebook {
			rank[s.Name] = rank[s.Name].AddDate(1, 0, 0)
		}
	}
	slices.SortFunc(sessions, func(a, b ledger.Session) int { return rank[a.Name].Compare(rank[b.Name]) })
	for _, s := range sessions {
		if state := op.Scheduler.State(); state.Short > 0 && canSleep(s) && !state.Wanted[sessionKey(s.Name)] {
			_ = op.do(op.Life, sessionKey(s.Name), func(t Turn) error { t.rest(s.Name, true); return nil })
		}
	}
}

// restRegularly puts sessions to sleep, when they have been idle or their slots are needed, and saves what could not be saved before.
func (h *Host) restRegularly() {
	settings := h.Begin().Config
	for ticks := time.Tick(min(settings.SandboxIdle.Duration/2, settings.Lease.Duration/3, time.Minute)); ; {
		state := h.Scheduler.State()
		if state.Short > 0 {
			h.Begin().makeRoom()
		}
		select {
		case <-h.Life.Done():
			return
		case <-state.Changed:
			time.Sleep(10 * time.Millisecond) // changes come in bursts
		case <-ticks:
			op := h.Begin()
			sessions, _ := op.Ledger.AwakeSessions() // a failure is tried again
			for _, s := range sessions {
				if sleepy := time.Since(op.IdleSince(s)) >= op.Config.SandboxIdle.Duration; sleepy || len(s.Unsaved) > 0 {
					_ = op.doIfIdle(sessionKey(s.Name), func(t Turn) error { t.rest(s.Name, sleepy); return nil })
				}
			}
		}
	}
}
