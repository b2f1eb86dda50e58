package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"unicode/utf8"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/local"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

const maxFileName = 255

// ErrSessionUnusable means that a session is closed or lost, or that its profile has changed.
var ErrSessionUnusable = errors.New("the session cannot be used")

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == "." || len(name) > maxFileName {
		return fmt.Errorf("%w: a name must be a relative path inside the workspace, in UTF-8, of at most %d bytes", backends.ErrRefused, maxFileName)
	}
	return nil
}

// usable returns a session that files can be moved in. A session that has a sandbox keeps the image that it has.
func (op Op) usable(ctx context.Context, name string) (ledger.Session, error) {
	s, err := op.Ledger.Session(name)
	if err != nil {
		return s, err
	}
	if op.Config.Profiles[s.Profile] == nil {
		return s, fmt.Errorf("%w: its profile %s is no longer configured", ErrSessionUnusable, s.Profile)
	}
	c := Claimant{Session: name, Submitter: s.Owner}
	if s.Made != nil {
		c.Sandbox = *s.Made
	}
	s, stop, err := op.Check(ctx, c)
	if stop != nil {
		err = fmt.Errorf("%w: %s", ErrSessionUnusable, stop.Reason)
	}
	return s, err
}

// source returns a session's workspace: its host folder, its checkpoint if that is up to date, or else its sandbox's.
func (op Op) source(ctx context.Context, from Selection) (workspace.Source, error) {
	if from.Kept || from.Block != "" {
		return op.earlierSource(ctx, from)
	}
	session := from.Session
	if err := op.AwaitSaved(ctx, sessionKey(session)); err != nil {
		return nil, err
	}
	s, err := op.Ledger.Session(session)
	if err != nil {
		return nil, err
	}
	if s.Status != signals.SessionClosed {
		op.Touch(session)
		if dir := op.workDir(sessionSandbox(s)); dir != "" {
			return workspace.HostFolder(dir), nil
		} else if isLocal(s) && s.Status == signals.SessionOpen {
			return op.localWorkspace(s), nil
		} else if tracksWorkspace(s) && (!isAwake(s) || len(s.Unsaved) == 0 && op.runningIn(session) == "") {
			return op.Store.Source(storeKey(s))
		}
	}
	if s, err = op.usable(ctx, session); err != nil {
		return nil, err
	} else if s.Made == nil {
		return workspace.HostFolder(""), nil
	} else if s.Asleep && tracksWorkspace(s) { // its sandbox has just been found to be lost
		return op.Store.Source(storeKey(s))
	}
	box := op.Connection(sessionSandbox(s))
	if box == nil {
		if box, err = op.Reach(ctx, sessionSandbox(s)); err != nil {
			return nil, err
		}
	}
	return sandboxSource{ctx, op, session, box}, nil
}

func (op Op) localWorkspace(s ledger.Session) workspace.HostFolder {
	return workspace.HostFolder(local.Workspace(op.Dir.Path(LocalFolder, sessionPrefix+s.Name+"+"+s.Generation)))
}

// sandboxSource is a workspace that is read from its session's sandbox.
type sandboxSource struct {
	ctx     context.Context
	op      Op
	session string
	box     backends.Sandbox
}

func (sandboxSource) Close() {}

func (s sandboxSource) Open(name string) (io.ReadCloser, int64, error) {
	// Only a scan lists such a name, and only a folder's download asks for it, which knows its size.
	if scannable, ok := s.box.(sandbox.Checkpointer); ok && !utf8.ValidString(name) {
		contents, err := scannable.Pack(s.ctx, []tree.Name{tree.Name(tree.Workspace + name)})
		return contents, -1, err
	}
	return s.box.Get(s.ctx, name)
}

// Entries lists only the plain files while a block runs in the sandbox, or if that cannot be scanned.
func (s sandboxSource) Entries() (entries []tree.Entry, err error) {
	if scannable, ok := s.box.(sandbox.Checkpointer); ok {
		var all *workspace.Checkpoint
		_ = s.op.doIfIdle(sessionKey(s.session), func(Turn) (err error) { // failing that, the plain files will do
			all, err = new(workspace.Checkpoint).Next(s.ctx, scannable, signals.Writer{})
			return err
		})
		if all != nil {
			return all.Workspace(), nil
		}
	}
	files, err := s.box.Files(s.ctx)
	for _, f := range files {
		entries = append(entries, tree.Attributes{Modified: f.Modified, Executable: f.Executable}.File(f.Name, f.Size))
	}
	return entries, err
}

// Get opens a file, a folder or a patch. The size of the last two is not known, and is given as -1.
func (op Op) Get(ctx context.Context, from Selection) (contents io.ReadCloser, size int64, err error) {
	if from.SHA256 != "" {
		s, err := op.Ledger.Session(from.Session)
		if err != nil {
			return nil, 0, err
		}
		return op.Store.Contents(storeKey(s), from.SHA256)
	} else if err := checkFileName(from.Name); err != nil && (from.Name != "." || !from.IsFolder && !from.IsDiff) {
		return nil, 0, err
	}
	switch size = -1; {
	case from.IsDiff:
		contents, err = op.diff(ctx, from)
	case from.IsFolder:
		var source workspace.Source
		if source, err = op.source(ctx, from); err == nil {
			contents, err = workspace.Archive(source, from.Name)
		}
	default:
		contents, size, err = op.getFile(ctx, from)
	}
	if err != nil {
		return nil, 0, err
	}
	return tree.AttributesOf(contents).Attach(download{contents, func() { op.Touch(from.Session) }}), size, nil
}

func (op Op) getFile(ctx context.Context, from Selection) (io.ReadCloser, int64, error) {
	open := func() (io.ReadCloser, int64, error) {
		source, err := op.source(ctx, from)
		if err != nil {
			return nil, 0, err
		}
		defer source.Close()
		return source.Open(from.Name)
	}
	contents, size, err := open()
	if errors.Is(err, workspace.ErrDamaged) && op.repairIfIdle(ctx, from.Session) {
		return open()
	}
	return contents, size, err
}

// repairIfIdle is saveLast for a session that may be asleep or in use. It reports whether it was done.
func (op Op) repairIfIdle(ctx context.Context, session string) (repaired bool) {
	_ = op.doIfIdle(sessionKey(session), func(t Turn) error {
		s, err := t.Ledger.Session(session)
		repaired = err == nil && canSleep(s) && s.Checkpointed && t.saveLast(ctx, s) == nil
		return nil
	})
	return repaired
}

// Output opens a file that was kept for a block.
func (op Op) Output(ctx context.Context, block, hash string) (io.ReadCloser, int64, error) {
	claim, _ := op.Ledger.Claimed(block) // without one, nothing of it is being stored
	if err := op.AwaitSaved(ctx, OwnerFor(block, claim.Sandbox.Session)); err != nil {
		return nil, 0, err
	}
	return op.Store.Output(block, hash)
}

// download keeps a session from going idle while it is read.
type download struct {
	io.ReadCloser
	touch func()
}

func (d download) Read(p []byte) (int, error) {
	d.touch()
	return d.ReadCloser.Read(p)
}

// Files lists the plain files in a session's workspace, with their hashes where those are known.
func (op Op) Files(ctx context.Context, from Selection) ([]signals.File, error) {
	files := []signals.File{}
	source, err := op.source(ctx, from)
	if err != nil {
		return files, err
	}
	defer source.Close()
	entries, err := source.Entries()
	for _, entry := range entries {
		if entry.Kind == tree.File {
			files = append(files, signals.File{Name: string(entry.Name), Size: entry.Size, SHA256: entry.SHA256})
		}
	}
	return files, err
}
