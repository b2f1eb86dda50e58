//go:build linux

package agent

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/guest/protocol"
)

// Every path here goes through os.Root, so neither ".." nor a link leads out of the workspace.

const (
	partialPrefix = ".countersign-partial-"
	// maxNames bounds the bytes of file names in an outcome, and maxListing those in a listing.
	maxNames   = 32 << 10
	maxListing = 2 << 20
	// maxHashed bounds the hashing after one block, since a sparse file can be any size.
	maxHashed = 8 << 30
)

type readFile struct{ *os.File }

func (readFile) finish() error { return nil }

// openRegular opens a regular file and refuses any other kind. It does not block on a named pipe.
func (g *guest) openRegular(name string) (*os.File, int64, error) {
	f, err := g.workspace.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, errors.New("it is not a plain file")
	}
	return f, info.Size(), nil
}

func (g *guest) openFile(h protocol.Handle) (any, error) {
	f, size, err := g.openRegular(h.Name)
	if err != nil {
		return nil, err
	}
	id, err := g.handles.add(readFile{f})
	return protocol.Handle{ID: id, Size: size}, err
}

// partialFile is written under a temporary name, so a broken transfer leaves the old file whole.
type partialFile struct {
	*os.File
	root      *os.Root
	temporary string
	name      string
}

func (g *guest) newFile(name string) (*partialFile, error) {
	if err := g.workspace.MkdirAll(path.Dir(name), 0o755); err != nil {
		return nil, err
	}
	temporary := path.Join(path.Dir(name), partialPrefix+rand.Text())
	f, err := g.workspace.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	return &partialFile{f, g.workspace, temporary, name}, err
}

func (f *partialFile) finish() error {
	err := f.root.Rename(f.temporary, f.name)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EISDIR) {
		return errors.New("a folder has that name")
	}
	return err
}

func (f *partialFile) Close() error {
	_ = f.root.Remove(f.temporary) // gone already if it was finished
	return f.File.Close()
}

// upload is a partialFile from the worker.
type upload struct {
	*partialFile
	guest *guest
}

func (u upload) finish() error {
	// A prestarted process has already listed the workspace, and would not see the new file.
	u.guest.startMu.Lock()
	defer u.guest.startMu.Unlock()
	u.guest.dropPrestarted()
	return u.partialFile.finish()
}

func (g *guest) createFile(h protocol.Handle) (any, error) {
	f, err := g.newFile(h.Name)
	if err != nil {
		return nil, err
	}
	id, err := g.handles.add(upload{f, g})
	return protocol.Handle{ID: id}, err
}

// fileState is compared before and after a block, to tell whether the block wrote to a file.
type fileState struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
}

// snapshot finds the workspace's plain files. It follows no link.
func (g *guest) snapshot() map[string]fileState {
	files := map[string]fileState{}
	walk(g.workspace, ".", func(name string, info fs.FileInfo) {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode().IsRegular() && !strings.HasPrefix(info.Name(), partialPrefix) {
			files[name] = fileState{stat.Ino, stat.Size, stat.Mtim}
		}
	})
	return files
}

// walk visits everything below dir, each folder before its contents. Unlike
// fs.WalkDir it takes names that are not UTF-8.
func walk(root *os.Root, dir string, visit func(name string, info fs.FileInfo)) {
	f, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	infos, _ := f.Readdir(-1)
	f.Close()
	for _, info := range infos {
		name := path.Join(dir, info.Name())
		visit(name, info)
		if info.IsDir() {
			walk(root, name, visit)
		}
	}
}

// grantOwnerAccess lets the owner read and remove everything under root.
func grantOwnerAccess(root *os.Root) {
	walk(root, ".", func(name string, info fs.FileInfo) {
		needed := fs.FileMode(0o600)
		if info.IsDir() {
			needed = 0o700
		}
		mode := info.Mode()
		if (info.IsDir() || mode.IsRegular()) && (mode&needed != needed || mode&(fs.ModeSetuid|fs.ModeSetgid) != 0) {
			_ = root.Chmod(name, mode.Perm()|needed)
		}
	})
}

func (g *guest) listFiles() (any, error) {
	states := g.snapshot()
	files := make([]outcome.File, 0, len(states))
	size := 0
	for _, name := range slices.Sorted(maps.Keys(states)) {
		size += len(name) + 32
		if size > maxListing {
			return nil, fmt.Errorf("the workspace has too many files to list (%d): have a block archive or remove some", len(states))
		}
		files = append(files, outcome.File{Name: name, Size: states[name].size})
	}
	return files, nil
}

func (g *guest) changedFiles(before map[string]fileState) (files []outcome.File, dropped int) {
	if g.setup.Shared {
		_ = os.Chmod(g.setup.Workspace, 0o755)
		grantOwnerAccess(g.workspace)
	}
	after := g.snapshot()
	var nameBytes int
	var hashed int64
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if was, existed := before[name]; existed && was == after[name] {
			continue
		}
		nameBytes += len(name)
		if len(files) == outcome.MaxFiles || nameBytes > maxNames {
			dropped++
			continue
		}
		file := outcome.File{Name: name, Size: after[name].size}
		if file.Size <= maxHashed-hashed {
			hashed += file.Size
			file.SHA256 = g.hashFile(name)
		}
		files = append(files, file)
	}
	return files, dropped
}

// hashFile returns "" for a file that cannot be read.
func (g *guest) hashFile(name string) string {
	f, _, err := g.openRegular(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.Copy(h, f); err != nil {
		return ""
	}
	return hex.EncodeToString(h.Sum(nil))
}
