package host

import (
	"cmp"
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// warm is a sandbox made ahead, in which nothing has run.
type warm struct {
	imageID string
	// end stops the wait for its block.
	end context.CancelFunc
}

// Warm starts to make the sandbox that a block will need if it is approved, and reports whether it has.
// That is the block's own sandbox, or its session's, so none ever passes from one owner to another.
func (h *Host) Warm(block, session string, profile signals.Sandbox) bool {
	s := blockSandbox(block, profile.Profile)
	if session != "" {
		entry, err := h.Ledger.Session(session)
		if err != nil || entry.Made != nil {
			return false
		}
		s = sessionSandbox(entry)
	}
	// It must not take a seat that an approved block is likely to want.
	if seated, _ := h.room.count(); 2*(seated+1) > h.room.capacity || !h.Config.Profiles[s.Profile].StartsIdle() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, made := h.warm[s.ID]; made || len(h.warm) >= h.Config.WarmSandboxes || h.life.Err() != nil {
		return made
	}
	unlock, free := h.locks.try(lockKey(s))
	if !free {
		return false
	}
	waiting, end := context.WithTimeout(h.life, min(wire.WarmLife, h.Config.Lease.Duration))
	h.warm[s.ID] = &warm{profile.ImageID, end}
	h.working.Go(func() {
		if err := h.makeWarm(s, profile.ImageID); err != nil {
			end()
			h.Log.Debug("a sandbox could not be made ahead", zap.String("sandbox", s.ID), zap.Error(err)) // the block's own attempt tells
		}
		unlock()
		if <-waiting.Done(); h.forgetWarm(s.ID) != nil && h.life.Err() == nil {
			_ = h.tend(h.life, s) // failing that, the next sweep does
		}
	})
	return true
}

// makeWarm makes a sandbox, unless its owner has come to have one, or to want none, before the caller took its lock.
func (h *Host) makeWarm(s ledger.Sandbox, imageID string) error {
	if _, err := h.Ledger.Sandbox(s.ID); !errors.Is(err, ledger.ErrNotFound) {
		return cmp.Or(err, errors.New("it exists"))
	}
	if session, err := h.Ledger.Session(s.Session); err == nil && (session.Status != signals.SessionOpen || sessionSandbox(session) != s) {
		return errors.New("its session has moved on")
	}
	_, err := h.create(h.life, s, imageID)
	return err
}

// forgetWarm makes a sandbox an ordinary one, and returns what it was, or nil.
func (h *Host) forgetWarm(id string) *warm {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.warm[id]
	if w != nil {
		delete(h.warm, id)
		w.end()
	}
	return w
}

func (h *Host) isWarm(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.warm[id] != nil
}

// fresh returns a sandbox in which nothing has run: the one made ahead if that still fits, or else a new one. The caller holds its lock.
func (h *Host) fresh(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	w := h.forgetWarm(s.ID)
	if sandbox := h.connection(s.ID); w != nil && w.imageID == imageID && sandbox != nil && sandbox.Renew(ctx) == nil {
		return sandbox, nil
	}
	h.detach(s.ID)
	return h.create(ctx, s, imageID)
}
