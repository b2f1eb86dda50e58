package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// Selection chooses what to read of a session's files. With only Session, that is the workspace as it is now.
type Selection struct {
	Session string
	// Name is a file's or a folder's in the workspace. A folder's may be ".".
	Name string
	// IsFolder asks for a tar archive. IsDiff asks for a patch of a folder: what Block changed, or else all since the uploads.
	IsFolder, IsDiff bool
	// Block chooses the files as it left them or, with Before, as it found them.
	Block  string
	Before bool
	// SHA256 chooses the file with those contents, from anywhere in the history.
	SHA256 string
	// Kept chooses the files that were kept at the latest restart or close.
	Kept bool
}

// keptKeys lists the keys that are kept from the restarts and closes of a session, the latest first.
func (op Op) keptKeys(name string) []string {
	until := map[string]time.Time{}
	current, _ := op.Ledger.Session(name) // it may have been forgotten
	for _, key := range op.Store.Keys() {
		if !strings.HasPrefix(key, sessionPrefix+name+"+") || key == storeKey(current) && current.Status != signals.SessionClosed {
			continue
		} else if end, known := op.Store.Expiry(key); known && time.Now().Before(end) {
			until[key] = end
		}
	}
	return slices.SortedFunc(maps.Keys(until), func(a, b string) int { return until[b].Compare(until[a]) })
}

func (op Op) openKept(name string) (*workspace.History, error) {
	keys := op.keptKeys(name)
	if len(keys) == 0 {
		return nil, ErrNotKept
	}
	return op.Store.History(keys[0])
}

var (
	// ErrNoHistory means that a session has no record of its earlier files.
	ErrNoHistory = errors.New("the session has no history")
	// ErrNotKept means that nothing is kept from a session's restarts and closes.
	ErrNotKept = errors.New("no files are kept from a restart or close of the session: either it had none, or its files are gone because they were purged, " +
		"recovered, older than keep_closed or only for one run; `countersign orphans` lists those of sessions that ended otherwise")
)

// keepsHistory reports whether a session's workspace is in its checkpoints, or will be once it has one.
func (op Op) keepsHistory(s ledger.Session) bool {
	p := op.Config.Profiles[s.Profile]
	return tracksWorkspace(s) || s.Made == nil && p != nil && p.KeepsCheckpoints() && p.WorkDir == ""
}

// checkHistory refuses a session whose workspace is not in its checkpoints.
func (op Op) checkHistory(s ledger.Session) error {
	switch {
	case tracksWorkspace(s):
		return nil
	case op.keepsHistory(s):
		return fmt.Errorf("%w: it has had no block or upload since it was opened or restarted", ErrNoHistory)
	case op.workDir(sessionSandbox(s)) != "":
		return fmt.Errorf("%w: its workspace is a work_dir, of which no copies are kept, so use git in that folder", ErrNoHistory)
	}
	return fmt.Errorf("%w: its profile %s keeps no checkpoints, so only a block can change its files", ErrNoHistory, s.Profile)
}

// history opens the history that a selection is from.
func (op Op) history(ctx context.Context, from Selection) (*workspace.History, error) {
	if from.Kept {
		return op.openKept(from.Session)
	} else if err := op.AwaitSaved(ctx, sessionKey(from.Session)); err != nil {
		return nil, err
	}
	s, err := op.Ledger.Session(from.Session)
	if err := cmp.Or(err, op.checkHistory(s)); err != nil {
		return nil, err
	} else if from.IsDiff && from.Block == "" && len(s.Unsaved) > 0 {
		return nil, errUnsaved
	}
	op.Touch(s.Name)
	return op.Store.History(storeKey(s))
}

var errUnsaved = fmt.Errorf("%w: its latest changes have not been saved yet: try again in a minute, and see `countersign alerts` if that goes on", ErrSessionUnusable)

func explainNoStep(err error) error {
	if errors.Is(err, workspace.ErrNoStep) {
		return fmt.Errorf("%w: it has not run, came before a restart, or has given way to later steps: see `countersign session log`", err)
	}
	return err
}

// around returns the checkpoints before and after a block or, with no block, the uploads and the current one.
func around(h *workspace.History, block string) (before, after *workspace.Checkpoint, err error) {
	if block == "" {
		return h.Head.Uploads(), h.Head, nil
	}
	first, last, err := h.Find(block, 0)
	if err != nil {
		return nil, nil, explainNoStep(err)
	} else if before, err = h.Before(first); err != nil {
		return nil, nil, err
	}
	after, err = h.Before(last + 1)
	return before, after, err
}

// earlierSource returns a workspace from a session's history.
func (op Op) earlierSource(ctx context.Context, from Selection) (workspace.Source, error) {
	h, err := op.history(ctx, from)
	if err != nil {
		return nil, err
	}
	before, after, err := around(h, from.Block)
	if err != nil {
		h.Close()
		return nil, err
	} else if from.Before {
		return h.Source(before), nil
	}
	return h.Source(after), nil
}

func (op Op) diff(ctx context.Context, from Selection) (io.ReadCloser, error) {
	h, err := op.history(ctx, from)
	if err != nil {
		return nil, err
	}
	before, after, err := around(h, from.Block)
	if prefix := tree.Name(path.Join(tree.Workspace, from.Name) + "/"); err == nil && from.Name != "." && len(before.Under(prefix))+len(after.Under(prefix)) == 0 {
		err = fmt.Errorf("%w: the workspace has no such folder: see `countersign files ls`", backends.ErrRefused)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h.Diff(before, after, from.Name, from.Block == ""), nil
}

// Steps lists the steps in a session's history, the oldest first.
func (op Op) Steps(ctx context.Context, from Selection) ([]signals.Step, error) {
	if s, err := op.Ledger.Session(from.Session); err == nil && s.Made == nil && !from.Kept {
		return []signals.Step{}, nil
	}
	h, err := op.history(ctx, from)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	return h.Since(0), nil
}

// retire keeps the files of a session that was closed or restarted on purpose, for as long as keep_closed says. A session that
// was opened for one batch or one run has none to keep, since its blocks' files are kept by themselves.
func (op Op) retire(s ledger.Session) error {
	key := storeKey(s)
	if _, known := op.Store.Expiry(key); known {
		return nil
	}
	if h, err := op.Store.History(key); err == nil {
		steps := h.Since(0)
		h.Close()
		temporary := slices.ContainsFunc(steps, func(step signals.Step) bool { return step.Block != "" && !signals.IsNamedSession(s.Name, step.Block) })
		if temporary || len(h.Head.Entries) == 0 && !slices.ContainsFunc(steps, func(step signals.Step) bool { return step.Deleted > 0 }) {
			return op.Store.Delete(key)
		}
	} else if op.Store.Size(key) == 0 {
		return op.Store.Delete(key)
	}
	return op.Store.KeepUntil(key, time.Now().Add(op.Config.KeepClosed.Duration))
}

// Purge deletes all that is kept from a session's restarts and closes.
func (op Op) Purge(ctx context.Context, name string) error {
	return op.do(ctx, sessionKey(name), func(t Turn) (err error) {
		for _, key := range t.keptKeys(name) {
			err = cmp.Or(err, t.Store.Delete(key))
		}
		return err
	})
}
