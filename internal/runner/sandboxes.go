package runner

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/runner/ledger"
)

func blockSandbox(block, profile string) ledger.Sandbox {
	return ledger.Sandbox{ID: "block:" + block, Profile: profile, Block: block}
}

func sessionSandbox(s ledger.Session) ledger.Sandbox {
	return ledger.Sandbox{ID: "session:" + s.Name + ":" + s.Generation, Profile: s.Profile, Session: s.Name}
}

// findSandbox returns the sandbox in which a block would run, and its session's entry if it has a session.
func (r *Runner) findSandbox(block, session, profile string) (ledger.Sandbox, ledger.Session, error) {
	if session == "" {
		return blockSandbox(block, profile), ledger.Session{}, nil
	}
	entry, err := r.Ledger.Session(session)
	return sessionSandbox(entry), entry, err
}

// workDir is the host folder bound as a sandbox's workspace, or "".
func (r *Runner) workDir(s ledger.Sandbox) string {
	p := r.Config.Profiles[s.Profile]
	switch {
	case p == nil || p.WorkDir == "":
		return ""
	case s.Session != "":
		return filepath.Join(p.WorkDir, s.Session)
	}
	return filepath.Join(p.WorkDir, ".blocks", s.Block) // no session's name starts with a dot
}

func (r *Runner) spec(s ledger.Sandbox, imageID string) backends.Spec {
	return backends.Spec{ID: s.ID, Session: s.Session, ImageID: imageID, WorkDir: r.workDir(s)}
}

// create makes a sandbox. The caller holds its lock.
func (r *Runner) create(ctx context.Context, s ledger.Sandbox, imageID string) (backends.Sandbox, error) {
	backend, err := r.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if err := r.Ledger.AddSandbox(s); err != nil {
		return nil, err
	}
	r.holdSlot(s)
	sandbox, err := backend.Create(ctx, r.spec(s, imageID))
	if errors.Is(err, backends.ErrImageGone) {
		if current, resolveErr := r.Resolve(ctx, s.Profile); resolveErr == nil && r.sameImage(current.ID, imageID) {
			sandbox, err = backend.Create(ctx, r.spec(s, current.ID))
		}
	}
	if err == nil && s.Session != "" {
		if err = r.furnish(ctx, s.Session, sandbox); err != nil {
			sandbox.Close()
		}
	}
	if err != nil {
		if err := r.remove(context.WithoutCancel(ctx), s); err != nil {
			r.Log.Debug("a sandbox that failed to start is left for the sweep", zap.String("sandbox", s.ID), zap.Error(err))
		}
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attached[s.ID] = sandbox
	return sandbox, nil
}

func (r *Runner) sameImage(a, b string) bool {
	same, _ := r.Ledger.SameImage(a, b) // in doubt, they differ
	return same
}

// reach returns a connection to a sandbox that exists, with its lease just renewed.
func (r *Runner) reach(ctx context.Context, s ledger.Sandbox) (backends.Sandbox, error) {
	// One at a time, since a new connection ends the transfers of the last.
	unlock, err := r.locks.take(ctx, "attach:"+s.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	sandbox := r.connection(s.ID)
	if sandbox != nil {
		if err := sandbox.Renew(ctx); err == nil {
			return sandbox, nil
		} else if ctx.Err() != nil {
			return nil, err
		}
		r.detach(s.ID)
	}
	backend, err := r.backend(s.Profile)
	if err != nil {
		return nil, err
	}
	if sandbox, err = backend.Attach(ctx, r.spec(s, "")); err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.attached[s.ID] = sandbox
	r.mu.Unlock()
	return sandbox, sandbox.Renew(ctx)
}

// connection returns the one that the host has to a sandbox, or nil.
func (r *Runner) connection(id string) backends.Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.attached[id]
}

func (r *Runner) detach(id string) {
	r.mu.Lock()
	sandbox := r.attached[id]
	delete(r.attached, id)
	r.mu.Unlock()
	if sandbox != nil {
		sandbox.Close()
	}
}

// remove destroys a sandbox. The caller holds its lock.
func (r *Runner) remove(ctx context.Context, s ledger.Sandbox) error {
	r.forgetWarm(s.ID)
	r.detach(s.ID)
	// Without its profile, a container is found by the sweep's listing, and any other sandbox expires.
	if backend, ok := r.Backends[s.Profile]; ok {
		if err := backend.Remove(ctx, s.ID); err != nil {
			return err
		}
	}
	if dir := r.workDir(s); dir != "" && s.Session == "" {
		_ = os.Remove(dir) // only if the block left nothing there
	}
	r.releaseSlot(s.ID)
	return r.Ledger.RemoveSandbox(s.ID)
}

// removeUnused is remove for a sandbox that its owner no longer needs. A local session's folder is all there is of its files,
// so it stays, as an orphan, unless they are to be deleted.
func (r *Runner) removeUnused(ctx context.Context, s ledger.Sandbox) error {
	session, err := r.Ledger.Session(s.Session)
	if err != nil && !errors.Is(err, ledger.ErrNotFound) {
		return err
	}
	if !r.holdsOnlyCopy(s.Profile, s.ID) || sessionSandbox(session).ID == s.ID && (mayDelete(session) || session.Made == nil) {
		return r.remove(ctx, s)
	}
	r.detach(s.ID)
	r.releaseSlot(s.ID)
	return r.Ledger.RemoveSandbox(s.ID)
}

func (r *Runner) holdsOnlyCopy(profile, id string) bool {
	p := r.Config.Profiles[profile]
	return p != nil && p.Backend == config.BackendLocal && strings.HasPrefix(id, sessionKey(""))
}

// removeIfRecorded removes the sandbox with that ID, if the ledger says that it may exist.
func (r *Runner) removeIfRecorded(ctx context.Context, id string) error {
	s, err := r.Ledger.Sandbox(id)
	if errors.Is(err, ledger.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return r.remove(ctx, s)
}

// Cleanup removes the sandbox of a block that had no session, once any run in it has ended.
func (r *Runner) Cleanup(ctx context.Context, block string) error {
	s := blockSandbox(block, "")
	unlock, err := r.locks.take(ctx, lockKey(s))
	if err != nil {
		return err
	}
	defer unlock()
	return r.removeIfRecorded(ctx, s.ID)
}
