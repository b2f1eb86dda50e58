//go:build linux

package agent

import (
	"cmp"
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
	"time"

	"github.com/countersign/countersign/internal/tree"
)

// clockTick is the longest time for which the kernel gives changed files the same timestamp.
const clockTick = 10 * time.Millisecond

// index is what one folder held when it was last looked at. It saves walking and hashing what cannot have changed.
type index struct {
	root *os.Root
	// prefix starts the folder's names in a scan.
	prefix string
	nodes  map[string]*node
	// visited has the nodes that a look has visited since the worker was last told of them. No other can have changed.
	visited map[string]*node
	// events says where to look. If it is nil, each look walks the whole folder.
	events *events
	// changed has the names that the next look must visit, as events.take gives them.
	changed map[string]bool
	// timesTell is set on a file system where a write through a memory map moves the file's time.
	timesTell bool
	// looks counts the looks at the folder.
	looks int
	// removed names the nodes that have gone since the worker was last told of them. Some may have come back.
	removed map[string]bool
	// dropped has the plain files that have gone since the latest block started, as they were last seen.
	dropped map[string]node
	// leftOut describes what cannot be kept, by name. The worker is told of each once, and it is then "".
	leftOut map[string]string
	// current is set while nothing can have changed since the last look. problem is what that look could not read.
	current bool
	problem error
}

func newIndex(root *os.Root, prefix string, useEvents bool) *index {
	const tmpfs, plan9, fuse = 0x01021994, 0x01021997, 0x65735546
	x := &index{root: root, prefix: prefix, nodes: map[string]*node{}, visited: map[string]*node{}, changed: map[string]bool{".": true}, removed: map[string]bool{}, dropped: map[string]node{}, leftOut: map[string]string{}}
	var disk syscall.Statfs_t
	x.timesTell = syscall.Statfs(root.Name(), &disk) == nil && !slices.Contains([]int64{tmpfs, plan9, fuse}, disk.Type)
	if useEvents {
		x.events = newEvents()
	}
	return x
}

// state is an entry, with what shows whether its file has been written to.
type state struct {
	tree.Entry
	inode, names uint64
	changed      int64
}

// node is one name in an index.
type node struct {
	state
	// seenIn is the last look that found it, writtenIn the last that found it written to, and madeIn the first that found it to be of its kind.
	seenIn, writtenIn, madeIn int
	// reported is what the worker was last told of it.
	reported tree.Entry
}

// look brings the index up to date. It changes the nodes in place, since a large folder seldom changes much.
func (x *index) look() {
	if x.current {
		return
	}
	x.looks++
	_ = x.root.Chmod(".", 0o755) // a block may have removed its permissions
	if x.events != nil {
		x.events.take(x.changed)
	}
	if x.events == nil || x.changed["."] || x.problem != nil || !x.visitChanged() || x.dropUnseen() {
		x.looks++ // so that what visitChanged saw does not count
		x.changed, x.problem = map[string]bool{".": true}, x.walk(".")
		x.dropUnseen()
		x.pairLinks()
	}
	x.changed, x.current = map[string]bool{}, true
}

// isBelowChanged reports whether a name is in a folder that is walked whole.
func (x *index) isBelowChanged(name string) bool {
	for at := strings.LastIndexByte(name, '/'); at >= 0; at = strings.LastIndexByte(name[:at], '/') {
		if x.changed[name[:at]] {
			return true
		}
	}
	return x.changed["."]
}

// visitChanged looks only at the names that had events. It reports false if that is not enough.
func (x *index) visitChanged() bool {
	for name, whole := range x.changed {
		if name == "." || x.isBelowChanged(name) {
			continue
		} else if n := x.nodes[name]; n != nil && n.names > 1 {
			return false // the file's other names had no event
		}
		info, err := x.root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil || whole && info.IsDir() && info.Mode()&0o500 != 0o500 {
			return false
		}
		if n := x.update(name, info); n != nil && n.names > 1 || whole && info.IsDir() && x.walk(name) != nil {
			return false
		}
	}
	return true
}

// walk looks at all that is below a folder, and asks for events from it.
func (x *index) walk(folder string) error {
	var closed []*node
	x.follow(folder)
	err := tree.Walk(x.root, folder, func(name string, info fs.FileInfo) {
		if n := x.update(name, info); n != nil && n.Kind == tree.Folder {
			if n.Mode&0o500 != 0o500 && x.root.Chmod(name, n.Mode|0o500) == nil {
				closed = append(closed, n)
			}
			x.follow(name)
		}
	})
	for _, n := range slices.Backward(closed) {
		_ = x.root.Chmod(string(n.Name), n.Mode) // it has just been changed the other way
	}
	if errors.Is(err, tree.ErrTooDeep) { // update has noted that
		return nil
	}
	return err
}

// follow asks for a folder's events. If the kernel gives no more, the index does without any.
func (x *index) follow(folder string) {
	if x.events != nil && x.events.add(x.root.Name(), folder) != nil {
		_ = syscall.Close(x.events.fd)
		x.events = nil
	}
}

// dropUnseen removes the nodes that a look should have found and did not. It reports whether any was a hard link.
func (x *index) dropUnseen() (linked bool) {
	names := maps.Keys(x.changed)
	if slices.Contains(slices.Collect(maps.Values(x.changed)), true) {
		names = maps.Keys(x.nodes)
	}
	for name := range names {
		_, visited := x.changed[name]
		if n := x.nodes[name]; n != nil && n.seenIn != x.looks && (visited || x.isBelowChanged(name)) {
			x.noteDropped(n)
			delete(x.nodes, name)
			delete(x.visited, name)
			if linked = linked || n.names > 1; n.reported.Name != "" {
				x.removed[name] = true
			}
		}
	}
	return linked
}

func (x *index) noteDropped(n *node) {
	if _, known := x.dropped[string(n.Name)]; !known && n.Kind == tree.File && x.prefix == tree.Workspace {
		x.dropped[string(n.Name)] = *n
	}
}

// pairLinks points each hard link to the first of its file's names.
func (x *index) pairLinks() {
	first := map[uint64]tree.Name{}
	for _, n := range x.nodes {
		if n.names > 1 && (first[n.inode] == "" || n.Name < first[n.inode]) {
			first[n.inode] = n.Name
		}
	}
	for _, n := range x.nodes {
		if n.SameAs = ""; n.names > 1 && first[n.inode] != n.Name {
			n.SameAs = tree.Name(x.prefix) + first[n.inode]
		}
	}
}

// update notes what a look found at a name. It returns nil for what is not kept.
func (x *index) update(name string, info fs.FileInfo) *node {
	entry, ok := tree.Describe(x.root, name, info)
	stat, isStat := info.Sys().(*syscall.Stat_t)
	if !ok || !isStat || strings.HasPrefix(info.Name(), tree.PartialPrefix) {
		return nil
	} else if len(x.prefix)+len(name) > tree.MaxName {
		x.leaveOut(name[:min(len(name), 100)]+"…", tree.ErrTooDeep.Error())
		return nil
	}
	n := x.nodes[name]
	if n == nil {
		n = &node{}
		x.nodes[name] = n
	}
	if n.Kind != entry.Kind {
		x.noteDropped(n)
		n.madeIn = x.looks
	}
	now := state{entry, stat.Ino, 1, stat.Ctim.Nano()}
	if entry.Kind == tree.File {
		now.names = uint64(stat.Nlink) //nolint:unconvert // it is narrower on arm64
	}
	if n.inode != now.inode || n.Size != now.Size || n.Modified != now.Modified {
		n.writtenIn = x.looks
	}
	now.SHA256, now.Holes, now.SameAs = n.SHA256, n.Holes, n.SameAs
	if now != n.state || !x.timesTell {
		n.state, n.SHA256 = now, ""
	}
	n.seenIn, x.visited[name] = x.looks, n
	return n
}

func (x *index) leaveOut(name, why string) {
	if _, known := x.leftOut[name]; !known && len(x.leftOut) < 1000 {
		x.leftOut[name] = why
	}
}

// noteMapped has the next look visit the files with those inodes, which are mapped into memory. A write to a page that is
// dirty moves no time, so it also writes their pages out.
func (x *index) noteMapped(mapped map[uint64]bool) {
	if len(mapped) == 0 {
		return
	}
	x.look() // the block may have made them
	x.current = false
	for name, n := range x.nodes {
		if !mapped[n.inode] || n.Kind != tree.File {
			continue
		} else if f, err := x.open(name); err == nil {
			_, _ = f.Sync(), f.Close()
		}
		x.changed[name] = false
	}
}

// assumeHashes takes the hashes of files that the worker has just sent, and hashed as it did so.
func (x *index) assumeHashes(hashes map[string]string) {
	x.current = false
	x.look()
	for name, hash := range hashes {
		if n := x.nodes[name]; n != nil && n.Kind == tree.File {
			n.SHA256, n.Holes = hash, 0
		}
	}
}

// open opens a plain file, even if its mode, or a folder's, forbids its owner to.
func (x *index) open(name string) (*os.File, error) {
	const flags = os.O_RDONLY | syscall.O_NONBLOCK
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
	return x.root.OpenFile(name, flags, 0)
}

var hashBuffer = tree.NewBuffer() // guarded by the guest's indexMu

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
	size, holes, err := tree.CopySparse(nil, io.TeeReader(io.LimitReader(f, n.Size), h), hashBuffer)
	if err != nil || size != n.Size {
		return "", cmp.Or(err, io.ErrUnexpectedEOF)
	}
	n.SHA256, n.Holes = hex.EncodeToString(h.Sum(nil)), holes
	return n.SHA256, nil
}

// hashAll brings the index up to date, with a hash for every file that can be kept. A sparse file can be any size, so it
// reads at most so many bytes, of the smallest files.
func (x *index) hashAll(budget int64) error {
	x.look()
	var newest int64
	var unhashed []*node
	for _, n := range x.visited {
		if n.Kind == tree.File {
			newest = max(newest, n.changed)
		}
		if n.Kind == tree.File && n.SHA256 == "" {
			unhashed = append(unhashed, n)
		}
	}
	slices.SortFunc(unhashed, func(a, b *node) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.Name, b.Name)) })
	for _, n := range unhashed {
		if first := x.nodes[strings.TrimPrefix(string(n.SameAs), x.prefix)]; first != nil {
			n.SHA256, n.Holes = first.SHA256, first.Holes
		} else if budget -= min(n.Size, 1<<45); budget < 0 {
			x.leaveOut(string(n.Name), "it is too large, with its holes")
		} else if _, err := x.hash(string(n.Name)); err != nil {
			return err
		}
	}
	// So that any later write gets a later time.
	time.Sleep(min(time.Until(time.Unix(0, newest).Add(clockTick)), clockTick))
	return x.problem
}

// changedBeyondFolderTimes reports whether the worker has more to be told than the times that folders got from what came and went in them.
func (x *index) changedBeyondFolderTimes() bool {
	for _, n := range x.visited {
		was := n.reported
		if n.Kind == tree.Folder && n.Modified == n.changed {
			was.Modified = n.Modified
		}
		if was != n.Entry {
			return true
		}
	}
	return len(x.removed) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(x.leftOut)), func(why string) bool { return why != "" })
}

// report adds to changes what the worker has not been told, and takes it as told.
func (x *index) report(changes *tree.Changes) {
	candidates := x.visited
	if x.visited = map[string]*node{}; changes.Whole {
		candidates = x.nodes
	}
	for name, n := range candidates {
		if n.Kind == tree.File && n.SHA256 == "" {
			x.visited[name] = n // the next scan may have time for it
			if n.reported.Name != "" && !changes.Whole {
				changes.Removed = append(changes.Removed, tree.Name(x.prefix+name))
			}
			n.reported = tree.Entry{}
		} else if changes.Whole || n.reported != n.Entry {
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
	for name, why := range x.leftOut {
		if x.leftOut[name] = ""; why != "" && len(changes.LeftOut) < 5 {
			changes.LeftOut = append(changes.LeftOut, fmt.Sprintf("%.120q (%s)", name, why))
		}
	}
}
