package session

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// maxUses bounds the files that are named to an overseer.
const maxUses = 50

// view is what a waiting block was last told of its session's files.
type view struct {
	analysis
	shown   [sha256.Size]byte
	uploads []signals.File
}

// Program returns the code of a block that waits in a session, if this process has it.
func (h *Host) Program(block, session string) (effects.Program, bool) {
	if session == "" {
		return effects.Program{}, false
	}
	o := h.owner(sessionKey(session))
	o.viewMu.Lock()
	defer o.viewMu.Unlock()
	v, known := o.views[block]
	return v.program, known
}

// ViewAlone is View for a block with no session.
func (op Op) ViewAlone(ctx context.Context, program effects.Program) payload.FileView {
	report := op.analyze(ctx, analysis{program: program, isQueued: true}, ledger.Session{}, &workspace.Checkpoint{}).report
	return payload.FileView{Effects: report.Effects, CodeHints: report.Hints}
}

// View returns what an overseer should know of a block and its session's files before deciding. isQueued says that another block
// must run first. The block is told to look again when the view changes. If knownUploads is the hash of the list that it was
// given last, it gets only the changes to that list.
func (op Op) View(ctx context.Context, block, session string, program effects.Program, isQueued bool, knownUploads string) (payload.FileView, error) {
	if err := op.AwaitSaved(ctx, sessionKey(session)); err != nil {
		return payload.FileView{}, err
	}
	o := op.owner(sessionKey(session))
	o.viewMu.Lock()
	defer o.viewMu.Unlock()
	s, err := op.Ledger.Session(session)
	if err != nil {
		return payload.FileView{}, err
	}
	a := o.views[block].analysis
	if a.isQueued != isQueued || a.program.Sandbox.Settings != program.Sandbox.Settings {
		a = analysis{program: program, isQueued: isQueued}
	}
	files := op.fileView(ctx, s, &a)
	// The blocks that are up to date share one list.
	if !slices.Equal(o.uploads, files.Uploads) {
		o.uploads = files.Uploads
	}
	last := o.views[block].uploads
	if o.views[block] = (view{a, fingerprint(files), o.uploads}); knownUploads == payload.HashUploads(last) {
		files = files.Since(last)
	}
	return files, nil
}

// viewAtStart is the view of a block that is about to start. Its code is read again only if files have changed since it was shown.
func (op Op) viewAtStart(ctx context.Context, block string, s ledger.Session, program effects.Program) payload.FileView {
	o := op.owner(sessionKey(s.Name))
	o.viewMu.Lock()
	a := o.views[block].analysis
	o.viewMu.Unlock()
	a.program = program
	if !tracksWorkspace(s) && a.report.Effects != nil { // there is nothing to list
		return payload.FileView{CodeHints: a.report.Hints}
	}
	return op.fileView(ctx, s, &a)
}

func fingerprint(files payload.FileView) [sha256.Size]byte {
	data, _ := json.Marshal(files) // it holds only plain values
	return sha256.Sum256(data)
}

func (h *Host) forgetView(session, block string) {
	if session != "" {
		o := h.owner(sessionKey(session))
		o.viewMu.Lock()
		defer o.viewMu.Unlock()
		delete(o.views, block)
	}
}

// refreshViews wakes those of a session's waiting blocks whose view has changed, or is not known to this process.
func (op Op) refreshViews(session string) {
	blocks, err := op.Ledger.SessionBlocks(session)
	op.with(sessionKey(session), func(o *owner) {
		blocks = slices.DeleteFunc(blocks, func(b ledger.Block) bool { return b.ID == o.running })
	})
	if err != nil || len(blocks) == 0 {
		return
	}
	// Reading their code again must not hold up the session's next block.
	go func() {
		var stale []string
		for _, b := range blocks {
			// What the overseer of an approved block was shown stays on the record.
			if b.Approved == 0 && op.Life.Err() == nil && op.isStale(session, b.ID) {
				stale = append(stale, b.ID)
			}
		}
		if len(stale) > 0 {
			op.Cluster.Recheck(op.Life, stale)
		}
	}()
}

func (op Op) isStale(session, block string) bool {
	o := op.owner(sessionKey(session))
	o.viewMu.Lock()
	defer o.viewMu.Unlock()
	v, known := o.views[block]
	s, err := op.Ledger.Session(session)
	if !known || err != nil {
		return err == nil
	}
	files := op.fileView(op.Life, s, &v.analysis)
	o.views[block] = v
	return v.shown != fingerprint(files)
}

func (op Op) label(entry workspace.Entry) string {
	return display.Cut(op.Secrets.String(entry.Label()), 300)
}

// fileView brings an analysis up to date, and returns the view.
func (op Op) fileView(ctx context.Context, s ledger.Session, a *analysis) payload.FileView {
	checkpoint := &workspace.Checkpoint{}
	if s.Checkpointed {
		if stored, err := op.Store.Load(storeKey(s)); err == nil {
			checkpoint = stored
		}
	}
	*a = op.analyze(ctx, *a, s, checkpoint)
	files := payload.FileView{Uploads: s.Uploads, UploadCount: s.UploadCount, Notice: s.Notice, Effects: a.report.Effects, CodeHints: a.report.Hints, Undoable: op.keepsHistory(s)}
	add := func(use signals.Use) {
		if slices.ContainsFunc(files.Uses, func(other signals.Use) bool { return other.Name == use.Name }) {
			return
		} else if len(files.Uses) == maxUses {
			files.UsesDropped++
			return
		}
		files.Uses = append(files.Uses, use)
	}
	addEntry := func(entry workspace.Entry, why signals.UseWhy) {
		add(signals.Use{Name: op.label(entry), LinksTo: display.Cut(op.Secrets.String(string(entry.Target)), 300), Size: entry.Size, SHA256: entry.SHA256, Why: why, WrittenBy: *entry.By,
			Uploaded: checkpoint.Original(entry).SHA256})
	}
	for _, entry := range checkpoint.Startup() {
		addEntry(entry, signals.UseStartup)
		if target, ok := checkpoint.LinkTarget(entry); ok {
			addEntry(target, signals.UseStartup)
		}
	}
	for _, name := range a.report.Uses {
		if entry, err := checkpoint.Resolve(name); err == nil && entry.Kind == tree.File {
			addEntry(entry, signals.UseNamed)
		}
	}
	files.Uploads = slices.DeleteFunc(slices.Clone(s.Uploads), func(upload signals.File) bool {
		if at := slices.IndexFunc(s.Overwritten, func(u signals.Use) bool { return u.Name == upload.Name }); at >= 0 && s.Overwritten[at].SHA256 != upload.SHA256 {
			add(s.Overwritten[at])
			return true
		} else if !tracksWorkspace(s) || len(s.Unsaved) > 0 {
			return false
		}
		if strings.HasSuffix(upload.Name, "/") {
			inside := checkpoint.Under(tree.Name(path.Join(tree.Workspace, upload.Name) + "/"))
			for _, entry := range inside {
				if entry.Kind != tree.Folder && entry.By.Block != "" {
					addEntry(entry, signals.UseOverwritten)
				}
			}
			return len(inside) == 0
		}
		entry, exists := checkpoint.Find(tree.Name(tree.Workspace + upload.Name))
		changed := exists && entry.Kind != tree.Folder && entry.SHA256 != upload.SHA256
		if changed {
			addEntry(entry, signals.UseOverwritten)
		}
		return changed || !exists
	})
	switch {
	case s.Made == nil && op.workDir(sessionSandbox(s)) == "": // it has no files yet
	case !tracksWorkspace(s) && len(a.report.Uses) > 0:
		files.Untracked = "this profile does not track who wrote the workspace's files"
	case len(s.Unsaved) > 0:
		files.Untracked = "the latest changes to the session's files could not be saved yet, so their writers are not shown, and they would be lost with its sandbox"
	}
	return files
}
