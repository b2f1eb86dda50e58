package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// Folder is the store's name in the data directory.
const Folder = "checkpoints"

var (
	// ErrFull means that the store has no room. Nothing was deleted to make any.
	ErrFull = errors.New("the checkpoint store is full")
	// ErrDamaged means that something in the store cannot be had back as it was written.
	ErrDamaged = errors.New("saved files are damaged or gone")
)

// maxCached bounds the entries that are held in memory.
const maxCached = 200_000

// Store has one folder for each key, with that key's files named by their hashes. Keys share nothing, so no sandbox can
// get another's file by naming its hash, and deleting a folder really deletes.
//
// Calls that write under one key must not overlap.
type Store struct {
	// OwnerOf names the submitter whose share of the history a key counts towards.
	OwnerOf func(key string) string

	dir      string
	quota    int64
	evicting sync.Mutex

	mu sync.Mutex
	// sizes is what each key takes, with what is being written.
	sizes  map[string]int64
	cached map[string]*Checkpoint
}

// Open opens the store in a data directory.
func Open(dir datadir.Dir, quota int64) (*Store, error) {
	s := &Store{OwnerOf: func(key string) string { return key }, dir: dir.Path(Folder), quota: quota, sizes: map[string]int64{}, cached: map[string]*Checkpoint{}}
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		s.Measure(entry.Name())
	}
	return s, ignoreMissing(err)
}

func (s *Store) path(key string, name ...string) string {
	return filepath.Join(append([]string{s.dir, key}, name...)...)
}

// onDisk is the room that a file takes.
func onDisk(size int64) int64 { return (size + 4095) &^ 4095 }

// refresh counts a key anew, and has its checkpoint read from the disk again.
func (s *Store) refresh(key string) {
	s.Measure(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.cached, key)
}

// Measure counts anew the room that a key takes.
func (s *Store) Measure(key string) {
	var size int64
	entries, err := os.ReadDir(s.path(key))
	steps, _ := os.ReadDir(s.path(key, historyFolder)) // most keys have none
	for _, entry := range append(entries, steps...) {
		if info, err := entry.Info(); err == nil && !info.IsDir() {
			size += onDisk(min(info.Size(), datadir.Allocated(info)))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizes[key] = size; errors.Is(err, fs.ErrNotExist) {
		delete(s.sizes, key)
	}
}

// Keys lists the keys.
func (s *Store) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sizes))
}

// Used returns how many bytes the store takes.
func (s *Store) Used() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used()
}

// Size returns how many bytes a key takes.
func (s *Store) Size(key string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizes[key]
}

// used adds up the keys with those prefixes or, given none, all of them.
func (s *Store) used(prefixes ...string) (total int64) {
	for key, size := range s.sizes {
		if prefixes == nil || hasPrefix(key, prefixes) {
			total += size
		}
	}
	return total
}

// Load returns the checkpoint under a key, or ErrDamaged.
func (s *Store) Load(key string) (*Checkpoint, error) {
	// Held throughout, so that an older checkpoint cannot be cached after a newer one.
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.cached[key]; c != nil {
		return c, nil
	}
	c, damage := readManifests(s.path(key))
	if c == nil {
		return nil, damage
	}
	s.cache(key, c)
	return c, nil
}

// cache remembers a checkpoint. The caller holds mu.
func (s *Store) cache(key string, c *Checkpoint) {
	s.cached[key] = c
	total := 0
	for other, cached := range s.cached {
		if total += len(cached.Entries) + 100; total > maxCached && other != key {
			delete(s.cached, other)
		}
	}
}

// Begin stores an empty checkpoint under a key.
func (s *Store) Begin(key string) error {
	empty := &Checkpoint{}
	empty.ID = empty.hash()
	return s.Save(context.Background(), key, nil, &Checkpoint{}, empty, signals.Step{Kind: signals.StepSetup})
}

// Save adds a step to a key's history, with whatever contents its checkpoint lacks from the sandbox. A failure leaves the last one whole.
func (s *Store) Save(ctx context.Context, key string, box sandbox.Checkpointer, last, next *Checkpoint, described signals.Step) error {
	steps, err := s.write(ctx, key, box, last, next, described)
	if err != nil {
		s.Collect(key) // a failure leaves contents that nothing names
		s.Measure(key)
	} else if steps > stepsKept*3/2 {
		s.shorten(key, stepsKept)
	}
	return err
}

// write returns how many steps the history then has.
func (s *Store) write(ctx context.Context, key string, box sandbox.Checkpointer, last, next *Checkpoint, described signals.Step) (int, error) {
	var missing, arrived []tree.Entry
	var size int64
	for _, e := range last.lacks(next) {
		if _, err := os.Stat(s.path(key, arrivalPrefix+e.SHA256)); err == nil {
			arrived = append(arrived, e)
		} else {
			missing, size = append(missing, e), size+onDisk(e.Size-e.Holes)
		}
	}
	if err := s.reserve(key, size); err != nil {
		return 0, err
	}
	release, err := hold(s.path(key))
	if err != nil {
		return 0, err
	}
	defer release()
	for _, e := range arrived {
		err = cmp.Or(err, os.Rename(s.path(key, arrivalPrefix+e.SHA256), s.path(key, e.SHA256)))
	}
	if len(missing)+len(arrived) > 0 {
		w := newWriter(s.path(key))
		for len(missing) > 0 && err == nil {
			var batch []tree.Entry
			batch, missing = nextBatch(missing)
			err = fetch(ctx, box, batch, w)
		}
		if err = cmp.Or(err, w.wait()); err != nil {
			return 0, err
		}
	}
	return s.commit(key, last, next, &step{Step: described})
}

// lacks returns one file for each of the contents that another checkpoint has and this one does not.
func (c *Checkpoint) lacks(next *Checkpoint) (files []tree.Entry) {
	if c == next {
		return nil
	}
	stored := c.hashes()
	for _, e := range c.Entries {
		if e.Withheld {
			delete(stored, e.SHA256)
		}
	}
	for _, e := range next.Entries {
		if e.Kind == tree.File && !e.Withheld && !stored[e.SHA256] && !isOriginal(e.Name) {
			stored[e.SHA256], files = true, append(files, e.Entry)
		}
	}
	return files
}

// commit makes a checkpoint, whose contents are all stored, the current one. The caller holds the key.
func (s *Store) commit(key string, last, next *Checkpoint, record *step) (steps int, err error) {
	steps, grown, err := s.writeStep(key, last, next, record)
	if err == nil && (next.ID != last.ID || len(record.Old.Entries) > 0 || next.countWithheld() != last.countWithheld()) {
		grown -= s.manifestRoom(key)
		err = cmp.Or(writeManifests(s.path(key), next), syncPath(s.dir))
		grown += s.manifestRoom(key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizes[key] += grown; err != nil {
		delete(s.cached, key) // the disk knows which checkpoint stands
	} else {
		s.cache(key, next)
	}
	return steps, err
}

func (c *Checkpoint) countWithheld() (count int) {
	for i := range c.Entries {
		if c.Entries[i].Withheld {
			count++
		}
	}
	return count
}

func (c *Checkpoint) hashes() map[string]bool {
	hashes := make(map[string]bool, len(c.Entries))
	for _, e := range c.Entries {
		hashes[e.SHA256] = true
	}
	return hashes
}

// nextBatch splits off as many files as one request can name.
func nextBatch(files []tree.Entry) (batch, rest []tree.Entry) {
	const mostNames = 32 << 10
	count := 0
	for size := 0; count < len(files) && size < mostNames; count++ {
		size += len(files[count].Name)
	}
	return files[:count], files[count:]
}

func fetch(ctx context.Context, box sandbox.Checkpointer, files []tree.Entry, w *writer) error {
	names := make([]tree.Name, len(files))
	for i, f := range files {
		names[i] = f.Name
	}
	contents, err := box.Pack(ctx, names)
	if err != nil {
		return err
	}
	defer contents.Close()
	for _, f := range files {
		if err := w.add(f.SHA256, f.Size, contents); err != nil {
			return fmt.Errorf("save %.300q: %w", f.Name, err)
		}
	}
	return nil
}

// hold keeps the contents in a key's folder from being collected, in any process, until release is called.
func hold(folder string) (release func(), err error) {
	return datadir.LockFolder(folder, datadir.Shared)
}

// Restore gives a new sandbox the sound files of a key's checkpoint, and returns the damage that it found.
func (s *Store) Restore(ctx context.Context, key string, box sandbox.Checkpointer) (Damage, error) {
	// A sandbox that can be emptied again is sent the files as they are checked, which takes half the time.
	_, startsOver := box.(sandbox.Editor)
	if c, damage := readManifests(s.path(key)); startsOver && damage == nil && c.countWithheld() == 0 {
		if err := s.send(ctx, key, c, box); !errors.Is(err, ErrDamaged) {
			return Damage{}, err
		}
	}
	damage, err := s.withhold(key, true)
	if err != nil {
		return damage, err
	}
	c, err := s.Load(key)
	if err != nil {
		return damage, err
	}
	return damage, s.send(ctx, key, c, box)
}

func (s *Store) send(ctx context.Context, key string, c *Checkpoint, box sandbox.Checkpointer) error {
	if len(c.Entries) == 0 {
		return nil
	}
	var entries []tree.Entry
	for _, e := range c.Entries {
		if _, takesLinks := box.(sandbox.Editor); !takesLinks {
			e.SameAs = ""
		}
		if !e.Withheld && !isOriginal(e.Name) {
			entries = append(entries, e.Entry)
		}
	}
	return box.Unpack(ctx, true, func(archive io.Writer) error {
		return tree.Write(archive, entries, func(e tree.Entry) (io.ReadCloser, error) { return s.openChecking(key, e) })
	})
}

// Delete removes all that is kept under a key.
func (s *Store) Delete(key string) error {
	defer s.refresh(key)
	return os.RemoveAll(s.path(key))
}
