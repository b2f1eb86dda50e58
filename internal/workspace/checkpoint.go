// Package workspace keeps sandboxes' files on their host's disk, by content hash, so that they outlast any sandbox.
package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"path"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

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
	// LeftOut describes the files that the scan which gave it could not keep. It is not stored.
	LeftOut []string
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
		valid = valid && sha256Text.MatchString(e.SHA256) && e.Size >= 0 && e.Size < 1<<40 && e.Holes >= 0 && e.Holes <= e.Size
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
	} else if !changes.Whole && len(changes.Changed)+len(changes.Removed)+len(changes.LeftOut) == 0 {
		return c, nil
	}
	changed := map[tree.Name]Entry{}
	for _, name := range changes.Removed {
		changed[name] = Entry{}
	}
	for i := 0; changes.Whole && i < len(c.Entries); i++ {
		if old := c.Entries[i]; !old.Withheld && !isOriginal(old.Name) {
			changed[old.Name] = Entry{}
		}
	}
	for _, found := range changes.Changed {
		if err := check(found); err != nil {
			return nil, err
		}
		entry := Entry{Entry: found, By: &by}
		if old, ok := c.Find(found.Name); ok && old.Kind == found.Kind && old.SHA256 == found.SHA256 && old.Target == found.Target {
			entry.By, entry.Holes = old.By, max(old.Holes, found.Holes)
		}
		changed[found.Name] = entry
	}
	if by.Block != "" {
		c.keepOriginals(changed)
	}
	next := c.with(changed)
	if next.countWithheld() > 0 {
		all := next
		next = all.without(func(e tree.Entry) bool { // a withheld file whose folder is gone
			folder := path.Dir(string(e.Name))
			parent, _ := all.Find(tree.Name(folder))
			self, _ := all.Find(e.Name)
			return self.Withheld && !isOriginal(e.Name) && strings.Contains(folder, "/") && parent.Kind != tree.Folder
		})
	}
	next.token, next.LeftOut = changes.Token, changes.LeftOut
	if !slices.ContainsFunc(slices.Collect(maps.Keys(changed)), runsAtStartup) && next.countWithheld()+c.countWithheld() == 0 {
		next.startupOnce.Do(func() { next.startup = c.Startup() })
	}
	return next, nil
}

// with returns a checkpoint in which some names have other entries. The zero value removes one.
func (c *Checkpoint) with(changed map[tree.Name]Entry) *Checkpoint {
	next, rest := &Checkpoint{Entries: make([]Entry, 0, len(c.Entries)+len(changed))}, c.Entries
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		at, found := (&Checkpoint{Entries: rest}).search(name)
		if next.Entries = append(next.Entries, rest[:at]...); found {
			at++
		}
		if rest = rest[at:]; changed[name].Name != "" {
			next.Entries = append(next.Entries, changed[name])
		}
	}
	next.Entries = append(next.Entries, rest...)
	next.ID = next.hash()
	return next
}

// without returns a checkpoint that lacks the chosen entries. A hard link whose first name has gone takes its place.
func (c *Checkpoint) without(chosen func(tree.Entry) bool) *Checkpoint {
	changed, successors := map[tree.Name]Entry{}, map[tree.Name]tree.Name{}
	for _, e := range c.Entries {
		first, firstChanged := changed[e.SameAs]
		if chosen(e.Entry) {
			changed[e.Name] = Entry{}
		} else if firstChanged && first.Name == "" {
			was := e.SameAs
			e.SameAs, successors[was] = successors[was], cmp.Or(successors[was], e.Name)
			changed[e.Name] = e
		}
	}
	return c.with(changed)
}

// Without returns the checkpoint without a path of its workspace and all below that, as if it had never been uploaded.
func (c *Checkpoint) Without(path string) *Checkpoint {
	return c.without(func(e tree.Entry) bool { return isAt(e.Name, path) })
}

func (c *Checkpoint) hash() string {
	h := sha256.New()
	var line []byte
	for i := range c.Entries {
		e := &c.Entries[i]
		line = append(append(append(append(line, e.Name...), 0), e.Kind...), 0)
		line = append(strconv.AppendUint(line, uint64(e.Mode), 8), 0)
		line = append(strconv.AppendInt(line, e.Modified, 10), 0)
		line = append(append(append(append(line, e.SHA256...), 0), e.Target+e.SameAs...), 0) // only one kind has each
		if len(line) > 32<<10 || i == len(c.Entries)-1 {
			h.Write(line)
			line = line[:0]
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Unlisted returns the name in the workspace that a listing shows in that way. They differ if it is not UTF-8.
func (c *Checkpoint) Unlisted(listed string) string {
	if !strings.ContainsRune(listed, utf8.RuneError) {
		return listed
	}
	name, _ := tree.Unlisted(listed, namesOf(c.Workspace()))
	return name
}

func namesOf(entries []tree.Entry) iter.Seq[string] {
	return func(yield func(string) bool) {
		_ = slices.ContainsFunc(entries, func(e tree.Entry) bool { return !yield(string(e.Name)) })
	}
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

func runsAtStartup(name tree.Name) bool {
	folder, rest, _ := strings.Cut(string(name), "/")
	return !isOriginal(name) && code.RunsAtStartup(rest, folder+"/" == tree.Home)
}

// Startup returns the files that run before any block's own code.
func (c *Checkpoint) Startup() []Entry {
	c.startupOnce.Do(func() {
		for _, e := range c.Entries {
			if e.Kind != tree.Folder && runsAtStartup(e.Name) {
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
	} else if rest, ok := strings.CutPrefix(name, originalPrefix); ok {
		return rest + ", as it was uploaded"
	}
	return strings.TrimPrefix(name, tree.Workspace)
}
