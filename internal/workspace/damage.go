package workspace

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/tree"
)

// Damage is what is wrong under one key. The zero value is nothing.
type Damage struct {
	// List is the fault in a list of files. While its copy is sound, that costs no file.
	List error
	// Files are the names of those whose contents are damaged or gone.
	Files []string
}

// Err returns the damage as an ErrDamaged, or nil.
func (d Damage) Err() error {
	if len(d.Files) == 0 {
		return d.List
	}
	return fmt.Errorf("%w: %s", ErrDamaged, NameFiles(d.Files))
}

// NameFiles names the first few of some files, and counts the rest.
func NameFiles(names []string) string {
	const named = 10
	var quoted []string
	for _, name := range names[:min(len(names), named)] {
		quoted = append(quoted, fmt.Sprintf("%.100q", name))
	}
	if len(names) > named {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-named))
	}
	return strings.Join(quoted, ", ")
}

// isSound returns a function that reports whether an entry's contents are as they were written. It reads each only once.
func (s *Store) isSound(key string) func(tree.Entry) bool {
	sizes := map[string]int64{} // negative for damaged contents
	return func(e tree.Entry) bool {
		if _, known := sizes[e.SHA256]; !known && e.Kind == tree.File {
			sizes[e.SHA256] = -1
			if contents, size, err := s.contents(key, e.SHA256); err == nil {
				sizes[e.SHA256] = size
				contents.Close()
			}
		}
		return sizes[e.SHA256] == e.Size
	}
}

// Check reads all that is stored under a key, which may be in use by another process, and returns what is wrong with it.
func (s *Store) Check(key string) (d Damage) {
	release, err := hold(s.path(key))
	if err != nil {
		return Damage{List: fmt.Errorf("%w: %w", ErrDamaged, err)}
	}
	defer release()
	if IsOfBlock(key) {
		entries, _ := os.ReadDir(s.path(key)) // they may have just expired
		for _, entry := range entries {
			if !sha256Text.MatchString(entry.Name()) {
				continue
			} else if contents, _, err := s.contents(key, entry.Name()); err != nil {
				d.Files = append(d.Files, entry.Name())
			} else {
				contents.Close()
			}
		}
		return d
	}
	var c *Checkpoint
	if c, d.List = readManifests(s.path(key)); c == nil {
		return d
	}
	sound := s.isSound(key)
	for _, e := range c.Entries {
		if !sound(e.Entry) {
			d.Files = append(d.Files, e.Label())
		}
	}
	steps, err := s.readSteps(key)
	d.List = cmp.Or(d.List, err)
	var purged purges
	current := c.hashes()
	for _, record := range steps {
		purged.add(record)
		for _, e := range record.Old.entries() {
			if !current[e.SHA256] && !purged.covers(e.Entry) && !sound(e.Entry) {
				d.Files = append(d.Files, fmt.Sprintf("%s, from before step %d", e.Label(), record.Number))
			}
		}
	}
	return d
}

// Withhold finds the damage in the checkpoint of a sandbox that is awake, and marks those files as withheld. The next
// save then takes them from the sandbox again. It returns the damage that was not known.
func (s *Store) Withhold(key string) (Damage, error) { return s.withhold(key, false) }

// withhold also writes damaged lists anew. With forNewSandbox it looks again at the files that were withheld before.
func (s *Store) withhold(key string, forNewSandbox bool) (d Damage, err error) {
	last, err := s.Load(key)
	if err != nil {
		return Damage{List: err}, err
	}
	_, d.List = readManifests(s.path(key))
	next, sound := &Checkpoint{ID: last.ID, Entries: slices.Clone(last.Entries)}, s.isSound(key)
	for i, e := range next.Entries {
		if e.Withheld && !forNewSandbox || isOriginal(e.Name) {
			continue
		}
		if next.Entries[i].Withheld = !sound(e.Entry); next.Entries[i].Withheld {
			d.Files = append(d.Files, e.Label())
		}
	}
	if d.List == nil && slices.Equal(last.Entries, next.Entries) {
		return d, nil
	}
	defer s.Measure(key)
	if err := cmp.Or(s.reserve(key, 0), writeManifests(s.path(key), next)); err != nil {
		return d, fmt.Errorf("record the damage: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache(key, next)
	return d, nil
}
