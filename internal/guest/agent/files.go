//go:build linux

package agent

import (
	"crypto/rand"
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
	"time"
	"unicode/utf8"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
)

// Every path here goes through os.Root, so neither ".." nor a link leads out of the workspace.

// maxListing bounds the bytes of file names in a listing.
const maxListing = 2 << 20

type readFile struct{ *os.File }

func (readFile) finish() error { return nil }

// openRegular opens a regular file and refuses any other kind. It does not block on a named pipe.
func (g *guest) openRegular(name string) (*os.File, int64, error) {
	f, err := g.workspace.OpenFile(g.unlisted(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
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

// unlisted returns the name of the file that a listing shows under a name. They differ if the file's own is not UTF-8.
func (g *guest) unlisted(listed string) string {
	if !strings.ContainsRune(listed, utf8.RuneError) {
		return listed
	}
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	name, _ := tree.Unlisted(listed, maps.Keys(g.snapshot()))
	return name
}

func isEmpty(folder string) bool {
	f, err := os.Open(folder)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

func (g *guest) openFile(h protocol.Handle) (any, error) {
	f, size, err := g.openRegular(h.Name)
	if err != nil {
		return nil, err
	}
	id, err := g.handles.add(readFile{f})
	return protocol.Handle{ID: id, Size: size, Attributes: tree.AttributesOf(f)}, err
}

// partialFile is written under a temporary name, so a broken transfer leaves the old file whole.
type partialFile struct {
	*os.File
	root      *os.Root
	temporary string
	name      string
	modified  int64
}

func (g *guest) newFile(file tree.Entry) (*partialFile, error) {
	name := string(file.Name)
	if err := g.workspace.MkdirAll(path.Dir(name), 0o755); err != nil {
		return nil, err
	}
	temporary := path.Join(path.Dir(name), tree.PartialPrefix+rand.Text())
	f, err := g.workspace.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, file.Mode)
	return &partialFile{f, g.workspace, temporary, name, file.Modified}, err
}

func (f *partialFile) finish() error {
	if f.modified != 0 {
		if err := f.root.Chtimes(f.temporary, time.Time{}, time.Unix(0, f.modified)); err != nil {
			return err
		}
	}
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
	defer u.guest.mayHaveChanged()
	return u.partialFile.finish()
}

func (u upload) Close() error {
	defer u.guest.mayHaveChanged()
	return u.partialFile.Close()
}

func (g *guest) createFile(h protocol.Handle) (any, error) {
	if err := g.disk.admitFile(g.workspace, h.Name, h.Size, false); err != nil {
		return nil, err
	}
	f, err := g.newFile(h.File(h.Name, 0))
	if err != nil {
		return nil, err
	}
	id, err := g.handles.add(upload{f, g})
	return protocol.Handle{ID: id}, err
}

// grantOwnerAccess lets the owner read and remove everything under root.
func grantOwnerAccess(root *os.Root) {
	// What cannot be read even so is left as it is.
	_ = tree.Walk(root, ".", func(name string, info fs.FileInfo) {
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

// listed returns a file as a listing or an outcome has it, without a hash.
func (s state) listed() outcome.File {
	return outcome.File{Name: string(s.Name), Size: s.Size, Executable: s.Attributes().Executable, Modified: s.Modified}
}

func (g *guest) listFiles() (any, error) {
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	states := g.snapshot()
	files := make([]outcome.File, 0, len(states))
	size := 0
	for _, name := range slices.Sorted(maps.Keys(states)) {
		if states[name].Kind != tree.File {
			continue
		}
		size += len(name) + 32
		if size > maxListing {
			return nil, fmt.Errorf("the workspace has too many files to list (%d): have a block archive or remove some", len(states))
		}
		files = append(files, states[name].listed())
	}
	return files, nil
}
