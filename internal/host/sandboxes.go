package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/ledger"
)

func blockSandbox(block, profile string) ledger.Sandbox {
	return ledger.Sandbox{ID: "block:" + block, Profile: profile, Block: block}
}

func sessionSandbox(s ledger.Session) ledger.Sandbox {
	return ledger.Sandbox{ID: "session:" + s.Name + ":" + s.Generation, Profile: s.Profile, Session: s.Name}
}

// workDir is the host folder bound as a sandbox's workspace, or "".
func (h *Host) workDir(s ledger.Sandbox) string {
	p := h.Config.Profiles[s.Profile]
	switch {
	case p == nil || p.WorkDir == "":
		return ""
	case s.Session != "":
		return filepath.Join(p.WorkDir, s.Session)
	}
	return filepath.Join(p.WorkDir, ".blocks", s.Block) // no session's name starts with a dot
}

func (h *Host) spec(s ledger.Sandbox, imageID string) backends.Spec {
	return backends.Spec{ID: s.ID, Session: s.Session, ImageID: imageID, WorkDir: h.workDir(s)}
}

// create makes a sandbox. The caller holds its lock.
func (h *Host) create(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	backend, err := h.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if err := h.Ledger.AddSandbox(s); err != nil {
		return nil, err
	}
	h.seat(s)
	sandbox, err := backend.Create(ctx, h.spec(s, imageID))
	if err != nil {
		if err := h.remove(context.WithoutCancel(ctx), s); err != nil {
			h.Log.Debug("a sandbox that failed to start is left for the sweep", zap.String("sandbox", s.ID), zap.Error(err))
		}
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attached[s.ID] = sandbox
	return sandbox, nil
}

// reach returns a connection to a sandbox that exists, with its lease just renewed.
func (h *Host) reach(ctx context.Context, s ledger.Sandbox) (backends.Sandbox, error) {
	// One at a time, since a new connection ends the transfers of the last.
	unlock, err := h.locks.take(ctx, "attach:"+s.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	sandbox := h.connection(s.ID)
	if sandbox != nil {
		if err := sandbox.Renew(ctx); err == nil {
			return sandbox, nil
		} else if ctx.Err() != nil {
			return nil, err
		}
		h.detach(s.ID)
	}
	backend, err := h.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if sandbox, err = backend.Attach(ctx, h.spec(s, "")); err != nil {
		return nil, err
	}
	h.mu.Lock()
	h.attached[s.ID] = sandbox
	h.mu.Unlock()
	return sandbox, sandbox.Renew(ctx)
}

// connection returns the one that the host has to a sandbox, or nil.
func (h *Host) connection(id string) backends.Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.attached[id]
}

func (h *Host) detach(id string) {
	h.mu.Lock()
	sandbox := h.attached[id]
	delete(h.attached, id)
	h.mu.Unlock()
	if sandbox != nil {
		sandbox.Close()
	}
}

// remove destroys a sandbox. The caller holds its lock.
func (h *Host) remove(ctx context.Context, s ledger.Sandbox) error {
	h.forgetWarm(s.ID)
	h.detach(s.ID)
	// Without its profile, a container is found by the sweep's listing, and any other sandbox expires.
	if backend, ok := h.Backends[s.Profile]; ok {
		if err := backend.Remove(ctx, s.ID); err != nil {
			return err
		}
	}
	if dir := h.workDir(s); dir != "" && s.Session == "" {
		_ = os.Remove(dir) // only if the block left nothing there
	}
	h.unseat(s.ID)
	return h.Ledger.RemoveSandbox(s.ID)
}

// removeIfEntered removes the sandbox with that ID, if the ledger says that it may exist.
func (h *Host) removeIfEntered(ctx context.Context, id string) error {
	s, err := h.Ledger.Sandbox(id)
	if errors.Is(err, ledger.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return h.remove(ctx, s)
}

// Cleanup removes the sandbox of a block that had no session, once any run in it has ended.
func (h *Host) Cleanup(ctx context.Context, block string) error {
	s := blockSandbox(block, "")
	unlock, err := h.locks.take(ctx, lockKey(s))
	if err != nil {
		return err
	}
	defer unlock()
	return h.removeIfEntered(ctx, s.ID)
}
