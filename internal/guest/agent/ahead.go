//go:build linux

package agent

import (
	"os"
	"path"
	"slices"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// ahead is a Python process started before its block has arrived.
//
// It is the very command that a cold start would run. The watch holds it at
// the first file that it opens in a writable folder, usually its script. So it
// has read no file but the image's until a block is approved, and has nothing by which
// to tell itself from a cold process.
type ahead struct {
	child *child
	// held lets the waiting calls go on.
	held []func()
}

func (g *guest) startAhead() {
	g.life.Lock()
	defer g.life.Unlock()
	g.mu.Lock()
	idle := g.ahead == nil && (g.run == nil || g.run.finished())
	g.mu.Unlock()
	if !idle || !g.setup.Watch || len(g.setup.Ahead) == 0 {
		return
	}
	script := path.Join(g.setup.Scripts, protocol.PythonScript)
	if g.resetScripts() != nil || os.WriteFile(script, nil, 0o600) != nil {
		return
	}
	// Only the image's own Python: one that a block installed is that block's code.
	if python, err := findCommand(g.setup.Ahead[0]); err != nil || under(python, g.setup.Writable) {
		return
	}
	a := &ahead{}
	g.mu.Lock()
	g.ahead = a
	g.mu.Unlock()
	var err error
	if a.child, err = g.procs.spawn(append(slices.Clone(g.setup.Ahead), script), g.setup.Workspace, g.env); err != nil {
		g.dropAhead()
	}
}

// hold keeps a call waiting if it comes from a process started ahead, and reports whether it does.
func (g *guest) hold(resume func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ahead != nil {
		g.ahead.held = append(g.ahead.held, resume)
	}
	return g.ahead != nil
}

// takeAhead returns the process started ahead if it can run s, and otherwise ends it. The caller holds life.
func (g *guest) takeAhead(s protocol.Start) *ahead {
	if a := g.ahead; a != nil && s.Filename == "" && s.Script == protocol.PythonScript && slices.Equal(s.Command, g.setup.Ahead) {
		if p, ok := readProcess(a.child.pid); ok && p.state != 'Z' {
			return a
		}
	}
	g.dropAhead()
	return nil
}

// releaseAhead lets the process go on, now that its script is written. The caller holds life.
func (g *guest) releaseAhead() *child {
	g.mu.Lock()
	a := g.ahead
	g.ahead = nil
	g.mu.Unlock()
	for _, resume := range a.held {
		resume()
	}
	return a.child
}

// dropAhead ends the process started ahead, if there is one. The caller holds life.
func (g *guest) dropAhead() {
	if g.ahead == nil {
		return
	}
	if c := g.ahead.child; c != nil {
		g.procs.killAll(0)
		c.closePipes()
	}
	g.mu.Lock()
	g.ahead = nil
	g.mu.Unlock()
}
