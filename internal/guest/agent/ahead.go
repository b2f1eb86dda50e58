//go:build linux

package agent

import (
	"os"
	"path"
	"slices"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// prestarted is a Python process that is started before its block arrives, to save the interpreter's start-up time.
//
// It runs the same command as a cold start. The system call watcher pauses it at the first file that it opens in a
// writable folder, usually its script. So until a block is approved it has read only the image's files, and it cannot
// tell that it was not started cold.
type prestarted struct {
	child *child
	// held has one function for each paused system call, which resumes that call.
	held []func()
}

func (g *guest) prestart() {
	g.startMu.Lock()
	defer g.startMu.Unlock()
	g.mu.Lock()
	idle := g.prestarted == nil && (g.run == nil || g.run.finished())
	g.mu.Unlock()
	if !idle || !g.setup.Watch || len(g.setup.Ahead) == 0 {
		return
	}
	script := path.Join(g.setup.Scripts, protocol.PythonScript)
	if g.resetScripts() != nil || os.WriteFile(script, nil, 0o600) != nil {
		return
	}
	// Prestart only the image's own Python. A Python that a block installed would be that block's code.
	if python, err := findCommand(g.setup.Ahead[0]); err != nil || under(python, g.setup.Writable) {
		return
	}
	a := &prestarted{}
	g.mu.Lock()
	g.prestarted = a
	g.mu.Unlock()
	command := append(slices.Clone(g.setup.Ahead), script)
	var err error
	a.child, err = g.procs.spawn(command, g.setup.Workspace, g.env)
	if err != nil {
		g.dropPrestarted()
	}
}

// holdIfPrestarted leaves a system call paused if it comes from a prestarted process, and reports whether it did so.
func (g *guest) holdIfPrestarted(resume func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.prestarted != nil {
		g.prestarted.held = append(g.prestarted.held, resume)
	}
	return g.prestarted != nil
}

// takePrestarted returns the prestarted process if it can run s, and otherwise kills it. The caller holds startMu.
func (g *guest) takePrestarted(s protocol.Start) *prestarted {
	if a := g.prestarted; a != nil && s.Filename == "" && !s.InWorkspace && s.Script == protocol.PythonScript && slices.Equal(s.Command, g.setup.Ahead) {
		if p, ok := readProcess(a.child.pid); ok && p.state != 'Z' {
			return a
		}
	}
	g.dropPrestarted()
	return nil
}

// releasePrestarted resumes the prestarted process, now that its script is written. The caller holds startMu.
func (g *guest) releasePrestarted() *child {
	g.mu.Lock()
	a := g.prestarted
	g.prestarted = nil
	g.mu.Unlock()
	for _, resume := range a.held {
		resume()
	}
	return a.child
}

// dropPrestarted kills the prestarted process, if there is one. The caller holds startMu.
func (g *guest) dropPrestarted() {
	if g.prestarted == nil {
		return
	}
	if c := g.prestarted.child; c != nil {
		g.procs.killAll(0)
		c.closePipes()
	}
	g.mu.Lock()
	g.prestarted = nil
	g.mu.Unlock()
}
