package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// OpenSession enters a session. It gets no sandbox until it needs one. Opening it again changes nothing.
func (r *Runner) OpenSession(s ledger.Session) (ledger.Session, error) {
	r.sessionMu.Lock()
	defer r.sessionMu.Unlock()
	known, err := r.Ledger.Session(s.Name)
	if err == nil && known.Opening == s.Opening || err != nil && !errors.Is(err, ledger.ErrNotFound) {
		return known, err
	}
	s.Generation, s.Status, s.UsedAt = s.Opening, signals.SessionOpen, time.Now()
	r.Touch(s.Name)
	return s, r.Ledger.PutSession(s)
}

// updateSession changes a session's entry, unless the name has been opened anew or restarted since s was read.
func (r *Runner) updateSession(s ledger.Session, change func(*ledger.Session)) error {
	r.sessionMu.Lock()
	defer r.sessionMu.Unlock()
	now, err := r.Ledger.Session(s.Name)
	if err != nil || now.Lineage() != s.Lineage() {
		return err
	}
	change(&now)
	return r.Ledger.PutSession(now)
}

// RestartSession refuses further blocks at once and, when any running one has
// ended, removes the session's sandbox and files and moves it to a new generation.
func (r *Runner) RestartSession(ctx context.Context, name, generation string) error {
	s, err := r.Ledger.Session(name)
	if err != nil || s.Lineage() == generation || s.Status == signals.SessionClosed {
		return err
	}
	defer r.beginRestart(name)()
	r.endUpload(name, "restarted")
	unlock, err := r.locks.take(ctx, sessionKey(name))
	if err != nil {
		return err
	}
	defer unlock()
	if now, err := r.Ledger.Session(name); err != nil || now.Lineage() != s.Lineage() || now.Status == signals.SessionClosed {
		return err // another restart, or a close, came first
	}
	// If what follows fails, no block may run on what is left.
	err = r.updateSession(s, func(s *ledger.Session) {
		if s.Status == signals.SessionOpen {
			s.Status, s.Reason = signals.SessionLost, "a restart failed part-way"
		}
	})
	if err != nil {
		return err
	}
	if err := r.discard(ctx, s, true); err != nil {
		return err
	}
	if err := os.RemoveAll(r.workDir(sessionSandbox(s))); err != nil {
		return fmt.Errorf("clear the work directory: %w", err)
	}
	r.Touch(name)
	return r.updateSession(s, func(s *ledger.Session) {
		if s.Status != signals.SessionClosed {
			s.Generation, s.Status, s.Reason, s.Restarting, s.Made, s.Uploads = generation, signals.SessionOpen, "", false, nil, nil
			s.Files = ledger.Files{}
		}
	})
}

// beginRestart refuses a session's blocks until end is called. It is not stored, so no failure can leave a session restarting.
func (r *Runner) beginRestart(name string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.restarting[name]++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.restarting[name]--
		if r.restarting[name] == 0 {
			delete(r.restarting, name)
		}
	}
}

// session returns a session's entry, with whether it is being restarted.
func (r *Runner) session(name string) (ledger.Session, error) {
	s, err := r.Ledger.Session(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Restarting = r.restarting[name] > 0
	return s, err
}

// CloseSession refuses further blocks at once, and removes the sandbox when any running one has ended.
// The session's saved files are deleted only if it is closed on purpose.
func (r *Runner) CloseSession(ctx context.Context, name, opening, reason string) error {
	s, err := r.Ledger.Session(name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && s.Opening != opening {
		return nil
	} else if err != nil {
		return err
	}
	if err := r.endSession(s, signals.SessionClosed, reason); err != nil {
		return err
	}
	r.endUpload(name, "closed")
	unlock, err := r.locks.take(ctx, sessionKey(name))
	if err != nil {
		return err
	}
	defer unlock()
	r.mu.Lock()
	delete(r.used, name)
	r.mu.Unlock()
	return r.discard(ctx, s, payload.ClosedOnPurpose(reason))
}

// discard removes the sandboxes of a session that has closed or is being restarted, and perhaps its saved files. The caller holds its lock.
func (r *Runner) discard(ctx context.Context, s ledger.Session, deleteFiles bool) error {
	now, err := r.Ledger.Session(s.Name)
	sandboxes, listErr := r.Ledger.Sandboxes()
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	remove := r.removeUnused
	if deleteFiles {
		remove, err = r.remove, r.Store.Delete(storeKey(s))
	}
	for _, sandbox := range sandboxes {
		// The name may have been opened again.
		if sandbox.Session == s.Name && (now.Lineage() == s.Lineage() || sandbox.ID != sessionSandbox(now).ID) {
			err = cmp.Or(err, remove(ctx, sandbox))
		}
	}
	return err
}

// endSession marks a session lost or closed, and tells those who wait in it.
func (r *Runner) endSession(s ledger.Session, status signals.SessionStatus, reason string) error {
	changed := false
	err := r.updateSession(s, func(s *ledger.Session) {
		if changed = s.Status != signals.SessionClosed && s.Status != status; changed {
			s.Status, s.Reason = status, reason
			if status == signals.SessionClosed {
				s.ClosedAt = time.Now()
			}
		}
	})
	if changed {
		go r.Cluster.SessionChanged(r.life, s.Name)
	}
	return err
}

// Claimant is a block, as far as its session is concerned.
type Claimant struct {
	Session   string
	Submitter string
	// Generation is the one that the block was prepared in. Empty accepts any.
	Generation string
	Sandbox    signals.Sandbox
	// Waiting means that the block is not about to start, so a backend that is away neither ends it nor holds it up.
	Waiting bool
}

// CheckSession returns a block's session, with the result that ends the block if it cannot run there.
// It makes sure that a sandbox which should exist does.
func (r *Runner) CheckSession(ctx context.Context, c Claimant) (ledger.Session, *payload.Result, error) {
	s, err := r.session(c.Session)
	if err != nil {
		return s, nil, err
	}
	if s.Owner != c.Submitter {
		return s, payload.NotOwner(s.Name), nil
	}
	r.Touch(s.Name)
	if isAwake(s) && !s.Restarting {
		reaching := ctx
		if c.Waiting {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			reaching = brief
		}
		_, err := r.reach(reaching, sessionSandbox(s))
		unresponsive := errors.Is(err, backends.ErrUnresponsive) && !c.Waiting
		if errors.Is(err, backends.ErrLost) || unresponsive && canRecover(s) && !r.isRunningIn(sessionKey(s.Name)) {
			// A restart or close removes the sandbox too, so see what the entry says now.
			if err := r.lose(s, false); err != nil {
				return s, nil, err
			}
			if s, err = r.session(s.Name); err != nil {
				return s, nil, err
			}
		} else if ctx.Err() != nil {
			return s, nil, context.Cause(ctx)
		} else if unresponsive {
			return s, payload.Unrun(signals.Skipped, signals.CauseSandboxLost,
				"the sandbox of the session %s does not answer, and it has the only copy of the session's files: try again later, or restart the session, which deletes them", s.Name), nil
		} else if err != nil && !c.Waiting {
			return s, r.Unavailable(s.Profile, err), nil
		}
	}
	if s.Asleep && s.Checkpointed && s.Status == signals.SessionOpen && !s.Restarting {
		if _, err := r.Store.Load(storeKey(s)); err != nil {
			return s, r.filesUnusable(s.Name, err), nil
		}
	}
	return s, r.refusal(s, c), nil
}

func (r *Runner) refusal(s ledger.Session, c Claimant) *payload.Result {
	switch {
	case s.Status == signals.SessionClosed:
		return payload.SessionClosed(s.Name, s.Reason)
	case s.Restarting:
		return payload.Unrun(signals.Skipped, signals.CauseSessionRestarted, "the session %s is being restarted: submit the block again once a restart has succeeded", s.Name)
	case s.Status == signals.SessionLost:
		return payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the session %s is lost (%s): close it and open it again, which gives it a new sandbox", s.Name, s.Reason)
	case c.Generation != "" && c.Generation != s.Generation && s.RolledBack != "":
		return payload.Unrun(signals.Skipped, signals.CauseSessionRolledBack, "%s: check what this block needs, and submit it again", s.RolledBack)
	case c.Generation != "" && c.Generation != s.Generation:
		return payload.Unrun(signals.Skipped, signals.CauseSessionRestarted, "the session %s was restarted after this block was submitted: submit it again", s.Name)
	case s.Made == nil:
	case s.Made.Settings != c.Sandbox.Settings:
		return profileChanged(s)
	case isAwake(s) && !canSleep(s) && !r.sameImage(s.Made.ImageID, c.Sandbox.ImageID):
		return payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the image of the profile %s has changed, and the files of the session %s are only in its sandbox: restart the session", s.Profile, s.Name)
	}
	return nil
}

// filesUnusable is the result of a block whose session's files cannot be put in a sandbox. It alerts the operator. The session
// stays open and nothing is deleted, so it goes on as soon as the cause is mended.
func (r *Runner) filesUnusable(name string, why error) *payload.Result {
	if s, err := r.Ledger.Session(name); err == nil {
		r.alertUnsaved(name+"."+s.Generation, why, signals.Alert{Session: name, Submitter: s.Owner, Profile: s.Profile, Message: "the session " + name + " cannot be woken"})
	}
	return payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the session %s cannot be woken (%s): the operator has been told, and may be able to mend that; "+
		"otherwise use another session, or restart this one, which deletes its files", name, display.Line(display.Cut(r.Secrets.String(why.Error()), 700)))
}

func profileChanged(s ledger.Session) *payload.Result {
	return payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the profile %s has changed since the session %s got its sandbox: download what you need, and restart the session", s.Profile, s.Name)
}
