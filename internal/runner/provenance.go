package runner

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// maxUses bounds the files that are named to an overseer.
const maxUses = 50

// view is what a waiting block was last told of its session's files.
type view struct {
	session  string
	mentions []string
	shown    [sha256.Size]byte
}

// View returns what an overseer should know of a session's files before deciding a block that mentions those names.
// The block is told to look again when that changes.
func (r *Runner) View(ctx context.Context, block, session string, mentions []string) (payload.FileView, error) {
	if err := r.awaitStored(ctx, inSession(session)); err != nil {
		return payload.FileView{}, err
	}
	r.viewMu.Lock()
	defer r.viewMu.Unlock()
	s, err := r.Ledger.Session(session)
	if err != nil {
		return payload.FileView{}, err
	}
	files := r.fileView(s, mentions)
	r.views[block] = view{session, mentions, fingerprint(files)}
	return files, nil
}

func fingerprint(files payload.FileView) [sha256.Size]byte {
	data, _ := json.Marshal(files) // it holds only plain values
	return sha256.Sum256(data)
}

func (r *Runner) forgetViews(blocks ...string) {
	r.viewMu.Lock()
	defer r.viewMu.Unlock()
	for _, block := range blocks {
		delete(r.views, block)
	}
}

// refreshViews wakes those of a session's waiting blocks whose view has changed, or is not known to this process.
func (r *Runner) refreshViews(session string) {
	blocks, err := r.Ledger.SessionBlocks(session)
	blocks = slices.DeleteFunc(blocks, func(b ledger.Block) bool { return r.running(b.ID) != nil })
	if err != nil || len(blocks) == 0 {
		return
	}
	r.viewMu.Lock()
	defer r.viewMu.Unlock()
	s, err := r.Ledger.Session(session)
	if err != nil {
		return
	}
	var stale []string
	for _, b := range blocks {
		v, known := r.views[b.ID]
		if known && v.shown != fingerprint(r.fileView(s, v.mentions)) || !known && r.inherited[b.ID] {
			stale = append(stale, b.ID)
		}
	}
	if len(stale) > 0 {
		go r.Cluster.Recheck(r.life, stale)
	}
}

func (r *Runner) label(entry workspace.Entry) string {
	return display.Cut(r.Secrets.String(entry.Label()), 300)
}

func (r *Runner) fileView(s ledger.Session, mentions []string) payload.FileView {
	files := payload.FileView{Uploads: s.Uploads, UploadCount: s.UploadCount, Notice: s.Notice}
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
		add(signals.Use{Name: r.label(entry), LinksTo: display.Cut(r.Secrets.String(string(entry.Target)), 300), Size: entry.Size, SHA256: entry.SHA256, Why: why, WrittenBy: *entry.By})
	}
	checkpoint := &workspace.Checkpoint{}
	if s.Checkpointed {
		if stored, err := r.Store.Load(storeKey(s)); err == nil {
			checkpoint = stored
		}
	}
	for _, entry := range checkpoint.Startup() {
		addEntry(entry, signals.UseStartup)
		if target, ok := checkpoint.LinkTarget(entry); ok {
			addEntry(target, signals.UseStartup)
		}
	}
	for _, name := range mentions {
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
	case s.Made == nil && r.workDir(sessionSandbox(s)) == "": // it has no files yet
	case !tracksWorkspace(s) && len(mentions) > 0:
		files.Untracked = "this profile does not track who wrote the workspace's files"
	case len(s.Unsaved) > 0:
		files.Untracked = "the latest changes to the session's files could not be saved yet, so their writers are not shown, and they would be lost with its sandbox"
	}
	return files
}
