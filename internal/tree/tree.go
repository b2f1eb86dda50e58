// Package tree describes a tree of files, and moves one as a tar archive. The guest, the worker and the command line all
// use it, so like the guest it needs only the standard library.
package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

// The two folders of a sandbox that are kept. Between a worker and a sandbox, each name starts with one of them.
const (
	Workspace = "workspace/"
	Home      = "home/"
)

// MaxName is the longest name in bytes.
const MaxName = 4096

// Name is a relative path with slashes. It may hold bytes that are not UTF-8, so JSON has it percent-encoded.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(n))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*n = Name(name)
	return err
}

// Valid reports whether a name is clean, and stays below the folder that it starts from.
func (n Name) Valid() bool {
	name := string(n)
	return name != "." && len(name) <= MaxName && path.Clean(name) == name && filepath.IsLocal(name) && !strings.ContainsRune(name, 0)
}

// Kind is what an entry is. Pipes, sockets and devices are left out of a tree.
type Kind string

// The values of [Kind].
const (
	File   Kind = "file"
	Folder Kind = "folder"
	Link   Kind = "link"
)

// Entry is one file, folder or symbolic link.
type Entry struct {
	Name Name `json:"name"`
	Kind Kind `json:"kind"`
	// Mode has the permission bits, and Modified is in Unix nanoseconds. A link has neither.
	Mode     fs.FileMode `json:"mode,omitempty"`
	Modified int64       `json:"modified,omitempty"`
	Size     int64       `json:"size,omitempty"`
	SHA256   string      `json:"sha256,omitempty"`
	Target   Name        `json:"target,omitempty"`
	// Holes is how many of a file's bytes take no room when it is written by [CopySparse]. Zero may mean that it is not known.
	Holes int64 `json:"holes,omitempty"`
	// SameAs is set in a hard link, and is the first of that file's names.
	SameAs Name `json:"same_as,omitempty"`
}

// Changes is how a sandbox's files differ from those of an earlier scan.
type Changes struct {
	// Token names this scan, for the next one to start from.
	Token string `json:"token"`
	// Whole means that the earlier scan was not known, and that Changed is everything.
	Whole   bool    `json:"whole,omitempty"`
	Changed []Entry `json:"changed,omitempty"`
	Removed []Name  `json:"removed,omitempty"`
	// LeftOut describes some of the files that have changed and cannot be kept.
	LeftOut []string `json:"left_out,omitempty"`
}

// Describe returns the entry, without a hash, for what is at a name under root. It reports false for a special file.
func Describe(root *os.Root, name string, info fs.FileInfo) (Entry, bool) {
	entry := Entry{Name: Name(name), Kind: Folder, Mode: info.Mode().Perm(), Modified: info.ModTime().UnixNano()}
	switch info.Mode().Type() {
	case fs.ModeDir:
	case 0:
		entry.Kind, entry.Size = File, info.Size()
	case fs.ModeSymlink:
		target, err := root.Readlink(name)
		return Entry{Name: entry.Name, Kind: Link, Target: Name(target)}, err == nil
	default:
		return entry, false
	}
	return entry, true
}

// ErrTooDeep means that a folder's name is longer than [MaxName].
var ErrTooDeep = fmt.Errorf("its name is longer than %d bytes", MaxName)

// Listed returns a name as JSON shows it, with U+FFFD for each byte that is not UTF-8.
func (n Name) Listed() string { return string([]rune(string(n))) }

// Unlisted returns the one of some names that is listed in that way. If none is, or several are, it returns listed and false.
func Unlisted(listed string, names iter.Seq[string]) (string, bool) {
	var found []string
	for name := range names {
		if name == listed {
			return name, true
		} else if !utf8.ValidString(name) && Name(name).Listed() == listed {
			found = append(found, name)
		}
	}
	if len(found) != 1 {
		return listed, false
	}
	return found[0], true
}

// Walk visits everything below dir, each folder before its contents, and follows no link. Unlike fs.WalkDir it takes names
// that are not UTF-8. It goes on past a folder that cannot be read, and returns the first such error. That is
// [ErrTooDeep] only if there was no other.
func Walk(root *os.Root, dir string, visit func(name string, info fs.FileInfo)) error {
	if len(dir) > MaxName {
		return fmt.Errorf("%.60q…: %w", dir, ErrTooDeep)
	}
	// The dot makes this fail, and not block, if a named pipe has taken the folder's place.
	f, err := root.Open(dir + "/.")
	if err != nil {
		return err
	}
	infos, err := f.Readdir(-1)
	f.Close()
	for _, info := range infos {
		name := strings.TrimPrefix(dir+"/"+info.Name(), "./")
		visit(name, info)
		if !info.IsDir() {
			continue
		} else if below := Walk(root, name, visit); below != nil && (err == nil || errors.Is(err, ErrTooDeep)) {
			err = below
		}
	}
	return err
}

// StaysInside reports whether a link is sure to lead nowhere above the folder that its name starts from.
func (e Entry) StaysInside() bool {
	// After another link, ".." could climb further than it seems to. So it may come only at the start.
	descending := false
	for part := range strings.SplitSeq(string(e.Target), "/") {
		if part == ".." && descending {
			return false
		}
		descending = descending || part != ".." && part != "." && part != ""
	}
	target := string(e.Target)
	return target != "" && !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(string(e.Name)), target))
}

// Sort puts entries in the order of their names, which has each folder before its contents.
func Sort(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
}
