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

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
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
	nodes  map[string]*node
	// looks counts the walks of the folder.
	looks int
	// removed names the nodes that have gone since the worker was last told of them. Some may have come back.
	removed map[string]bool
	// current is set while nothing can have changed since the last look. problem is what that look could not read.
	current bool
	problem error
}

func newIndex(root *os.Root, prefix string) *index {
	return &index{root: root, prefix: prefix, nodes: map[string]*node{}, removed: map[string]bool{}}
}

// state is an entry, with what shows whether its file has been written to.
type state struct {
	tree.Entry
	inode uint64
	// On tmpfs, writing through a memory map moves only the time of access.
	changed, accessed int64
}

// node is one name in an index.
type node struct {
	state
	// seenIn is the last look that found it, and writtenIn the last that found it written to.
	seenIn, writtenIn int
	// reported is what the worker was last told of it.
	reported tree.Entry
}

// look brings the index up to date. It changes the nodes in place, since a large folder seldom changes much.
func (x *index) look() {
	if x.current {
		return
	}
	x.looks++
	var closed []*node
	_ = x.root.Chmod(".", 0o755) // a block may have removed its permissions
	x.problem = tree.Walk(x.root, ".", func(name string, info fs.FileInfo) {
		n := x.update(name, info)
		if n != nil && n.Kind == tree.Folder && n.Mode&0o500 != 0o500 && x.root.Chmod(name, n.Mode|0o500) == nil {
			closed = append(closed, n)
		}
	})
	for _, n := range slices.Backward(closed) {
		_ = x.root.Chmod(string(n.Name), n.Mode) // it has just been changed the other way
	}
	for name, n := range x.nodes {
		if n.seenIn == x.looks {
			continue
		}
		delete(x.nodes, name)
		if n.reported.Name != "" {
			x.removed[name] = true
		}
	}
	x.current = true
}

// update notes what a look found at a name. It returns nil for what is not kept.
func (x *index) update(name string, info fs.FileInfo) *node {
	entry, ok := tree.Describe(x.root, name, info)
	stat, isStat := info.Sys().(*syscall.Stat_t)
	if !ok || !isStat || strings.HasPrefix(info.Name(), tree.PartialPrefix) {
		return nil
	}
	n := x.nodes[name]
	if n == nil {
		n = &node{}
		x.nodes[name] = n
	}
	now := state{entry, stat.Ino, stat.Ctim.Nano(), stat.Atim.Nano()}
	if n.inode != now.inode || n.Size != now.Size || n.Modified != now.Modified {
		n.writtenIn = x.looks
	}
	if now.SHA256 = n.SHA256; now != n.state {
		n.state, n.SHA256 = now, ""
	}
	n.seenIn = x.looks
	return n
}

// assumeHashes takes the hashes of files that have just been put back, which the worker checked as it sent them.
func (x *index) assumeHashes(hashes map[string]string) {
	x.current = false
	x.look()
	for name, hash := range hashes {
		if n := x.nodes[name]; n != nil && n.Kind == tree.File {
			n.SHA256 = hash
		}
	}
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
	return n.SHA256, nil
}

// hashAll brings the index up to date, with a hash for every file.
func (x *index) hashAll() error {
	x.look()
	var size, newest int64
	var unhashed []*node
	for _, n := range x.nodes {
		size += min(n.Size, 1<<45)
		newest = max(newest, n.changed)
		if n.Kind == tree.File && n.SHA256 == "" {
			unhashed = append(unhashed, n)
		}
	}
	limit := int64(64 << 30)
	var disk syscall.Statfs_t
	if syscall.Statfs(x.root.Name(), &disk) == nil && disk.Blocks > 0 && disk.Blocks < uint64(limit/disk.Bsize) {
		limit = int64(disk.Blocks) * disk.Bsize
	}
	if size > limit {
		return fmt.Errorf("the files in %s would not fit in a new one once sparse files and hard links are written out in full: remove some", x.root.Name())
	}
	for _, n := range unhashed {
		if _, err := x.hash(string(n.Name)); err != nil {
			return err
		}
		newest = max(newest, n.changed)
	}
	// So that any later write gets a later time.
	time.Sleep(min(time.Until(time.Unix(0, newest).Add(clockTick)), clockTick))
	return x.problem
}

// report adds to changes what the worker has not been told, and takes it as told.
func (x *index) report(changes *tree.Changes) {
	for _, n := range x.nodes {
		if changes.Whole || n.reported != n.Entry {
			n.reported = n.Entry
			entry := n.Entry
			entry.Name = tree.Name(x.prefix) + entry.Name
			changes.Changed = append(changes.Changed, entry)
		}
	}
	for name := range x.removed {
		if !changes.Whole && x.nodes[name] == nil {
			changes.Removed = append(changes.Removed, tree.Name(x.prefix+name))
		}
	}
	clear(x.removed)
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
func (g *guest) snapshot() map[string]*node {
	x := g.indexes[0]
	x.look()
	g.mu.Lock()
	defer g.mu.Unlock()
	// A host's folder can change at any time.
	x.current = g.procs.inContainer && !g.setup.Shared && (g.run == nil || g.run.hasEnded())
	return x.nodes
}

// baseline is the workspace as a block found it.
type baseline struct {
	// look is the number of the look that saw it.
	look int
	// sizes has each plain file.
	sizes map[string]int64
}

// beforeRun looks at the workspace just before a block starts.
func (g *guest) beforeRun() baseline {
	defer g.mayHaveChanged()
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	nodes := g.snapshot()
	before := baseline{g.indexes[0].looks, make(map[string]int64, len(nodes))}
	for name, n := range nodes {
		if n.Kind == tree.File {
			before.sizes[name] = n.Size
		}
	}
	return before
}

// listChanges fills in the files that a block wrote to or deleted. Its own named file always counts as written.
func (g *guest) listChanges(o *outcome.Outcome, before baseline, ownFile string) {
	if g.setup.Shared {
		_ = os.Chmod(g.setup.Workspace, 0o755)
		grantOwnerAccess(g.workspace)
	}
	g.mayHaveChanged()
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	var changed []outcome.File
	nodes := g.snapshot()
	for name, n := range nodes {
		if n.Kind == tree.File && (n.writtenIn > before.look || name == ownFile) {
			changed = append(changed, n.listed())
		}
	}
	o.ListChanges(changed, before.sizes, func(name string) bool { return nodes[name] != nil && nodes[name].Kind == tree.File })
	budget := int64(maxHashed)
	for i, file := range o.Files {
		if file.Size <= budget {
			budget -= file.Size
			o.Files[i].SHA256, _ = g.indexes[0].hash(file.Name) // a file that cannot be read is listed without one
		}
	}
}

// lookAtHome brings the home folder's index up to date, so that a checkpoint does not meet the caches that a prestarted
// process is writing there. They count as the next block's.
func (g *guest) lookAtHome() {
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	for _, x := range g.indexes[1:] {
		x.look()
	}
}
