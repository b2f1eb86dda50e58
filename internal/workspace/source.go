package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/tree"
)

// Source is a workspace that can be read, wherever its files are. Names are relative to it.
type Source interface {
	// Entries lists everything, in the order of the names.
	Entries() ([]tree.Entry, error)
	// Open opens a plain file, and follows no link out of the workspace. It may return backends.ErrNoFile or backends.ErrRefused.
	Open(name string) (contents io.ReadCloser, size int64, err error)
	Close()
}

var errNotPlain = fmt.Errorf("%w: it is not a plain file", backends.ErrRefused)

// Source returns the workspace of a key's checkpoint.
func (s *Store) Source(key string) (Source, error) {
	h, err := s.openHead(key)
	if err != nil {
		return nil, err
	}
	return h.Source(h.Head), nil
}

// Source returns the workspace of one of the history's checkpoints. Closing it closes the history.
func (h *History) Source(c *Checkpoint) Source { return stored{h, c} }

type stored struct {
	*History
	checkpoint *Checkpoint
}

func (s stored) Entries() ([]tree.Entry, error) { return s.checkpoint.Workspace(), nil }

func (s stored) Open(name string) (io.ReadCloser, int64, error) {
	entry, err := s.checkpoint.Resolve(s.checkpoint.Unlisted(name))
	if err != nil {
		return nil, 0, err
	} else if entry.Kind != tree.File {
		return nil, 0, errNotPlain
	}
	contents, size, err := s.store.contents(s.Key, entry.SHA256)
	if err != nil {
		return nil, 0, err
	}
	return entry.Attributes().Attach(contents), size, nil
}

// Workspace returns the entries in the workspace, named relative to it.
func (c *Checkpoint) Workspace() (entries []tree.Entry) {
	for _, e := range c.Entries {
		if name, ok := strings.CutPrefix(string(e.Name), tree.Workspace); ok {
			e.Name, e.SameAs = tree.Name(name), ""
			entries = append(entries, e.Entry)
		}
	}
	return entries
}

// HostFolder is a workspace that is a folder on this machine. One that does not exist is empty.
type HostFolder string

// Entries implements Source.
func (h HostFolder) Entries() (entries []tree.Entry, err error) {
	root, err := os.OpenRoot(string(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer root.Close()
	err = tree.Walk(root, ".", func(name string, info fs.FileInfo) {
		if entry, ok := tree.Describe(root, name, info); ok && !strings.HasPrefix(info.Name(), tree.PartialPrefix) {
			entries = append(entries, entry)
		}
	})
	tree.Sort(entries)
	return entries, err
}

// Open implements Source.
func (h HostFolder) Open(name string) (io.ReadCloser, int64, error) {
	if strings.ContainsRune(name, utf8.RuneError) {
		entries, _ := h.Entries() // what cannot be listed cannot be opened
		name, _ = tree.Unlisted(name, namesOf(entries))
	}
	root, err := os.OpenRoot(string(h))
	var f *os.File
	if err == nil {
		defer root.Close()
		f, err = root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe would block
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, backends.ErrNoFile
	} else if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", backends.ErrRefused, err)
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, errNotPlain
	}
	return f, info.Size(), nil
}

// Close implements Source.
func (HostFolder) Close() {}

// Archive returns one of a source's folders, or "." for all, as a tar archive with names relative to that folder.
// It closes the source when the archive ends. A file whose stored contents are damaged is left out, and the archive then
// ends in a tree.ErrIncomplete that names it.
func Archive(source Source, folder string) (io.ReadCloser, error) {
	all, err := source.Entries()
	prefix := strings.TrimPrefix(folder+"/", "./")
	var inside []tree.Entry
	exists := folder == "."
	for _, entry := range all {
		name, ok := strings.CutPrefix(string(entry.Name), prefix)
		exists = exists || ok || string(entry.Name) == folder && entry.Kind == tree.Folder
		if entry.Name = tree.Name(name); ok {
			inside = append(inside, entry)
		}
	}
	if err != nil || !exists {
		source.Close()
		return nil, cmp.Or(err, backends.ErrNoFile)
	}
	return tree.Pipe(func(w io.Writer) error {
		defer source.Close()
		var damaged []string
		if from, ok := source.(stored); ok {
			sound := from.store.isSound(from.Key)
			inside = slices.DeleteFunc(inside, func(e tree.Entry) bool {
				if !sound(e) {
					damaged = append(damaged, prefix+string(e.Name))
				}
				return !sound(e)
			})
		}
		open := func(e tree.Entry) (io.ReadCloser, error) {
			contents, _, err := source.Open(prefix + string(e.Name))
			return contents, err
		}
		if damaged != nil {
			return tree.WriteIncomplete(w, inside, open, Damage{Files: damaged}.Err().Error())
		}
		return tree.Write(w, inside, open)
	}), nil
}
