package workspace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/datadir"
)

// unfinishedFile is a stream that is still being stored. Once that has ended, it is named by its hash.
const unfinishedFile = "unfinished"

// Recording stores one of a block's streams as it arrives.
type Recording struct {
	store *Store
	key   string
	keep  time.Duration
	file  *os.File
	size  int64
}

// Record begins to store a stream, or goes on with what an earlier process stored of it. It is kept for that long after its end.
func (s *Store) Record(block string, stream int, keep time.Duration) (*Recording, error) {
	r := &Recording{store: s, key: streamPrefixes[stream] + block, keep: keep}
	if err := s.KeepUntil(r.key, time.Now().Add(keep)); err != nil {
		return nil, err
	}
	name := unfinishedFile
	entries, err := os.ReadDir(s.path(r.key))
	for _, entry := range entries {
		if sha256Text.MatchString(entry.Name()) {
			name = entry.Name()
		}
	}
	if err == nil {
		r.file, err = os.OpenFile(s.path(r.key, name), os.O_CREATE|os.O_RDWR, 0o600)
	}
	if err != nil {
		return nil, err
	}
	r.size, err = r.file.Seek(0, io.SeekEnd)
	return r, err
}

// Write stores data durably, at an offset that leaves no gap.
func (r *Recording) Write(offset int64, data []byte) error {
	if offset < 0 || offset > r.size {
		return errors.New("a part of it is missing from the store")
	}
	end := offset + int64(len(data))
	if err := r.store.reserve(r.key, max(end-r.size, 0)); err != nil {
		return err
	}
	if _, err := r.file.WriteAt(data, offset); err != nil {
		return err
	}
	r.size = max(r.size, end)
	return r.file.Sync()
}

// Finish names the stream by its hash, with which Store.Output opens it. It also returns so many bytes of its start, and then of its end.
func (r *Recording) Finish(each int64) (stored backends.File, ends []byte, err error) {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(r.file, 0, r.size)); err != nil {
		return stored, nil, err
	}
	stored = backends.File{Size: r.size, SHA256: hex.EncodeToString(hash.Sum(nil))}
	ends, err = io.ReadAll(io.MultiReader(io.NewSectionReader(r.file, 0, each), io.NewSectionReader(r.file, max(r.size-each, each), each)))
	err = cmp.Or(err, r.store.KeepUntil(r.key, time.Now().Add(r.keep)), datadir.Rename(r.file.Name(), r.store.path(r.key, stored.SHA256)), syncPath(r.store.dir))
	if err != nil {
		return stored, nil, fmt.Errorf("finish storing it: %w", err)
	}
	return stored, ends, nil
}

// Close leaves what is stored as it is.
func (r *Recording) Close() {
	r.file.Close()
	r.store.Measure(r.key)
}
