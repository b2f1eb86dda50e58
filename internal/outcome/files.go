package outcome

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	// maxNames bounds the bytes of file names in an outcome.
	maxNames = 32 << 10
	// MaxFolders is the most folders that an outcome sums up.
	MaxFolders = 20
	// bulk is how many files a block must write in a folder before that is worth one line.
	bulk = 20
)

// Folder sums up the files that a block wrote in one folder.
type Folder struct {
	Name  string `json:"name"`
	Files int    `json:"files"`
	Size  int64  `json:"size"`
}

// toolFolders are filled by tools, and seldom hold a block's own output.
var toolFolders = []string{"node_modules", ".git", ".venv", "venv", "site-packages", "__pycache__", ".cache"}

// ListChanges lists the files that a block wrote and those that it deleted, each within its limit. before has the size
// of each file that was there when the block started, and exists reports whether one is still there.
func (o *Outcome) ListChanges(written []File, before map[string]int64, exists func(name string) bool) {
	for i, f := range written {
		written[i].Change = Created
		if _, existed := before[f.Name]; existed {
			written[i].Change = Changed
		}
	}
	o.ListFiles(written)
	var deleted []File
	for name, size := range before {
		if !exists(name) {
			deleted = append(deleted, File{Name: name, Size: size})
		}
	}
	o.Deleted = withinLimits(deleted)
	o.DeletedDropped = len(deleted) - len(o.Deleted)
}

// ListFiles sets Files, Folders and FilesDropped from all the files that a block wrote. A tool's folder takes one line,
// and so do the fullest other folders if the list is too long, so that they do not crowd out the rest.
func (o *Outcome) ListFiles(written []File) {
	all := len(written)
	written = o.sumUp(written, func() bool { return true }, func(parts []string) int {
		return slices.IndexFunc(parts, func(part string) bool { return slices.Contains(toolFolders, part) })
	})
	summed := func() (files int) {
		for _, folder := range o.Folders {
			files += folder.Files
		}
		return files
	}
	written = o.sumUp(written, func() bool { return all-summed() > MaxFiles }, func(parts []string) int { return min(len(parts), 1) - 1 })
	o.Files = withinLimits(written)
	o.FilesDropped = all - len(o.Files)
}

// withinLimits returns as many files as an outcome can list, by name. If some must go, the deepest do.
func withinLimits(files []File) (kept []File) {
	slices.SortFunc(files, func(a, b File) int {
		return cmp.Or(cmp.Compare(strings.Count(a.Name, "/"), strings.Count(b.Name, "/")), cmp.Compare(a.Name, b.Name))
	})
	names := 0
	for _, f := range files[:min(len(files), MaxFiles)] {
		if names += len(f.Name); names > maxNames {
			break
		}
		kept = append(kept, f)
	}
	slices.SortFunc(kept, func(a, b File) int { return cmp.Compare(a.Name, b.Name) })
	return kept
}

// sumUp moves files into Folders, the fullest folder first, for as long as that is wanted. It returns the others.
// depth is given the folders that a file is in, and says which to count it under, or -1.
func (o *Outcome) sumUp(files []File, wanted func() bool, depth func(folders []string) int) (rest []File) {
	groups := map[string][]File{}
	for _, f := range files {
		parts := strings.Split(f.Name, "/")
		folder := strings.Join(parts[:depth(parts[:len(parts)-1])+1], "/")
		groups[folder] = append(groups[folder], f)
	}
	fullestFirst := func(a, b string) int { return cmp.Or(len(groups[b])-len(groups[a]), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(groups), fullestFirst) {
		if name == "" || len(name) > 255 || len(groups[name]) < bulk || len(o.Folders) == MaxFolders || !wanted() {
			rest = append(rest, groups[name]...)
			continue
		}
		folder := Folder{Name: name, Files: len(groups[name])}
		for _, f := range groups[name] {
			folder.Size += f.Size
		}
		o.Folders = append(o.Folders, folder)
	}
	return rest
}
