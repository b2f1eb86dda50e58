package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/code/pyast"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// analysis is a block's code, and what was last read from it.
type analysis struct {
	program effects.Program
	// isQueued means that its files may be others by the time that it runs.
	isQueued bool
	report   effects.Report
	// against identifies the files that the report was made for. It is empty if nothing does.
	against string
}

// parser returns the one for a sandbox: its image's Python if its backend can start that, and otherwise this machine's.
func (op Op) parser(s signals.Sandbox) *pyast.Parser {
	key := "python3"
	if p := op.Config.Profiles[s.Profile]; p != nil && p.Venv != "" {
		key = filepath.Join(p.Venv, "bin", "python")
	}
	start := pyast.OnHost(key)
	if backend, ok := op.Backends[s.Profile].(interface {
		StartParser(ctx context.Context, imageID string, args []string) (io.ReadWriteCloser, error)
	}); ok {
		key, start = s.ImageID, func(ctx context.Context, args []string) (io.ReadWriteCloser, error) {
			if err := op.Life.Err(); err != nil {
				return nil, err
			}
			return backend.StartParser(ctx, s.ImageID, args)
		}
	}
	parser, _ := op.parsers.LoadOrStore(key, pyast.New(start)) // which starts nothing yet
	return parser.(*pyast.Parser)
}

// analyze reads a block's code against a session's files, unless it has been read against the same ones.
func (op Op) analyze(ctx context.Context, a analysis, s ledger.Session, checkpoint *workspace.Checkpoint) analysis {
	files, against := effects.Workspace{Unsettled: a.isQueued || len(s.Unsaved) > 0}, ""
	var open func(name string) (io.ReadCloser, int64, error)
	folder := workspace.HostFolder(op.workDir(sessionSandbox(s)))
	if folder == "" && isLocal(s) {
		folder = op.localWorkspace(s)
	}
	switch {
	case s.Name != "" && folder != "":
		entries, err := folder.Entries()
		for _, e := range entries {
			files.Files = append(files.Files, effects.File{Name: string(e.Name), IsFolder: e.Kind == tree.Folder, LinksTo: string(e.Target), UploadedBy: uploader(s, string(e.Name))})
		}
		files.Unlisted, open = err != nil, folder.Open
	case s.Made != nil && !tracksWorkspace(s):
		files.Unlisted = true
	default:
		// Uploading the same contents again changes only who is named.
		if against = checkpoint.ID + strconv.Itoa(s.UploadCount) + strconv.FormatBool(files.Unsettled); against == a.against {
			return a
		}
		files.Files = describeWorkspace(checkpoint)
		open = func(name string) (io.ReadCloser, int64, error) {
			entry, _ := checkpoint.Find(tree.Name(tree.Workspace + name))
			if entry.Size > effects.MaxRead { // which it would take long to check
				return nil, 0, errTooLarge
			}
			return op.Store.Contents(storeKey(s), entry.SHA256)
		}
	}
	files.Read = func(name string, limit int) ([]byte, error) {
		contents, size, err := open(name)
		if err != nil {
			return nil, err
		}
		defer contents.Close()
		if size > int64(limit) {
			return nil, errTooLarge
		}
		return io.ReadAll(io.LimitReader(contents, size))
	}
	a.report, a.against = effects.Analyze(ctx, a.program, files, op.parser(a.program.Sandbox)), against
	if missing := op.missingModules(ctx, a, checkpoint); len(missing) > 0 && !files.Unlisted && (!files.Unsettled || s.Name == "") {
		hint := fmt.Sprintf("%s: it imports %s, which neither the image nor the workspace has", display.FailureHint, display.Cut(strings.Join(missing, ", "), 200))
		a.report.Hints = append([]string{hint}, a.report.Hints...)
	}
	for i, e := range a.report.Effects {
		for _, text := range []*string{&e.Target, &e.File, &e.Why} {
			*text = strings.ToValidUTF8(op.Secrets.String(*text), "\ufffd")
		}
		a.report.Effects[i] = e
	}
	return a
}

// missingModules returns the modules that a block needs and that its image lacks, unless they could come from somewhere else.
func (op Op) missingModules(ctx context.Context, a analysis, checkpoint *workspace.Checkpoint) []string {
	p := op.Config.Profiles[a.program.Sandbox.Profile]
	if len(a.report.Needs) == 0 || p == nil || p.Backend != config.BackendDocker || p.Init != "" || p.Env["PYTHONPATH"] != "" || slices.ContainsFunc(p.Mounts, mayHoldModules) {
		return nil
	}
	needs := slices.DeleteFunc(slices.Clone(a.report.Needs), func(name string) bool { return name == "functions" && p.Helpers != "" })
	for _, e := range checkpoint.Under(tree.Home) {
		if _, installed, ok := strings.Cut(string(e.Name), "/site-packages/"); ok {
			if strings.HasSuffix(installed, ".pth") || strings.HasSuffix(installed, ".egg-link") {
				return nil
			}
			needs = slices.DeleteFunc(needs, func(name string) bool { return installed == name || strings.HasPrefix(installed, name+".") })
		}
	}
	missing, _ := op.parser(a.program.Sandbox).Missing(ctx, needs) // without an answer, nothing is plainly missing
	return missing
}

var errTooLarge = errors.New("the file is too large")

// uploader names who uploaded a file to a session that has no record of its files' writers.
func uploader(s ledger.Session, name string) string {
	for _, upload := range s.Uploads {
		if upload.Name == name || strings.HasSuffix(upload.Name, "/") && strings.HasPrefix(name, strings.TrimPrefix(upload.Name, "./")) {
			return upload.UploadedBy
		}
	}
	return ""
}

func describeWorkspace(checkpoint *workspace.Checkpoint) []effects.File {
	entries := checkpoint.Under(tree.Workspace)
	files := make([]effects.File, len(entries))
	for i, e := range entries {
		files[i] = effects.File{Name: string(e.Name[len(tree.Workspace):]), IsFolder: e.Kind == tree.Folder, LinksTo: string(e.Target), SameAs: string(e.SameAs), UploadedBy: e.By.UploadedBy}
		if first, found := slices.BinarySearchFunc(entries[:i], e.SameAs, func(e workspace.Entry, name tree.Name) int { return strings.Compare(string(e.Name), string(name)) }); found {
			files[first].SameAs = string(e.SameAs)
		}
	}
	return files
}

func mayHoldModules(m sandbox.Mount) bool {
	return strings.Contains(m.Target, "/lib") || strings.HasPrefix(m.Target, "/opt") || strings.HasPrefix(m.Target, "/workspace")
}
