package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

func blockSandbox(block, profile string) ledger.Sandbox {
	return ledger.Sandbox{ID: "block:" + block, Profile: profile, Block: block}
}

func sessionSandbox(s ledger.Session) ledger.Sandbox {
	return ledger.Sandbox{ID: "session:" + s.Name + ":" + s.Generation, Profile: s.Profile, Session: s.Name}
}

// workDir is the host folder bound as a sandbox's workspace, or "".
func (op Op) workDir(s ledger.Sandbox) string {
	p := op.Config.Profiles[s.Profile]
	switch {
	case p == nil || p.WorkDir == "":
		return ""
	case s.Session != "":
		return filepath.Join(p.WorkDir, s.Session)
	}
	return filepath.Join(p.WorkDir, ".blocks", s.Block) // no session's name starts with a dot
}

func (op Op) spec(s ledger.Sandbox, imageID string) backends.Spec {
	return backends.Spec{ID: s.ID, Session: s.Session, ImageID: imageID, WorkDir: op.workDir(s)}
}

func (op Op) backend(profile string) (backends.Backend, error) {
	if b, ok := op.Backends[profile]; ok {
		return b, nil
	}
	return nil, fmt.Errorf("the profile %s is no longer configured: %w", profile, backends.ErrLost)
}

// Resolve pins a profile to its image, and remembers that image's contents.
func (op Op) Resolve(ctx context.Context, profile string) (backends.Image, error) {
	image, err := op.Backends[profile].Resolve(ctx)
	if err == nil && image.Contents != "" {
		_ = op.Ledger.AddImage(image.ID, image.Contents) // without it, the image only counts as different from all others
	}
	return image, err
}

// create makes a sandbox, in place of any that has its ID.
func (t Turn) create(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	backend, err := t.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if err := t.Ledger.AddSandbox(s); err != nil {
		return nil, err
	}
	t.disconnect(s)
	t.Scheduler.Occupy(s.ID, OwnerOf(s))
	box, err := backend.Create(ctx, t.spec(s, imageID))
	if errors.Is(err, backends.ErrImageGone) {
		if current, resolveErr := t.Resolve(ctx, s.Profile); resolveErr == nil && t.sameImage(current.ID, imageID) {
			box, err = backend.Create(ctx, t.spec(s, current.ID))
		}
	}
	if err == nil && s.Session != "" {
		if err = t.furnish(ctx, s.Session, box); err != nil {
			box.Close()
		}
	}
	if err != nil {
		if err := t.remove(context.WithoutCancel(ctx), s); err != nil {
			t.Log.Debug("a sandbox that failed to start is left for the sweep", zap.String("sandbox", s.ID), zap.Error(err))
		}
		return nil, err
	}
	t.with(OwnerOf(s), func(o *owner) { o.connections[s.ID] = box })
	return box, nil
}

func (op Op) sameImage(a, b string) bool {
	same, _ := op.Ledger.SameImage(a, b) // in doubt, they differ
	return same
}

// Reach returns a connection to a sandbox that exists, with its lease just renewed.
func (op Op) Reach(ctx context.Context, s ledger.Sandbox) (backends.Sandbox, error) {
	connecting := op.owner(OwnerOf(s)).connecting
	select {
	case connecting <- struct{}{}:
		defer func() { <-connecting }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	box := op.Connection(s)
	if box != nil {
		if err := box.Renew(ctx); err == nil {
			return box, nil
		} else if ctx.Err() != nil {
			return nil, err
		}
		op.disconnect(s)
	}
	backend, err := op.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if box, err = backend.Attach(ctx, op.spec(s, "")); err != nil {
		return nil, err
	}
	op.with(OwnerOf(s), func(o *owner) { o.connections[s.ID] = box })
	return box, box.Renew(ctx)
}

// Connection returns the one that the host has to a sandbox, or nil.
func (h *Host) Connection(s ledger.Sandbox) (box backends.Sandbox) {
	h.with(OwnerOf(s), func(o *owner) { box = o.connections[s.ID] })
	return box
}

func (h *Host) disconnect(s ledger.Sandbox) {
	var box backends.Sandbox
	h.with(OwnerOf(s), func(o *owner) {
		box = o.connections[s.ID]
		delete(o.connections, s.ID)
	})
	if box != nil {
		box.Close()
	}
}

// remove destroys a sandbox.
func (t Turn) remove(ctx context.Context, s ledger.Sandbox) error {
	t.forgetWarm(func(w *warm) bool { return w.id == s.ID })
	t.disconnect(s)
	// Without its profile, a container is found by the sweep's listing, and any other sandbox expires.
	if backend, ok := t.Backends[s.Profile]; ok {
		if err := backend.Remove(ctx, s.ID); err != nil {
			return err
		}
	}
	if dir := t.workDir(s); dir != "" && s.Session == "" {
		_ = os.Remove(dir) // only if the block left nothing there
	}
	t.Scheduler.Vacate(s.ID)
	return t.Ledger.RemoveSandbox(s.ID)
}

// removeUnlessNeeded is remove for a sandbox that its session may still need. A local session's folder is all there is of its
// files, so it stays, as an orphan, unless they are to be deleted.
func (t Turn) removeUnlessNeeded(ctx context.Context, s ledger.Sandbox) error {
	session, err := t.Ledger.Session(s.Session)
	if err != nil && !errors.Is(err, ledger.ErrNotFound) {
		return err
	}
	warm := false
	t.with(OwnerOf(s), func(o *owner) { warm = o.warm != nil && o.warm.id == s.ID && t.Life.Err() == nil })
	if holds(session, s) || warm && session.Status != signals.SessionClosed {
		return nil
	} else if !t.holdsOnlyCopy(s.Profile, s.ID) || sessionSandbox(session).ID == s.ID && (mayDelete(session) || session.Made == nil) {
		return t.remove(ctx, s)
	}
	t.disconnect(s)
	t.Scheduler.Vacate(s.ID)
	return t.Ledger.RemoveSandbox(s.ID)
}

func (op Op) holdsOnlyCopy(profile, id string) bool {
	p := op.Config.Profiles[profile]
	return p != nil && p.Backend == config.BackendLocal && strings.HasPrefix(id, sessionKey(""))
}

// Cleanup removes the sandbox of a block that had no session, once any run in it has ended.
func (op Op) Cleanup(ctx context.Context, block string) error {
	return op.do(ctx, OwnerFor(block, ""), func(t Turn) error {
		s, err := t.Ledger.Sandbox(blockSandbox(block, "").ID)
		if errors.Is(err, ledger.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return t.remove(ctx, s)
	})
}
