package runner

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
	"github.com/countersign/countersign/internal/workspace"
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
func (r *Runner) MaySleep(s ledger.Session) bool {
	if p := r.Config.Profiles[s.Profile]; s.Made == nil && p != nil {
		return p.KeepsCheckpoints() || p.Backend == config.BackendLocal
	}
	return s.Checkpointed || isLocal(s)
}

func addNotice(s *ledger.Session, notice string) {
	if !strings.Contains(s.Notice, notice) {
		s.Notice = display.Cut(strings.TrimPrefix(s.Notice+"; "+notice, "; "), 2000)
	}
}

func markAsleep(s *ledger.Session) {
	s.Asleep = true
	if s.Made.Notebook {
		addNotice(s, "the notebook has a new kernel, so the variables of earlier blocks are gone")
	}
}

// lose deals with the loss of the sandbox that a session had when s was read. running names the block that was running in it,
// if one was, and resultGiven says whether that one's submitter may have had its result.
func (r *Runner) lose(s ledger.Session, resultGiven bool, running ...signals.Writer) error {
	changed := false
	err := r.updateSession(s, func(now *ledger.Session) {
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
		go r.Cluster.SessionChanged(r.life, s.Name)
	}
	r.refreshViews(s.Name)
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

// sandboxOf returns the sandbox of a session that CheckSession passed, making it if the session has none, or has one of another image.
// The caller holds the session's lock.
func (r *Runner) sandboxOf(ctx context.Context, s ledger.Session, profile signals.Sandbox) (backends.Sandbox, error) {
	entry := sessionSandbox(s)
	if isAwake(s) && r.sameImage(s.Made.ImageID, profile.ImageID) {
		if sandbox := r.connection(entry.ID); sandbox != nil {
			return sandbox, nil
		}
		return r.reach(ctx, entry)
	} else if isAwake(s) {
		if err := r.sleep(ctx, s); err != nil {
			return nil, err
		}
	}
	sandbox, err := r.wake(ctx, s, profile)
	if err != nil {
		return nil, err
	}
	_, kept := sandbox.(workspace.Sandbox)
	return sandbox, r.updateSession(s, func(s *ledger.Session) {
		s.Made, s.Asleep, s.Wakes = &profile, false, s.Wakes+1
		s.Checkpointed = s.Checkpointed || kept && r.Config.Profiles[s.Profile].KeepsCheckpoints()
	})
}

func (r *Runner) wake(ctx context.Context, s ledger.Session, profile signals.Sandbox) (backends.Sandbox, error) {
	entry := sessionSandbox(s)
	if isLocal(s) {
		sandbox, err := r.reach(ctx, entry)
		if err == nil {
			r.holdSlot(entry)
		}
		if !errors.Is(err, backends.ErrLost) {
			return sandbox, err
		} else if !canRecover(s) {
			return nil, fmt.Errorf("%w: its folder on the host has been removed", errFilesUnusable)
		}
	}
	return r.fresh(ctx, entry, profile.ImageID)
}

// sleep takes a session's sandbox away. The caller holds its lock.
func (r *Runner) sleep(ctx context.Context, s ledger.Session) error {
	if s.Checkpointed {
		if err := r.repair(ctx, s); err != nil && !errors.Is(err, backends.ErrLost) {
			return fmt.Errorf("store its damaged files again: %w", err)
		}
	}
	if err := r.updateSession(s, markAsleep); err != nil {
		return err
	}
	defer r.refreshViews(s.Name)
	entry := sessionSandbox(s)
	if isLocal(s) {
		r.detach(entry.ID)
		r.releaseSlot(entry.ID)
		return nil
	}
	r.Store.Collect(storeKey(s))
	return r.remove(ctx, entry)
}

// rest saves a session's files if that failed before, and puts it to sleep if it has been unused for the given time.
// It reports whether it did that, and does nothing while the session is in use.
func (r *Runner) rest(ctx context.Context, name string, idle time.Duration) (asleep bool, err error) {
	wanted := time.Since(r.LastUsed(name)) < idle || r.hasQueued(sessionKey(name), time.Now())
	s, err := r.Ledger.Session(name)
	if err != nil || !isAwake(s) || wanted && len(s.Unsaved) == 0 {
		return false, err
	}
	unlock, free := r.locks.try(sessionKey(name))
	if !free {
		return false, nil
	}
	defer unlock()
	if s, err = r.Ledger.Session(name); err == nil && isAwake(s) && len(s.Unsaved) > 0 {
		return false, r.saveAgain(ctx, s)
	} else if err != nil || wanted || !canSleep(s) {
		return false, err
	}
	return true, r.sleep(ctx, s)
}

// makeRoom puts idle sessions to sleep while approved blocks or uploads wait for a free sandbox. Those that have been
// unused for longest go first, and notebooks last.
func (r *Runner) makeRoom() {
	_, needed := r.capacity.count()
	if needed += r.waitingForSlots(); needed == 0 {
		return
	}
	sessions, _ := r.Ledger.AwakeSessions() // a failure is tried again
	sessions = slices.DeleteFunc(sessions, func(s ledger.Session) bool { return !canSleep(s) })
	rank := map[string]time.Time{}
	for _, s := range sessions {
		if rank[s.Name] = r.LastUsed(s.Name); s.Made.Notebook {
			rank[s.Name] = rank[s.Name].AddDate(1, 0, 0)
		}
	}
	slices.SortFunc(sessions, func(a, b ledger.Session) int { return rank[a.Name].Compare(rank[b.Name]) })
	for _, s := range sessions {
		asleep, err := r.rest(r.life, s.Name, 0)
		if err != nil {
			r.Log.Warn("a session could not be put to sleep", zap.String("session", s.Name), zap.Error(err))
		}
		if asleep {
			if needed--; needed == 0 {
				return
			}
		}
	}
}

// restRegularly puts sessions to sleep, and saves what could not be saved before.
func (r *Runner) restRegularly() {
	needs := time.Tick(200 * time.Millisecond)
	idle := time.Tick(min(r.Config.SandboxIdle.Duration/2, r.Config.Lease.Duration/3, time.Minute))
	for {
		select {
		case <-r.life.Done():
			return
		case <-needs:
			r.makeRoom()
		case <-idle:
			sessions, _ := r.Ledger.AwakeSessions() // a failure is tried again
			for _, s := range sessions {
				if _, err := r.rest(r.life, s.Name, r.Config.SandboxIdle.Duration); err != nil && r.life.Err() == nil {
					r.Log.Warn("a session could not be put to sleep", zap.String("session", s.Name), zap.Error(err))
				}
			}
		}
	}
}
