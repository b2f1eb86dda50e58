package workspace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// writer stores contents under their hashes. It syncs many files at once, which costs a disk little more than syncing one.
type writer struct {
	dir     string
	buffer  []byte
	syncing errgroup.Group
}

func newWriter(dir string) *writer {
	w := &writer{dir: dir, buffer: make([]byte, 256<<10)}
	w.syncing.SetLimit(32)
	return w
}

// add stores the next size bytes of contents, which must have that hash.
func (w *writer) add(hash string, size int64, contents io.Reader) error {
	f, err := os.CreateTemp(w.dir, ".new-*")
	if err != nil {
		return err
	}
	h := sha256.New()
	copied, err := io.CopyBuffer(io.MultiWriter(f, h), io.LimitReader(contents, size), w.buffer)
	if err == nil && (copied != size || hex.EncodeToString(h.Sum(nil)) != hash) {
		err = errors.New("it changed while it was read")
	}
	if err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	w.syncing.Go(func() error {
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
		return os.Rename(f.Name(), filepath.Join(w.dir, hash))
	})
	return nil
}

// wait returns once everything that was added would outlast a loss of power.
func (w *writer) wait() error { return cmp.Or(w.syncing.Wait(), syncPath(w.dir)) }

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// contents opens a stored file. Reading it ends in ErrDamaged, before its last bytes, unless it still has its hash.
func (s *Store) contents(key, hash string, size int64) (io.ReadCloser, error) {
	f, err := os.Open(s.path(key, hash))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}
	return &verified{file: f, hash: sha256.New(), left: size}, nil
}

type verified struct {
	file *os.File
	hash hash.Hash
	left int64
}

func (v *verified) Read(p []byte) (int, error) {
	if v.left == 0 {
		return 0, io.EOF
	}
	n, err := v.file.Read(p[:min(int64(len(p)), v.left)])
	v.hash.Write(p[:n])
	v.left -= int64(n)
	if errors.Is(err, io.EOF) || v.left == 0 && hex.EncodeToString(v.hash.Sum(nil)) != filepath.Base(v.file.Name()) {
		return 0, fmt.Errorf("%w: %s is not as it was written", ErrDamaged, v.file.Name())
	}
	return n, err
}

func (v *verified) Close() error { return v.file.Close() }
