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
	// If some must go, the deepest do.
	slices.SortFunc(written, func(a, b File) int {
		return cmp.Or(cmp.Compare(strings.Count(a.Name, "/"), strings.Count(b.Name, "/")), cmp.Compare(a.Name, b.Name))
	})
	o.Files = nil
	for names := 0; len(o.Files) < min(len(written), MaxFiles); {
		next := written[len(o.Files)]
		if names += len(next.Name); names > maxNames {
			break
		}
		o.Files = append(o.Files, next)
	}
	slices.SortFunc(o.Files, func(a, b File) int { return cmp.Compare(a.Name, b.Name) })
	o.FilesDropped = all - len(o.Files)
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
