//go:build linux

package agent

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
)

const (
	// maxPreparation is how long a prestarted process may take over its imports, or to start a notebook's kernel.
	maxPreparation = time.Minute
	// maxStartDelay is how long an approved block waits for that to end. Meanwhile the guest cannot be told to stop it.
	maxStartDelay = 15 * time.Second
)

// prestarted is a Python process that is started before its block arrives.
//
// It runs the same command as a cold start. The system call watcher pauses it at the first file that it opens and
// that a block could have written, usually its script. So until a block is approved it has run only the image's code.
//
// One that also prepares, by importing modules or starting a kernel, is used only if it then reached its script without
// printing, failing or being paused. Otherwise the block could tell, and gets a cold start.
type prestarted struct {
	start protocol.Start
	child *child
	// kernel is the notebook's kernel that was there before it, or 0.
	kernel int
	// workspaceTime is when the workspace folder had last changed. A host's folder can change at any time.
	workspaceTime time.Time

	// settled is closed by settle, once it has reached its script or never will.
	settled chan struct{}
	settle  func()

	// The guest's mu guards the rest.
	// held has one function for each paused system call, which resumes that call.
	held []func()
	// spoiled is set if its preparation went otherwise than it would have in the block.
	spoiled bool
	// lockFile is the lock that matplotlib took on its list of fonts, which a killed process would leave behind.
	lockFile string
}

// canRun reports whether a process that was started for one block could be another's.
func canRun(started, s protocol.Start) bool {
	return s.Filename == "" && !s.InWorkspace && s.Script == started.Script && slices.Equal(s.Command, started.Command) &&
		slices.Equal(s.Imports[:min(len(s.Imports), len(started.Imports))], started.Imports)
}

// expect has the prestarted process prepare for the block that is likely to come next, for a limited time.
func (g *guest) expect(s protocol.Start) (any, error) {
	g.mu.Lock()
	g.expected = &s
	g.mu.Unlock()
	time.AfterFunc(protocol.ExpectationLife, func() { g.forget(&s) })
	g.prestart()
	return nil, nil
}

// forget gives up preparing for a block, if that is still the expected one.
func (g *guest) forget(s *protocol.Start) {
	g.mu.Lock()
	current := g.expected == s
	if current {
		g.expected = nil
	}
	g.mu.Unlock()
	if current {
		g.prestart()
	}
}

// prestart starts the process that suits the next block, in place of any other, unless a block is running.
func (g *guest) prestart() {
	g.startMu.Lock()
	defer g.startMu.Unlock()
	g.mu.Lock()
	idle, expected := g.run == nil || g.run.finished(), g.expected
	g.mu.Unlock()
	if !idle || !g.setup.Watch {
		return
	}
	s := protocol.Start{Command: g.setup.Ahead, Script: protocol.PythonScript}
	if expected != nil && expected.Prepares() && !g.hasInstalledCommands() {
		s = *expected
	}
	if a := g.prestarted; a != nil && canRun(a.start, s) && canRun(s, a.start) {
		return
	}
	g.dropPrestarted()
	if len(s.Command) == 0 {
		return
	}
	// Prestart only the image's own Python. A Python that a block installed would be that block's code.
	if python, err := findCommand(s.Command[0]); err != nil || under(python, g.setup.Writable) {
		return
	}
	files := map[string]string{s.Script: ""}
	if len(s.Imports) > 0 {
		files[protocol.ImportsFile] = strings.Join(s.Imports, "\n")
	}
	if g.resetScripts() != nil || g.writeScripts(files) != nil {
		return
	}
	if s.Prepares() {
		g.lookAtHome()
	}
	a := &prestarted{start: s, kernel: g.kernel(), workspaceTime: g.workspaceTime(), settled: make(chan struct{})}
	a.settle = sync.OnceFunc(func() { close(a.settled) })
	g.mu.Lock()
	g.prestarted = a
	g.mu.Unlock()
	var err error
	a.child, err = g.procs.spawn(append(slices.Clone(s.Command), path.Join(g.setup.Scripts, s.Script)), g.setup.Workspace, g.env)
	if err != nil {
		g.dropPrestarted()
	} else if s.Prepares() {
		go func() {
			g.awaitPreparation(a)
			g.mu.Lock()
			expected := g.expected
			failed := a.spoiled && a == g.prestarted && expected != nil && slices.Equal(expected.Imports, s.Imports)
			g.mu.Unlock()
			if failed {
				g.forget(expected)
			}
		}()
	}
}

// hasInstalledCommands reports whether a block has put a command on the PATH. Some modules run commands as they are
// imported, and the watcher does not see which.
func (g *guest) hasInstalledCommands() bool {
	return slices.ContainsFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		if !path.IsAbs(dir) {
			return true
		} else if !under(path.Clean(dir), g.setup.Writable) {
			return false
		}
		entries, _ := os.ReadDir(dir) // it seldom exists
		return len(entries) > 0
	})
}

func (g *guest) workspaceTime() (modified time.Time) {
	if info, err := os.Stat(g.setup.Workspace); err == nil {
		modified = info.ModTime()
	}
	return modified
}

// awaitPreparation settles a process that ends or takes too long.
func (g *guest) awaitPreparation(a *prestarted) {
	limit, checks := time.After(maxPreparation), time.Tick(100*time.Millisecond)
	for {
		select {
		case <-a.settled:
			return
		case <-limit:
			g.spoil(a)
		case <-checks:
			if !a.child.isAlive() {
				g.spoil(a)
			}
		}
	}
}

// spoil marks a process's preparation as unusable, unless that process has been taken or dropped.
func (g *guest) spoil(a *prestarted) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a != nil && a == g.prestarted {
		a.spoiled = true
		a.settle()
	}
}

func (g *guest) hasPrestarted() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.prestarted != nil
}

// holdIfPrestarted leaves the opening of a file in a writable folder paused, if a prestarted process must not go on
// with it yet. It reports whether it did so.
func (g *guest) holdIfPrestarted(file string, resume func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.prestarted
	if a == nil {
		return false
	}
	isScript := file == path.Join(g.setup.Scripts, a.start.Script)
	if !isScript && g.mayOpenAhead(a, file) {
		return false
	}
	a.held, a.spoiled = append(a.held, resume), a.spoiled || !isScript
	a.settle()
	return true
}

// mayOpenAhead reports whether a file in a writable folder can hold no code or settings of a block's.
// It is given no name for one that is opened through a link.
func (g *guest) mayOpenAhead(a *prestarted, file string) bool {
	// The guest emptied this folder just before it started the process.
	if under(file, []string{g.setup.Scripts}) {
		return true
	} else if file == "" || !a.start.Prepares() || under(file, []string{g.setup.Workspace}) {
		return false
	}
	// Importing pyplot reads its list of the image's fonts, which is plain data, or else writes it.
	if isFontList, _ := path.Match(g.setup.Home+"/.cache/matplotlib/fontlist-*.json", file); isFontList {
		return true
	}
	_, err := os.Lstat(file)
	if err != nil && strings.HasSuffix(file, ".matplotlib-lock") {
		a.lockFile = file
	}
	return os.IsNotExist(err)
}

// takePrestarted returns the prestarted process if it can run s, and otherwise kills it. The caller holds startMu.
func (g *guest) takePrestarted(s protocol.Start) *prestarted {
	a := g.prestarted
	usable := a != nil && canRun(a.start, s)
	if usable && a.start.Prepares() {
		select {
		case <-a.settled:
		case <-time.After(min(maxStartDelay, s.Timeout)):
			g.spoil(a)
		}
		g.mu.Lock()
		usable = !a.spoiled
		g.mu.Unlock()
		usable = usable && (!s.Cell || g.kernel() != 0) && !a.child.hasOutput() && a.workspaceTime.Equal(g.workspaceTime())
	}
	if usable && a.child.isAlive() {
		return a
	}
	g.dropPrestarted()
	return nil
}

// releasePrestarted resumes the prestarted process, once its script is written. The caller holds startMu.
func (g *guest) releasePrestarted() *child {
	g.mu.Lock()
	a := g.prestarted
	g.prestarted = nil
	g.mu.Unlock()
	a.settle()
	for _, resume := range a.held {
		resume()
	}
	return a.child
}

// dropPrestarted kills the prestarted process, if there is one. The caller holds startMu.
func (g *guest) dropPrestarted() {
	a := g.prestarted
	if a == nil {
		return
	}
	a.settle()
	if a.child != nil {
		g.procs.killAll(a.kernel)
		a.child.closePipes()
	}
	g.releasePrestarted() // a paused call may be that of the kernel, which lives on
	if a.lockFile != "" {
		_ = os.Remove(a.lockFile) // it is usually gone
	}
}
