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

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/tree"
)

// writer stores contents under their hashes. It syncs many files at once, which costs a disk little more than syncing one.
type writer struct {
	dir     string
	buffer  []byte
	syncing errgroup.Group
}

func newWriter(dir string) *writer {
	w := &writer{dir: dir, buffer: tree.NewBuffer()}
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
	copied, _, err := tree.CopySparse(f, io.TeeReader(io.LimitReader(contents, size), h), w.buffer)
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

// Contents opens a key's stored file by its hash.
func (s *Store) Contents(key, hash string) (io.ReadCloser, int64, error) {
	if _, err := os.Stat(s.path(key, hash)); !sha256Text.MatchString(hash) || errors.Is(err, fs.ErrNotExist) {
		return nil, 0, backends.ErrNoFile
	}
	return s.contents(key, hash)
}

// contents opens a stored file, once it has found that to have its hash. It returns ErrDamaged for every failure.
func (s *Store) contents(key, hash string) (_ io.ReadCloser, size int64, err error) {
	f, err := os.Open(s.path(key, hash))
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	h := sha256.New()
	if size, err = io.Copy(h, f); err == nil && hex.EncodeToString(h.Sum(nil)) != hash {
		err = fmt.Errorf("%s is not as it was written", f.Name())
	} else if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return f, size, nil
}

// checking is a stored file that is hashed as it is read. Closing it returns ErrDamaged unless it was read whole and is sound.
type checking struct {
	file *os.File
	hash hash.Hash
	want string
}

func (s *Store) openChecking(key string, e tree.Entry) (io.ReadCloser, error) {
	f, err := os.Open(s.path(key, e.SHA256))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if info, err := f.Stat(); err != nil || info.Size() != e.Size {
		f.Close()
		return nil, notAsWritten(f.Name())
	}
	return checking{f, sha256.New(), e.SHA256}, nil
}

func (c checking) Read(p []byte) (int, error) {
	n, err := c.file.Read(p)
	if c.hash.Write(p[:n]); err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return n, err
}

func (c checking) Close() error {
	if c.file.Close(); hex.EncodeToString(c.hash.Sum(nil)) != c.want {
		return notAsWritten(c.file.Name())
	}
	return nil
}
