//go:build linux

package agent

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/guest/tree"
)

// maxHashed bounds the hashing after one block, since a sparse file can be any size.
const maxHashed = 8 << 30

// clockTick is the longest time for which the kernel gives changed files the same timestamp.
const clockTick = 10 * time.Millisecond

// index is what one folder held when it was last looked at. It saves walking and hashing what cannot have changed.
type index struct {
	root *os.Root
	// prefix starts the folder's names in a scan.
	prefix string
	nodes  map[string]node
	// current is set while nothing can have changed since the last look. problem is what that look could not read.
	current bool
	problem error
}

// node is an entry, with what shows whether its file has been written to.
type node struct {
	tree.Entry
	inode uint64
	// On tmpfs, writing through a memory map moves only the time of access.
	changed, accessed int64
}

func (x *index) node(name string, info fs.FileInfo) (node, bool) {
	entry, ok := tree.Describe(x.root, name, info)
	stat, isStat := info.Sys().(*syscall.Stat_t)
	if !ok || !isStat || strings.HasPrefix(info.Name(), tree.PartialPrefix) {
		return node{}, false
	}
	return node{entry, stat.Ino, stat.Ctim.Nano(), stat.Atim.Nano()}, true
}

// look brings the index up to date, and returns its nodes.
func (x *index) look() map[string]node {
	if x.current {
		return x.nodes
	}
	nodes := make(map[string]node, len(x.nodes))
	var closed []node
	_ = x.root.Chmod(".", 0o755) // a block may have removed its permissions
	x.problem = tree.Walk(x.root, ".", func(name string, info fs.FileInfo) {
		n, ok := x.node(name, info)
		if !ok {
			return
		}
		old := x.nodes[name]
		if n.SHA256 = old.SHA256; n != old {
			n.SHA256 = ""
		}
		nodes[name] = n
		if n.Kind == tree.Folder && n.Mode&0o500 != 0o500 && x.root.Chmod(name, n.Mode|0o500) == nil {
			closed = append(closed, n)
		}
	})
	for _, n := range slices.Backward(closed) {
		_ = x.root.Chmod(string(n.Name), n.Mode) // it has just been changed the other way
	}
	x.nodes, x.current = nodes, true
	return nodes
}

// open opens a plain file without moving its time of access, even if its mode, or a folder's, forbids its owner to.
func (x *index) open(name string) (*os.File, error) {
	const flags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOATIME
	f, err := x.root.OpenFile(name, flags, 0)
	if !errors.Is(err, fs.ErrPermission) {
		return f, err
	}
	parts := strings.Split(name, "/")
	for i := range parts {
		part := path.Join(parts[:i+1]...)
		if n, ok := x.nodes[part]; ok && x.root.Chmod(part, n.Mode|0o500) == nil {
			defer x.root.Chmod(part, n.Mode) //nolint:errcheck // it has just been changed the other way
		}
	}
	return x.root.OpenFile(name, flags&^syscall.O_NOATIME, 0)
}

// hash returns the hash of a file that the index has.
func (x *index) hash(name string) (string, error) {
	n := x.nodes[name]
	if n.SHA256 != "" {
		return n.SHA256, nil
	}
	f, err := x.open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.CopyN(h, f, n.Size); err != nil {
		return "", err
	}
	// The kernel records an access only if the file has changed since the last one. Setting its mode counts as a change.
	if info, err := f.Stat(); err == nil && n.accessed > n.changed && f.Chmod(info.Mode()) == nil {
		if info, err = f.Stat(); err == nil {
			n.changed = info.Sys().(*syscall.Stat_t).Ctim.Nano()
		}
	}
	n.SHA256 = hex.EncodeToString(h.Sum(nil))
	x.nodes[name] = n
	return n.SHA256, nil
}

// entries returns all that the folder holds, with hashes.
func (x *index) entries(add func(tree.Entry)) error {
	var size, newest int64
	for _, n := range x.look() {
		size += min(n.Size, 1<<45)
	}
	limit := int64(64 << 30)
	var disk syscall.Statfs_t
	if syscall.Statfs(x.root.Name(), &disk) == nil && disk.Blocks > 0 && disk.Blocks < uint64(limit/disk.Bsize) {
		limit = int64(disk.Blocks) * disk.Bsize
	}
	if size > limit {
		return fmt.Errorf("the files in %s would not fit in a new one once sparse files and hard links are written out in full: remove some", x.root.Name())
	}
	for name, n := range x.nodes {
		if n.Kind == tree.File && n.SHA256 == "" {
			if _, err := x.hash(name); err != nil {
				return err
			}
			n = x.nodes[name]
		}
		newest = max(newest, n.changed)
		add(n.Entry)
	}
	// So that any later write gets a later time.
	time.Sleep(min(time.Until(time.Unix(0, newest).Add(clockTick)), clockTick))
	return x.problem
}

// mayHaveChanged is called when anything could write to the sandbox's folders, and again when it no longer can.
func (g *guest) mayHaveChanged() {
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	for _, x := range g.indexes {
		x.current = false
	}
}

// snapshot returns what the workspace holds. The caller holds indexMu.
func (g *guest) snapshot() map[string]node {
	x := g.indexes[0]
	nodes := x.look()
	g.mu.Lock()
	defer g.mu.Unlock()
	// A host's folder can change at any time.
	x.current = g.procs.inContainer && !g.setup.Shared && (g.run == nil || g.run.hasEnded())
	return nodes
}

// beforeRun returns what the workspace holds just before a block starts.
func (g *guest) beforeRun() map[string]node {
	defer g.mayHaveChanged()
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	return g.snapshot()
}

// listChanges fills in the files that a block wrote to. Its own named file is always among them.
func (g *guest) listChanges(o *outcome.Outcome, before map[string]node, ownFile string) {
	if g.setup.Shared {
		_ = os.Chmod(g.setup.Workspace, 0o755)
		grantOwnerAccess(g.workspace)
	}
	g.mayHaveChanged()
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	var changed []outcome.File
	for name, n := range g.snapshot() {
		was := before[name]
		if n.Kind == tree.File && (name == ownFile || was.inode != n.inode || was.Size != n.Size || was.Modified != n.Modified) {
			changed = append(changed, outcome.File{Name: name, Size: n.Size})
		}
	}
	o.ListFiles(changed)
	budget := int64(maxHashed)
	for i, file := range o.Files {
		if file.Size <= budget {
			budget -= file.Size
			o.Files[i].SHA256, _ = g.indexes[0].hash(file.Name) // a file that cannot be read is listed without one
		}
	}
}
