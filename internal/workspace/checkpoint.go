// Package workspace keeps sandboxes' files on their host's disk, by content hash, so that they outlast any sandbox.
package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// Entry is a file, folder or link, with whoever last changed its contents.
type Entry struct {
	tree.Entry
	By *signals.Writer `json:"-"`
	// Withheld means that its stored contents are damaged, so a sandbox is not given it. It stays in the checkpoint
	// until something takes its place, so that putting the contents back restores it.
	Withheld bool `json:"-"`
}

// Checkpoint is all of a sandbox's kept files at one moment. It never changes. The zero value is empty.
type Checkpoint struct {
	// ID is a hash of every entry's name, kind, mode, time and contents.
	ID string
	// Entries are in the order of their names.
	Entries []Entry
	// token names the sandbox's scan that gave it.
	token string

	startupOnce sync.Once
	startup     []Entry
}

// search returns where a name is among the entries, or where it would be.
func (c *Checkpoint) search(name tree.Name) (at int, found bool) {
	return slices.BinarySearchFunc(c.Entries, name, func(e Entry, name tree.Name) int { return cmp.Compare(e.Name, name) })
}

// Find returns the entry with a name.
func (c *Checkpoint) Find(name tree.Name) (Entry, bool) {
	at, found := c.search(name)
	if !found {
		return Entry{}, false
	}
	return c.Entries[at], true
}

// Under returns the entries whose names start with a prefix.
func (c *Checkpoint) Under(prefix tree.Name) []Entry {
	from, _ := c.search(prefix)
	rest := c.Entries[from:]
	return rest[:sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(string(rest[i].Name), string(prefix)) })]
}

// LinkTarget returns the file in the workspace that a link names by its absolute path, or the file beside or above the link that it names.
func (c *Checkpoint) LinkTarget(link Entry) (Entry, bool) {
	if name, ok := code.InWorkspace(string(link.Target)); ok {
		entry, err := c.Resolve(name)
		return entry, err == nil && entry.Kind == tree.File
	}
	entry, found := c.Find(tree.Name(path.Join(path.Dir(string(link.Name)), string(link.Target))))
	return entry, found && link.Kind == tree.Link && entry.Kind != tree.Folder
}

var sha256Text = regexp.MustCompile(`^[0-9a-f]{64}$`)

// check refuses an entry that no honest scan gives, since on some backends a block could have forged it.
func check(e tree.Entry) error {
	kept := strings.HasPrefix(string(e.Name), tree.Workspace) || strings.HasPrefix(string(e.Name), tree.Home)
	valid := kept && e.Name.Valid() && e.Mode == e.Mode.Perm() && len(e.Target) <= tree.MaxName
	switch e.Kind {
	case tree.File:
		valid = valid && sha256Text.MatchString(e.SHA256) && e.Size >= 0 && e.Size < 1<<40
	case tree.Folder, tree.Link:
		valid = valid && e.SHA256 == "" && e.Size == 0
	default:
		valid = false
	}
	if !valid {
		return fmt.Errorf("%.300q cannot be kept: its name is longer than %d bytes, or its entry is malformed", e.Name, tree.MaxName)
	}
	return nil
}

// Next scans a sandbox that had this checkpoint's files, and returns what it has now. Whatever has new contents is put down to by.
func (c *Checkpoint) Next(ctx context.Context, box sandbox.Checkpointer, by signals.Writer) (*Checkpoint, error) {
	changes, err := box.Scan(ctx, c.token)
	if err != nil {
		return nil, err
	} else if !changes.Whole && len(changes.Changed)+len(changes.Removed) == 0 {
		return c, nil
	}
	next := &Checkpoint{token: changes.Token}
	replaced := map[tree.Name]bool{}
	for _, name := range changes.Removed {
		replaced[name] = true
	}
	for _, changed := range changes.Changed {
		if err := check(changed); err != nil {
			return nil, err
		} else if replaced[changed.Name] {
			continue
		}
		entry := Entry{Entry: changed, By: &by}
		if old, ok := c.Find(changed.Name); ok && old.Kind == changed.Kind && old.SHA256 == changed.SHA256 && old.Target == changed.Target {
			entry.By = old.By
		}
		next.Entries, replaced[changed.Name] = append(next.Entries, entry), true
	}
	for _, old := range c.Entries {
		if (!changes.Whole || old.Withheld) && !replaced[old.Name] {
			next.Entries = append(next.Entries, old)
		}
	}
	slices.SortFunc(next.Entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	var removed []tree.Name // withheld files whose folder is gone
	for _, e := range next.Entries {
		if folder := path.Dir(string(e.Name)); e.Withheld && strings.Contains(folder, "/") {
			if parent, _ := next.Find(tree.Name(folder)); parent.Kind != tree.Folder {
				removed = append(removed, e.Name)
			}
		}
	}
	next.Entries = slices.DeleteFunc(next.Entries, func(e Entry) bool {
		_, found := slices.BinarySearch(removed, e.Name)
		return found
	})
	next.ID = next.hash()
	return next, nil
}

func (c *Checkpoint) hash() string {
	h := sha256.New()
	for _, e := range c.Entries {
		fmt.Fprintf(h, "%s\x00%s\x00%o\x00%d\x00%s\x00%s\x00", e.Name, e.Kind, uint32(e.Mode), e.Modified, e.SHA256, e.Target)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Resolve follows a name in the workspace through its links. It returns backends.ErrNoFile, or backends.ErrRefused if one leads out.
func (c *Checkpoint) Resolve(name string) (Entry, error) {
	const mostLinks = 40
	at, parts := ".", strings.Split(name, "/")
	entry := Entry{Entry: tree.Entry{Kind: tree.Folder}}
	for links := 0; len(parts) > 0; {
		next := path.Join(at, parts[0])
		parts = parts[1:]
		found := true
		if next == "." {
			entry = Entry{Entry: tree.Entry{Kind: tree.Folder}}
		} else {
			entry, found = c.Find(tree.Name(tree.Workspace + next))
		}
		switch {
		case next == ".." || path.IsAbs(string(entry.Target)) || links > mostLinks:
			return Entry{}, fmt.Errorf("%w: it is a link that loops, or leads out of the workspace", backends.ErrRefused)
		case !found:
			return Entry{}, backends.ErrNoFile
		case entry.Kind == tree.Link:
			parts = append(strings.Split(string(entry.Target), "/"), parts...)
			links++
		default:
			at = next
		}
	}
	return entry, nil
}

// Startup returns the files that run before any block's own code.
func (c *Checkpoint) Startup() []Entry {
	c.startupOnce.Do(func() {
		for _, e := range c.Entries {
			folder, name, _ := strings.Cut(string(e.Name), "/")
			if e.Kind != tree.Folder && code.RunsAtStartup(name, folder+"/" == tree.Home) {
				c.startup = append(c.startup, e)
			}
		}
	})
	return c.startup
}

// Label is an entry's name as people see it: relative to the workspace, or starting with "~/".
func (e Entry) Label() string {
	name := strings.ToValidUTF8(string(e.Name), "\ufffd")
	if rest, ok := strings.CutPrefix(name, tree.Home); ok {
		return "~/" + rest
	}
	return strings.TrimPrefix(name, tree.Workspace)
}
