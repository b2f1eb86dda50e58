package runner

import (
	"cmp"
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// warm is a sandbox made ahead, in which nothing has run.
type warm struct {
	imageID string
	// end stops the wait for its block.
	end context.CancelFunc
}

// Anticipate gets ready for a block that is about to wait for its approval. It reports whether a sandbox is being made for it.
func (r *Runner) Anticipate(ctx context.Context, run backends.Run, session string, profile signals.Sandbox, follows bool) (making bool) {
	s, entry, err := r.findSandbox(run.Block, session, profile.Profile)
	if err != nil {
		return false
	}
	if session == "" || !isAwake(entry) {
		making = r.startWarm(s, profile.ImageID)
	}
	r.expect(ctx, s, run, follows)
	return making
}

// startWarm starts to make the sandbox that a block will need if it is approved, and reports whether it has.
// That is the block's own sandbox, or its session's, so none ever passes from one owner to another.
func (r *Runner) startWarm(s ledger.Sandbox, imageID string) bool {
	if r.isWarm(s.ID) { // Prepare was repeated
		return true
	}
	// It must not take a slot that an approved block is likely to want.
	if used, _ := r.capacity.count(); 2*(used+1) > r.capacity.limit || !r.Config.Profiles[s.Profile].CanStartAhead() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, made := r.warm[s.ID]; made || len(r.warm) >= r.Config.WarmSandboxes || r.life.Err() != nil {
		return made
	}
	unlock, free := r.locks.try(lockKey(s))
	if !free {
		return false
	}
	waiting, end := context.WithTimeout(r.life, min(payload.WarmLife, r.Config.Lease.Duration))
	r.warm[s.ID] = &warm{imageID, end}
	r.working.Go(func() {
		if err := r.makeWarm(s, imageID); err != nil {
			end()
			r.Log.Debug("a sandbox could not be made ahead", zap.String("sandbox", s.ID), zap.Error(err)) // the block's own attempt tells
		}
		r.sendExpected(waiting, s.ID)
		unlock()
		if <-waiting.Done(); r.forgetWarm(s.ID) != nil && r.life.Err() == nil {
			_ = r.renewOrRemove(r.life, s) // failing that, the next sweep does
		}
	})
	return true
}

// makeWarm makes a sandbox, unless its owner has come to have one, or to want none, before the caller took its lock.
func (r *Runner) makeWarm(s ledger.Sandbox, imageID string) error {
	session, sessionErr := r.Ledger.Session(s.Session)
	// A session that is asleep may still have the entry of a sandbox that was lost.
	if _, err := r.Ledger.Sandbox(s.ID); !errors.Is(err, ledger.ErrNotFound) && !session.Asleep {
		return cmp.Or(err, errors.New("it exists"))
	}
	if sessionErr == nil && (session.Status != signals.SessionOpen || sessionSandbox(session) != s) {
		return errors.New("its session has moved on")
	}
	r.detach(s.ID)
	_, err := r.create(r.life, s, imageID)
	return err
}

// forgetWarm makes a sandbox an ordinary one, and returns what it was, or nil.
func (r *Runner) forgetWarm(id string) *warm {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.warm[id]
	if w != nil {
		delete(r.warm, id)
		w.end()
	}
	return w
}

func (r *Runner) isWarm(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.warm[id] != nil
}

// fresh returns a sandbox in which nothing has run: the one made ahead if that still fits, or else a new one. The caller holds its lock.
func (r *Runner) fresh(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	w := r.forgetWarm(s.ID)
	if sandbox := r.connection(s.ID); w != nil && r.sameImage(w.imageID, imageID) && sandbox != nil && sandbox.Renew(ctx) == nil {
		return sandbox, nil
	}
	r.detach(s.ID)
	return r.create(ctx, s, imageID)
}
