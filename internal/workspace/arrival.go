package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// arrivalPrefix starts the name of a large upload's copy, which spares fetching that from the sandbox once it is there.
const arrivalPrefix = ".arrival-"

func isArriving(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && strings.HasPrefix(entry.Name(), arrivalPrefix) && time.Since(info.ModTime()) < time.Hour
}

// Arrival is a copy of a file on its way to a sandbox. It never fails, since a save can do without it.
type Arrival struct {
	file *os.File
	err  error
	// flushing has the disk work while the rest arrives. unflushed counts the bytes since it was last started.
	flushing  errgroup.Group
	unflushed int
}

// Receive returns nil if a file of that size is not worth copying, or there is no room.
func (s *Store) Receive(key string, size int64) *Arrival {
	if size < 1<<20 || s.reserve(key, onDisk(size)) != nil {
		return nil
	}
	file, err := os.CreateTemp(s.path(key), arrivalPrefix)
	if err != nil {
		return nil
	}
	a := &Arrival{file: file}
	a.flushing.SetLimit(1)
	return a
}

func (a *Arrival) Write(p []byte) (int, error) {
	if a.err == nil {
		_, a.err = a.file.Write(p)
	}
	if a.unflushed += len(p); a.unflushed > 64<<20 && a.flushing.TryGo(a.file.Sync) {
		a.unflushed = 0
	}
	return len(p), nil
}

// Finish offers the copy to the next save, or drops it if hash is empty.
func (a *Arrival) Finish(hash string) {
	if a.flushing.Wait() != nil || hash == "" || a.err != nil || a.file.Sync() != nil || os.Rename(a.file.Name(), filepath.Join(filepath.Dir(a.file.Name()), arrivalPrefix+hash)) != nil {
		_ = os.Remove(a.file.Name()) // failing that, it is collected later
	}
	a.file.Close()
}

// DropArrivals removes the copies that a save did not take.
func (s *Store) DropArrivals(key string) {
	entries, _ := os.ReadDir(s.path(key))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), arrivalPrefix) {
			_ = os.Remove(s.path(key, entry.Name())) // failing that, it is collected later
		}
	}
	s.Measure(key)
}
