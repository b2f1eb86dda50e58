package session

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

// Open enters a session. It gets no sandbox until it needs one. Opening it again changes nothing.
func (h *Host) Open(s ledger.Session) (ledger.Session, error) {
	s.Generation, s.Status, s.UsedAt = s.Opening, signals.SessionOpen, time.Now()
	err := h.Ledger.ChangeSession(s.Name, func(known *ledger.Session) bool {
		if known.Opening == s.Opening {
			s = *known
			return false
		}
		*known = s
		return true
	})
	return s, err
}

// updateSession changes a session's entry, unless the name has been opened anew or restarted since s was read.
func (h *Host) updateSession(s ledger.Session, change func(*ledger.Session)) error {
	return h.Ledger.ChangeSession(s.Name, func(now *ledger.Session) bool {
		same := now.Lineage() == s.Lineage()
		if same {
			change(now)
		}
		return same
	})
}

// Restart refuses further blocks at once and, when any running one has
// ended, removes the session's sandbox and files and moves it to a new generation.
func (op Op) Restart(ctx context.Context, name, generation string) error {
	s, err := op.Ledger.Session(name)
	if err != nil || s.Lineage() == generation || s.Status == signals.SessionClosed {
		return err
	}
	defer op.tellChanged(name)
	// This is not stored, so no failure can leave a session restarting.
	op.with(sessionKey(name), func(o *owner) { o.restarts++ })
	defer op.with(sessionKey(name), func(o *owner) { o.restarts-- })
	op.endUpload(name, "restarted")
	return op.do(ctx, sessionKey(name), func(t Turn) error { return t.restart(ctx, s, generation) })
}

func (t Turn) restart(ctx context.Context, s ledger.Session, generation string) error {
	if now, err := t.Ledger.Session(s.Name); err != nil || now.Lineage() != s.Lineage() || now.Status == signals.SessionClosed {
		return err // another restart, or a close, came first
	}
	// If what follows fails, no block may run on what is left.
	err := t.updateSession(s, func(s *ledger.Session) {
		if s.Status == signals.SessionOpen {
			s.Status, s.Reason = signals.SessionLost, "a restart failed part-way"
		}
	})
	if err != nil {
		return err
	}
	if err := t.discard(ctx, s, true); err != nil {
		return err
	}
	if err := os.RemoveAll(t.workDir(sessionSandbox(s))); err != nil {
		return fmt.Errorf("clear the work directory: %w", err)
	}
	t.Touch(s.Name)
	return t.updateSession(s, func(s *ledger.Session) {
		if s.Status != signals.SessionClosed {
			s.Generation, s.Status, s.Reason, s.Restarting, s.Made, s.Uploads = generation, signals.SessionOpen, "", false, nil, nil
			s.Files = ledger.Files{}
		}
	})
}

// session returns a session's entry, with whether it is being restarted.
func (h *Host) session(name string) (ledger.Session, error) {
	s, err := h.Ledger.Session(name)
	h.with(sessionKey(name), func(o *owner) { s.Restarting = o.restarts > 0 })
	return s, err
}

// CloseSession refuses further blocks at once, and removes the sandbox when any running one has ended.
// The session's saved files are deleted, after keep_closed, only if it is closed on purpose.
func (op Op) CloseSession(ctx context.Context, name, opening, reason string) error {
	s, err := op.Ledger.Session(name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && s.Opening != opening {
		return nil
	} else if err != nil {
		return err
	}
	if err := op.endSession(s, signals.SessionClosed, reason); err != nil {
		return err
	}
	op.endUpload(name, "closed")
	return op.do(ctx, sessionKey(name), func(t Turn) error { return t.discard(ctx, s, payload.ClosedOnPurpose(reason)) })
}

// discard removes the sandboxes of a session that has closed or is being restarted, and perhaps retires its saved files.
func (t Turn) discard(ctx context.Context, s ledger.Session, onPurpose bool) error {
	now, err := t.Ledger.Session(s.Name)
	sandboxes, listErr := t.Ledger.Sandboxes()
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	remove := t.removeUnlessNeeded
	if onPurpose {
		remove, err = t.remove, t.retire(s)
	}
	for _, box := range sandboxes {
		// The name may have been opened again.
		if box.Session == s.Name && (now.Lineage() == s.Lineage() || box.ID != sessionSandbox(now).ID) {
			err = cmp.Or(err, remove(ctx, box))
		}
	}
	return err
}

// endSession marks a session lost or closed, and tells those who wait in it.
func (op Op) endSession(s ledger.Session, status signals.SessionStatus, reason string) error {
	changed := false
	err := op.updateSession(s, func(s *ledger.Session) {
		if changed = s.Status != signals.SessionClosed && s.Status != status; changed {
			s.Status, s.Reason = status, reason
			if status == signals.SessionClosed {
				s.ClosedAt = time.Now()
			}
		}
	})
	if changed {
		op.tellChanged(s.Name)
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

// Check returns a block's session, with the result that ends the block if it cannot run there.
// It makes sure that a sandbox which should exist does.
func (op Op) Check(ctx context.Context, c Claimant) (ledger.Session, *payload.Result, error) {
	s, err := op.session(c.Session)
	if err != nil {
		return s, nil, err
	}
	if s.Owner != c.Submitter {
		return s, payload.NotOwner(s.Name), nil
	}
	op.Touch(s.Name)
	if isAwake(s) && !s.Restarting {
		reaching := ctx
		if c.Waiting {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			reaching = brief
		}
		_, err := op.Reach(reaching, sessionSandbox(s))
		unresponsive := errors.Is(err, backends.ErrUnresponsive) && !c.Waiting
		if errors.Is(err, backends.ErrLost) || unresponsive && canRecover(s) && op.runningIn(s.Name) == "" {
			// A restart or close removes the sandbox too, so see what the entry says now.
			if err := op.lose(s, false); err != nil {
				return s, nil, err
			}
			if s, err = op.session(s.Name); err != nil {
				return s, nil, err
			}
		} else if ctx.Err() != nil {
			return s, nil, context.Cause(ctx)
		} else if unresponsive {
			return s, payload.Unrun(signals.Skipped, signals.CauseSandboxLost,
				"the sandbox of the session %s does not answer, and it has the only copy of the session's files: try again later, or restart the session, which deletes them", s.Name), nil
		} else if err != nil && !c.Waiting {
			return s, op.Unavailable(s.Profile, err), nil
		}
	}
	if s.Asleep && s.Checkpointed && s.Status == signals.SessionOpen && !s.Restarting {
		if _, err := op.Store.Load(storeKey(s)); err != nil {
			return s, op.filesUnusable(s.Name, err), nil
		}
	}
	return s, op.refusal(s, c), nil
}

func (op Op) refusal(s ledger.Session, c Claimant) *payload.Result {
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
		return op.checkProfile(s)
	case isAwake(s) && !op.MaySleep(s) && !op.sameImage(s.Made.ImageID, c.Sandbox.ImageID):
		return payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the image of the profile %s has changed, and the files of the session %s are only in its sandbox: restart the session", s.Profile, s.Name)
	}
	return nil
}

// filesUnusable is the result of a block whose session's files cannot be put in a sandbox. It alerts the operator. The session
// stays open and nothing is deleted, so it goes on as soon as the cause is mended.
func (op Op) filesUnusable(name string, why error) *payload.Result {
	if s, err := op.Ledger.Session(name); err == nil {
		op.AlertUnsaved(name+"."+s.Generation, why, signals.Alert{Session: name, Submitter: s.Owner, Profile: s.Profile, Message: "the session " + name + " cannot be woken"})
	}
	return payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the session %s cannot be woken (%s): the operator has been told, and may be able to mend that; "+
		"otherwise use another session, or restart this one, which deletes its files", name, display.Line(display.Cut(op.Secrets.String(why.Error()), 700)))
}
