package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/signals"
)

// The files that one block made are kept under a key of their own, for a set time, and so are what it showed and what it printed.
const (
	outputsPrefix  = "block+"
	displaysPrefix = "shown+"
	// expiryFile holds that time's end.
	expiryFile = "until"
)

var (
	streamPrefixes = []string{"stdout+", "stderr+"}
	blockPrefixes  = append([]string{outputsPrefix, displaysPrefix}, streamPrefixes...)
)

func hasPrefix(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// IsOfBlock reports whether a key holds what a block left, and not a checkpoint.
func IsOfBlock(key string) bool { return hasPrefix(key, blockPrefixes) }

// KeepUntil records when a key may be deleted.
func (s *Store) KeepUntil(key string, until time.Time) error {
	return cmp.Or(s.reserve(key, 0), datadir.WriteFile(s.path(key, expiryFile), []byte(until.UTC().Format(time.RFC3339Nano))))
}

// KeepOutputs stores the files that a block made, which open takes from its sandbox.
func (s *Store) KeepOutputs(block string, files []backends.File, until time.Time, open func(name string) (io.ReadCloser, error)) error {
	return s.keep(outputsPrefix+block, files, until, open)
}

// KeepDisplays stores what a block showed. Each display has its data and its hash.
func (s *Store) KeepDisplays(block string, displays []backends.Display, until time.Time) error {
	var files []backends.File
	data := map[string][]byte{}
	for _, d := range displays {
		files, data[d.Name] = append(files, backends.File{Name: d.Name, Size: d.Size, SHA256: d.SHA256}), d.Data
	}
	return s.keep(displaysPrefix+block, files, until, func(name string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data[name])), nil })
}

func (s *Store) keep(key string, files []backends.File, until time.Time, open func(name string) (io.ReadCloser, error)) error {
	defer s.Measure(key)
	files = slices.DeleteFunc(slices.Clone(files), func(f backends.File) bool { return !sha256Text.MatchString(f.SHA256) || f.Size < 0 || f.Size >= 1<<40 })
	// The smallest first, so that as many as can be are kept.
	slices.SortFunc(files, func(a, b backends.File) int { return cmp.Compare(a.Size, b.Size) })
	if err := s.KeepUntil(key, until); err != nil {
		return err
	}
	w := newWriter(s.path(key))
	for _, f := range files {
		if err := s.reserve(key, onDisk(f.Size)); err != nil {
			return cmp.Or(fmt.Errorf("keep %.300q: %w", f.Name, err), w.wait())
		}
		contents, err := open(f.Name)
		if errors.Is(err, backends.ErrNoFile) || errors.Is(err, backends.ErrRefused) {
			continue // it could not have been downloaded from the sandbox either
		} else if err == nil {
			err = cmp.Or(w.add(f.SHA256, f.Size, contents), contents.Close())
		}
		if err != nil {
			return cmp.Or(fmt.Errorf("keep %.300q: %w", f.Name, err), w.wait())
		}
	}
	return cmp.Or(w.wait(), syncPath(s.dir))
}

// Expiry returns when a key is to be deleted, if that is on record.
func (s *Store) Expiry(key string) (until time.Time, known bool) {
	text, _ := os.ReadFile(s.path(key, expiryFile))
	until, err := time.Parse(time.RFC3339Nano, string(text))
	return until, err == nil
}

// HasExpiry is Expiry for a data directory whose store is not open.
func HasExpiry(dir datadir.Dir, key string) bool {
	_, known := (&Store{dir: dir.Path(Folder)}).Expiry(key)
	return known
}

func (s *Store) expired(key string) bool {
	until, known := s.Expiry(key)
	return known && time.Now().After(until)
}

// Output opens a file, a display or a stream that was kept for a block, or returns backends.ErrNoFile.
func (s *Store) Output(block, hash string) (io.ReadCloser, int64, error) {
	if signals.CheckName("block", block) != nil || !sha256Text.MatchString(hash) {
		return nil, 0, backends.ErrNoFile
	}
	for _, prefix := range blockPrefixes {
		if _, err := os.Stat(s.path(prefix+block, hash)); err == nil && !s.expired(prefix+block) {
			return s.contents(prefix+block, hash)
		}
	}
	return nil, 0, backends.ErrNoFile
}

// Prune deletes the outputs whose time is up. Those whose time cannot be read get that long from now.
func (s *Store) Prune(longest time.Duration) (err error) {
	for _, key := range s.Keys() {
		if !IsOfBlock(key) {
			continue
		} else if until, known := s.Expiry(key); known && time.Now().After(until) {
			err = cmp.Or(err, s.Delete(key))
		} else if info, statErr := os.Stat(s.path(key)); !known && statErr == nil && time.Since(info.ModTime()) > time.Hour { // else it may be being made
			err = cmp.Or(err, s.KeepUntil(key, time.Now().Add(longest)))
		}
	}
	return err
}
