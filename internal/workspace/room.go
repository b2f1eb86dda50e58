package workspace

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/tree"
)

// reserve counts bytes that are about to be written under a key, or returns ErrFull. History gives way first.
func (s *Store) reserve(key string, size int64) error {
	if err := os.MkdirAll(s.path(key), 0o700); err != nil {
		return err
	}
	short, err := s.tryReserve(key, size)
	if short > 0 && s.evict(short) {
		_, err = s.tryReserve(key, size)
	}
	return err
}

// tryReserve also returns how many bytes would have to be freed, if that would help.
func (s *Store) tryReserve(key string, size int64) (short int64, err error) {
	free, whole := datadir.Dir(s.dir).Space()
	// What is left free keeps checkpoints from stopping the databases, or the rest of the machine.
	spare := max(free-min(max(whole/20, 16<<20), 1<<30), 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes[key] += 0 // so that the folder is listed, even if it stays empty
	used := s.used()
	switch short = max(used+size-s.quota, size-spare); {
	case size == 0:
	case hasPrefix(key, streamPrefixes) && s.used(streamPrefixes...)+size > s.quota/2: // sessions' files come first
		return 0, fmt.Errorf("%w (blocks' output has taken its half of %s): raise checkpoint_quota, or lower max_output", ErrFull, display.Bytes(s.quota))
	case used+size > s.quota:
		return short, fmt.Errorf("%w (%s more is needed, and %s of %s is used): raise checkpoint_quota, or run `countersign session close --purge` on some sessions",
			ErrFull, display.Bytes(size), display.Bytes(used), display.Bytes(s.quota))
	case size > spare:
		return short, fmt.Errorf("%w (%s more is needed, and the disk of %s has %s free): free some room", ErrFull, display.Bytes(size), s.dir, display.Bytes(free))
	}
	s.sizes[key] += size
	return 0, nil
}

// evictable is the history of one key.
type evictable struct {
	key, owner string
	// head is the room that the key would take without it.
	head int64
	// oldest is when its first step was written, or zero if it has none that can go.
	oldest time.Time
}

func (s *Store) oldestStep(key string) time.Time {
	if numbers, _ := s.stepNumbers(key); len(numbers) > 0 {
		if info, err := os.Stat(s.stepPath(key, numbers[len(numbers)-1])); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// evict frees so many bytes, by dropping the oldest steps of whichever submitter has most history. If that cannot free
// enough, it drops none and reports false.
func (s *Store) evict(need int64) bool {
	s.evicting.Lock()
	defer s.evicting.Unlock()
	var all []*evictable
	for _, key := range s.Keys() {
		if e := (&evictable{key: key, oldest: s.oldestStep(key)}); !e.oldest.IsZero() {
			if c, err := s.Load(key); err == nil {
				e.owner, e.head = s.OwnerOf(key), c.room()+s.manifestRoom(key)
				all = append(all, e)
			}
		}
	}
	for target := s.Used() - need; s.Used() > target; {
		all = slices.DeleteFunc(all, func(e *evictable) bool { return e.oldest.IsZero() })
		shares, total := map[string]int64{}, int64(0)
		for _, e := range all {
			size := max(s.Size(e.key)-e.head, 0)
			shares[e.owner], total = shares[e.owner]+size, total+size
		}
		if total < s.Used()-target {
			return false
		}
		e := slices.MinFunc(all, func(a, b *evictable) int {
			return cmp.Or(cmp.Compare(shares[b.owner], shares[a.owner]), a.oldest.Compare(b.oldest))
		})
		numbers, _ := s.stepNumbers(e.key)
		if e.oldest = (time.Time{}); s.shorten(e.key, max(len(numbers)-1, 0)) {
			e.oldest = s.oldestStep(e.key)
		}
	}
	return true
}

// Collect removes the contents that neither a key's checkpoint nor its history names.
func (s *Store) Collect(key string) { s.shorten(key, math.MaxInt) }

// shorten keeps so many of a key's latest steps, and removes the contents that nothing names any more. While the key is held,
// it does nothing and reports false.
func (s *Store) shorten(key string, keep int) bool {
	release, err := datadir.LockFolder(s.path(key), datadir.TryExclusive)
	if err != nil {
		return false
	}
	defer release()
	c, err := s.Load(key)
	if err != nil {
		return false
	}
	defer s.Measure(key)
	numbers, _ := s.stepNumbers(key)
	if keep == 0 && len(numbers) > 0 && datadir.WriteFile(s.path(key, historyFolder, strconv.Itoa(numbers[0])+goneSuffix), nil) != nil {
		return false
	}
	for _, number := range slices.Backward(numbers[min(keep, len(numbers)):]) {
		if os.Remove(s.stepPath(key, number)) != nil {
			return false
		}
	}
	wanted, err := s.historyHashes(key)
	if err != nil {
		return true // what a damaged step names is not known
	}
	maps.Copy(wanted, c.hashes())
	entries, _ := os.ReadDir(s.path(key))
	for _, entry := range entries {
		if name := entry.Name(); !wanted[name] && (sha256Text.MatchString(name) || strings.HasPrefix(name, ".") && !isArriving(entry)) {
			_ = os.Remove(s.path(key, name)) // failing that, the next call does
		}
	}
	return true
}

// room is what a checkpoint's contents take in the store.
func (c *Checkpoint) room() (size int64) {
	counted := map[string]bool{}
	for _, e := range c.Entries {
		if e.Kind == tree.File && !counted[e.SHA256] {
			counted[e.SHA256], size = true, size+onDisk(e.Size-e.Holes)
		}
	}
	return size
}

// SandboxRoom is what a checkpoint's files take in a sandbox, and how many there are.
func (c *Checkpoint) SandboxRoom() (size, count int64) {
	for _, e := range c.Entries {
		if isOriginal(e.Name) {
			continue
		} else if count++; e.SameAs == "" {
			size += onDisk(e.Size - e.Holes)
		}
	}
	return size, count
}

func (s *Store) manifestRoom(key string) int64 {
	info, err := os.Stat(s.path(key, manifestFiles[0]))
	if err != nil {
		return 0
	}
	return int64(len(manifestFiles)) * onDisk(info.Size())
}
