package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/signals"
)

// The files that one block made are kept under a key of their own, for a set time, and so is what it showed.
const (
	outputsPrefix  = "block+"
	displaysPrefix = "shown+"
	// expiryFile holds that time's end.
	expiryFile = "until"
)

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
	defer s.measure(key)
	files = slices.DeleteFunc(slices.Clone(files), func(f backends.File) bool { return !sha256Text.MatchString(f.SHA256) || f.Size < 0 || f.Size >= 1<<40 })
	// The smallest first, so that as many as can be are kept.
	slices.SortFunc(files, func(a, b backends.File) int { return cmp.Compare(a.Size, b.Size) })
	if err := cmp.Or(s.reserve(key, 0), datadir.WriteFile(s.path(key, expiryFile), []byte(until.UTC().Format(time.RFC3339Nano)))); err != nil {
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

func (s *Store) expired(key string) bool {
	text, err := os.ReadFile(s.path(key, expiryFile))
	if err != nil { // it is only being made, or its process ended just then
		info, statErr := os.Stat(s.path(key))
		return errors.Is(err, fs.ErrNotExist) && (statErr != nil || time.Since(info.ModTime()) > time.Hour)
	}
	until, _ := time.Parse(time.RFC3339Nano, string(text)) // one that cannot be read has passed
	return time.Now().After(until)
}

// Output opens a file or a display that was kept for a block, or returns backends.ErrNoFile.
func (s *Store) Output(block, hash string) (io.ReadCloser, int64, error) {
	if signals.CheckName("block", block) != nil || !sha256Text.MatchString(hash) {
		return nil, 0, backends.ErrNoFile
	}
	for _, key := range []string{outputsPrefix + block, displaysPrefix + block} {
		if info, err := os.Stat(s.path(key, hash)); err == nil && !s.expired(key) {
			contents, err := s.contents(key, hash, info.Size())
			return contents, info.Size(), err
		}
	}
	return nil, 0, backends.ErrNoFile
}

// Prune deletes the outputs whose time is up, and the checkpoints that are not wanted.
func (s *Store) Prune(wanted func(key string) bool) (err error) {
	for _, key := range s.Keys() {
		isOutputs := strings.HasPrefix(key, outputsPrefix) || strings.HasPrefix(key, displaysPrefix)
		if isOutputs && s.expired(key) || !isOutputs && !wanted(key) {
			err = cmp.Or(err, s.Delete(key))
		}
	}
	return err
}
