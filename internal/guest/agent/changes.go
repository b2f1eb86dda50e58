//go:build linux

package agent

import (
	"os"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
)

// maxHashed bounds the hashing for one block's result, since a sparse file can be any size.
const maxHashed = 8 << 30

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
	// ownFile is the block's own, if that was made just before the look.
	ownFile string
}

// beforeRun looks at the workspace just before a block starts.
func (g *guest) beforeRun() baseline {
	defer g.mayHaveChanged()
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	g.snapshot()
	clear(g.indexes[0].dropped)
	g.ranSinceScan.Store(true)
	return baseline{look: g.indexes[0].looks}
}

// noteUnseenWrites has the next look cover what a block may have changed with no event: any file, if it made a hard link, and
// those that a notebook's kernel has in its memory. The caller holds indexMu.
func (g *guest) noteUnseenWrites() {
	linked, mapped := g.linked.Swap(false), map[uint64]bool{}
	if g.kernel() != 0 {
		for _, p := range descendants() {
			all, _ := mappings(p.pid) // a process that hides its memory loses only its own changes
			for _, m := range all {
				mapped[m.inode] = mapped[m.inode] || m.writes && under(m.path, []string{g.setup.Workspace, g.setup.Home})
			}
		}
	}
	for _, x := range g.indexes {
		x.changed["."] = x.changed["."] || linked
		x.noteMapped(mapped)
	}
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
	g.noteUnseenWrites()
	var changed []outcome.File
	nodes := g.snapshot()
	existed := map[string]int64{} // of the files that the block touched
	for name, n := range g.indexes[0].visited {
		if n.Kind == tree.File && (n.writtenIn > before.look || name == ownFile) {
			if changed = append(changed, n.listed()); n.madeIn <= before.look {
				existed[name] = n.Size
			}
		}
	}
	for name, n := range g.indexes[0].dropped {
		if n.madeIn <= before.look {
			existed[name] = n.Size
		}
	}
	delete(existed, before.ownFile)
	o.ListChanges(changed, existed, func(name string) bool { return nodes[name] != nil && nodes[name].Kind == tree.File })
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
