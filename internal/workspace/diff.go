package workspace

import (
	"bufio"
	"bytes"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace/patch"
)

// Diff returns what differs between two of the history's checkpoints, under a folder of the workspace or ".", and outside .git.
// With forGit it includes binary files, and leaves out what git ignores. It closes the history when it ends.
func (h *History) Diff(from, to *Checkpoint, folder string, forGit bool) io.ReadCloser {
	return tree.Pipe(func(w io.Writer) error {
		defer h.Close()
		return h.writeDiff(w, from, to, path.Join(tree.Workspace, folder)+"/", forGit)
	})
}

func (h *History) open(e tree.Entry) (io.ReadCloser, error) {
	contents, _, err := h.store.contents(h.Key, e.SHA256)
	return contents, err
}

func (h *History) writeDiff(w io.Writer, from, to *Checkpoint, prefix string, forGit bool) error {
	out := patch.Writer{To: bufio.NewWriterSize(w, 64<<10), Open: h.open, Binary: forGit}
	rules := ignoreRules{history: h, files: to, patterns: map[string][]gitignore.Pattern{}, tracked: map[string]map[string]bool{}}
	var changes, ignored []change
	for _, c := range from.changesTo(to) {
		name, inside := strings.CutPrefix(string(c.name()), prefix)
		switch {
		case !inside || c.effect() == "" || slices.Contains(strings.Split(name, "/"), ".git"):
		case !rules.ignores(string(c.name())):
			changes = append(changes, c)
		case !forGit:
			ignored = append(ignored, c)
		}
	}
	for _, c := range append(changes, ignored...) { // so that a tool's cache does not bury the change that matters
		var sides [2]tree.Entry
		for i, e := range []Entry{c.old, c.now} {
			if isFileOrLink(e) {
				sides[i] = e.Entry
			}
		}
		if err := out.File(strings.TrimPrefix(string(c.name()), prefix), sides[0], sides[1]); err != nil {
			return err
		}
	}
	return out.To.Flush()
}

// ignoreRules reads what git would ignore from a checkpoint's own files. Both maps are by folder.
type ignoreRules struct {
	history  *History
	files    *Checkpoint
	patterns map[string][]gitignore.Pattern
	tracked  map[string]map[string]bool
}

// read returns nothing for a file that is missing, damaged or very large, so that no change is left out because of it.
func (r ignoreRules) read(name string) (data []byte) {
	if e, _ := r.files.Find(tree.Name(name)); e.Kind == tree.File && e.Size < 64<<20 {
		if contents, err := r.history.open(e.Entry); err == nil {
			defer contents.Close()
			data, _ = io.ReadAll(contents)
		}
	}
	return data
}

func (r ignoreRules) patternsIn(folder string) []gitignore.Pattern {
	if _, known := r.patterns[folder]; !known {
		r.patterns[folder] = nil
		for _, file := range []string{"/.git/info/exclude", "/.gitignore"} {
			for line := range strings.Lines(strings.TrimPrefix(string(r.read(folder+file)), "\ufeff")) {
				if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
					r.patterns[folder] = append(r.patterns[folder], gitignore.ParsePattern(line, strings.Split(folder, "/")))
				}
			}
		}
	}
	return r.patterns[folder]
}

// tracks reports whether a repository in a folder has a file in its index.
func (r ignoreRules) tracks(folder, name string) bool {
	if r.tracked[folder] == nil {
		r.tracked[folder] = map[string]bool{}
		var listed index.Index
		_ = index.NewDecoder(bytes.NewReader(r.read(folder + "/.git/index"))).Decode(&listed) // the entries come before what it may not know
		for _, e := range listed.Entries {
			r.tracked[folder][e.Name] = true
		}
	}
	return r.tracked[folder][name]
}

func (r ignoreRules) ignores(name string) (ignored bool) {
	parts := strings.Split(name, "/")
	var patterns []gitignore.Pattern
	for depth := 1; depth < len(parts); depth++ {
		folder := strings.Join(parts[:depth], "/")
		if r.tracks(folder, name[len(folder)+1:]) {
			return false
		}
		patterns = append(patterns, r.patternsIn(folder)...)
		// Nothing in an ignored folder can be brought back.
		ignored = ignored || gitignore.NewMatcher(patterns).Match(parts[:depth+1], depth+1 < len(parts))
	}
	return ignored
}
