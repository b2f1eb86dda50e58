package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/signals"
)

// maxPreparing is how many of a host's sandboxes may hold imports, or a kernel, for blocks that have not been approved.
const maxPreparing = 16

// warm is a sandbox made ahead, in which nothing has run.
type warm struct {
	id, imageID string
	// settings identifies those of its profile that it was made with.
	settings string
	// expiry removes it if its block does not come.
	expiry *time.Timer
}

// expectation lists the blocks that are likely to run next in a sandbox, in order. It is only ever a hint.
type expectation struct {
	blocks []protocol.Start
	since  time.Time
}

func (o *owner) isPreparing() bool {
	return len(o.expected.blocks) > 0 && time.Since(o.expected.since) < protocol.ExpectationLife && (o.warm != nil || len(o.connections) > 0)
}

// countLocked counts the owners that are chosen.
func (h *Host) countLocked(chosen func(*owner) bool) (count int) {
	for _, o := range h.owners {
		if chosen(o) {
			count++
		}
	}
	return count
}

// Anticipate gets ready for a block that is about to wait for its approval. It reports whether a sandbox is being made for it.
// A block that follows another in a batch is prepared for after that one. Any other takes the place of those that were
// expected, which may have been denied.
func (op Op) Anticipate(ctx context.Context, run backends.Run, session string, profile signals.Sandbox, follows bool) (making bool) {
	s, entry := blockSandbox(run.Block, profile.Profile), ledger.Session{}
	if session != "" {
		var err error
		if entry, err = op.Ledger.Session(session); err != nil {
			return false
		}
		s = sessionSandbox(entry)
	}
	making = !isAwake(entry) && op.startWarm(s, profile.ImageID)
	start, err := sandbox.Describe(op.Config.Profiles[s.Profile].Settings(), run)
	if err != nil {
		return making
	}
	isNext := false
	op.with(OwnerOf(s), func(o *owner) {
		if o.isPreparing() && follows {
			blocks := append(o.expected.blocks, start)
			o.expected = expectation{blocks[:min(len(blocks), signals.MaxBatch)], time.Now()}
		} else if o.isPreparing() || start.Prepares() && op.countLocked((*owner).isPreparing) < maxPreparing {
			o.expected = expectation{[]protocol.Start{start}, time.Now()}
			isNext = o.isPreparing()
		}
	})
	if isNext {
		op.sendExpected(ctx, s)
	}
	return making
}

// Started moves the sandbox's expectation on, past a block that has just started in it.
func (t Turn) Started(s ledger.Sandbox, block string) {
	t.with(t.key, func(o *owner) {
		o.expected.blocks = o.expected.blocks[slices.IndexFunc(o.expected.blocks, func(s protocol.Start) bool { return s.Block == block })+1:]
	})
	t.sendExpected(t.Life, s)
}

// sendExpected tells a sandbox of its next block, if it has one and can prepare for it.
func (h *Host) sendExpected(ctx context.Context, s ledger.Sandbox) {
	var blocks []protocol.Start
	h.with(OwnerOf(s), func(o *owner) { blocks = o.expected.blocks })
	box, canPrepare := h.Connection(s).(interface {
		Expect(context.Context, protocol.Start) error
	})
	if !canPrepare || len(blocks) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := box.Expect(ctx, blocks[0]); err != nil {
		h.Log.Debug("a sandbox could not prepare for a block", zap.String("sandbox", s.ID), zap.Error(err))
	}
}

func (op Op) settingsOf(s ledger.Sandbox) string {
	return cmp.Or(op.Config.Profiles[s.Profile], &config.Profile{}).Sandbox("").Settings
}

func isWarm(o *owner) bool { return o.warm != nil }

// startWarm starts to make the sandbox that a block will need if it is approved, and reports whether it has.
// That is the block's own sandbox, or its session's, so none ever passes from one owner to another.
func (op Op) startWarm(s ledger.Sandbox, imageID string) (making bool) {
	state := op.Scheduler.State()
	// It must not take a slot that an approved block is likely to want.
	mayMake := 2*(state.Slots+1) <= state.Limit && op.Config.Profiles[s.Profile].CanStartAhead() && op.Life.Err() == nil
	key, made := OwnerOf(s), &warm{id: s.ID, imageID: imageID, settings: op.settingsOf(s)}
	expire := func(t Turn) {
		if t.forgetWarm(func(w *warm) bool { return w == made }) != nil && t.Life.Err() == nil {
			_ = t.removeUnlessNeeded(t.Life, s) // failing that, the next sweep does
		}
	}
	op.with(key, func(o *owner) {
		mayMake = mayMake && !isWarm(o) && len(o.requests) == 0 && op.countLocked(isWarm) < op.Config.WarmSandboxes
		if mayMake {
			made.expiry = time.AfterFunc(min(payload.WarmLife, op.Config.Lease.Duration), func() { op.Go(key, expire) })
			o.warm = made
		}
		making = isWarm(o)
	})
	if mayMake {
		op.Go(key, func(t Turn) {
			if err := t.makeWarm(s, made); err != nil {
				t.Log.Debug("a sandbox could not be made ahead", zap.String("sandbox", s.ID), zap.Error(err)) // the block's own attempt tells
				expire(t)
			}
			t.sendExpected(t.Life, s)
		})
	}
	return making
}

// makeWarm makes a sandbox, unless its owner has come to have one, or to want none, since it was asked for.
func (t Turn) makeWarm(s ledger.Sandbox, w *warm) error {
	session, sessionErr := t.Ledger.Session(s.Session)
	// A session that is asleep may still have the entry of a sandbox that was lost.
	if _, err := t.Ledger.Sandbox(s.ID); !errors.Is(err, ledger.ErrNotFound) && !session.Asleep {
		return cmp.Or(err, errors.New("it exists"))
	}
	if sessionErr == nil && (session.Status != signals.SessionOpen || sessionSandbox(session) != s) {
		return errors.New("its session has moved on")
	}
	_, err := t.create(t.Life, s, w.imageID)
	return err
}

// forgetWarm makes the owner's warm sandbox an ordinary one, if it is chosen, and returns what it was, or nil.
func (t Turn) forgetWarm(chosen func(*warm) bool) (w *warm) {
	t.with(t.key, func(o *owner) {
		if o.warm != nil && chosen(o.warm) {
			w, o.warm = o.warm, nil
			w.expiry.Stop()
		}
	})
	return w
}

// fresh returns a sandbox in which nothing has run: the one made ahead if that still fits, or else a new one.
func (t Turn) fresh(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	w := t.forgetWarm(func(w *warm) bool { return w.id == s.ID })
	if box := t.Connection(s); w != nil && w.settings == t.settingsOf(s) && t.sameImage(w.imageID, imageID) && box != nil && box.Renew(ctx) == nil {
		return box, nil
	}
	return t.create(ctx, s, imageID)
}
