//go:build linux

package agent

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
)

// The exit codes of a block whose file could not be written, or whose command could not start.
const (
	exitCannotWrite = 1
	exitCannotStart = 127
)

// prestartDelay leaves the processor free to deliver a block's result before the next Python starts.
const prestartDelay = 30 * time.Millisecond

// run is one block, from its start to its result.
type run struct {
	block   string
	procs   *processes
	capture outcome.Capture
	// backlogs hold each stream for the worker, which stores it whole.
	backlogs [2]*outcome.Backlog
	// interrupt asks the code to stop, and reports whether it could. Nil means that it is simply killed.
	interrupt func() bool
	// done is closed once outcome is final.
	done chan struct{}

	mu sync.Mutex
	// ended is set when the block's processes are gone. After that, stop must not kill anything: new processes belong to another run.
	ended bool
	// killed is set once every process, a notebook's kernel too, has been sent SIGKILL.
	killed  bool
	outcome outcome.Outcome
}

// start begins a run. If it returns an error, none of the code ran or will run.
func (g *guest) start(s protocol.Start, code []byte) error {
	g.startMu.Lock()
	defer g.startMu.Unlock()
	r := &run{block: s.Block, procs: g.procs, done: make(chan struct{})}
	for stream := range r.backlogs {
		r.backlogs[stream] = outcome.NewBacklog(s.MaxOutput, s.OutputMemory)
	}
	g.mu.Lock()
	last := g.run
	var err error
	switch {
	case g.abandoned[s.Block]:
		err = errors.New("the block was already reported as not started")
	case last != nil && last.block == s.Block:
		err = errors.New("the block was started before")
	case last != nil && !last.finished():
		err = errors.New("another block is running")
	}
	g.mu.Unlock()
	if err != nil {
		return err
	}
	g.lease.renew(s.Timeout)
	if s.Cell {
		r.interrupt = g.interruptKernel
	}
	r.outcome.StartedAt = time.Now().UTC()
	waiting := g.takePrestarted(s)
	oomKills := g.procs.oomKills()
	hadKernel := s.Cell || g.kernel() != 0
	usedBefore := g.procs.usage(hadKernel)
	_, noOwnFile := g.workspace.Lstat(s.Filename)
	file, err := g.writeCode(s, code, waiting != nil)
	before := g.beforeRun()
	g.disk.begin()
	// The block's own file has just been written, and does not count as one that was there.
	if s.Filename != "" && noOwnFile != nil {
		before.ownFile = s.Filename
	} else if s.Filename == "" && s.InWorkspace {
		before.ownFile = path.Base(file)
	}

	g.mu.Lock()
	g.run, g.expected = r, nil
	g.mu.Unlock()
	if s.Cell && err == nil {
		g.procs.signalAll(syscall.SIGCONT, 0)
	}
	var c *child
	switch {
	case err != nil:
		r.fail(exitCannotWrite, "cannot write the block's file", err)
		g.dropPrestarted()
	case waiting != nil:
		c = g.releasePrestarted()
	default:
		command := append(slices.Clone(s.Command), file)
		c, err = g.procs.spawn(command, g.setup.Workspace, g.env)
		if err != nil {
			r.fail(exitCannotStart, "cannot start "+s.Command[0], err)
		}
	}
	go func() {
		if c != nil {
			g.supervise(r, c, s.Timeout)
		}
		kernelLost := hadKernel && g.kernel() == 0
		used := g.procs.usage(hadKernel)
		used.CPUSeconds = max(math.Round(1000*(used.CPUSeconds-usedBefore.CPUSeconds)), 0) / 1000
		r.finalizeOutcome(g.procs.oomKills()-oomKills, kernelLost, used)
		if s.InWorkspace {
			g.removeTemporaryScripts()
		}
		g.listDisplays(&r.outcome)
		g.listChanges(&r.outcome, before, s.Filename)
		r.outcome.LimitMet, r.outcome.LeftTemporary = g.disk.end(), g.procs.inContainer && !isEmpty("/tmp")
		g.lease.idle()
		close(r.done)
		time.AfterFunc(prestartDelay, g.prestart)
	}()
	return nil
}

// supervise waits for the block's first process, and then leaves no other running.
func (g *guest) supervise(r *run, c *child, timeout time.Duration) {
	drain := copyOutput(c, r.print)
	limit := time.AfterFunc(timeout, func() { r.stop(outcome.TimedOut, "") })
	stopPolling := g.disk.poll(func() { r.stop(outcome.OutOfSpace, "") })
	code := g.procs.wait(c.pid)
	limit.Stop()
	stopPolling()
	g.udp.check() // for a datagram that it sent just before it ended
	r.mu.Lock()
	keep := 0
	if !r.killed {
		keep = g.freezeKernel(r.outcome.End != "")
	}
	if r.outcome.End == "" {
		r.outcome.LeftRunning = g.procs.countLeftRunning(keep)
	}
	g.procs.killAll(keep)
	r.outcome.ExitCode = code
	r.ended = true
	r.mu.Unlock()
	r.endBacklogs()
	drain()
}

// print records output. It waits while the worker is too far behind.
func (r *run) print(stream int, data []byte) {
	r.capture.Write(stream, data)
	_, _ = r.backlogs[stream].Write(data) // it never fails
}

func (r *run) endBacklogs() {
	for _, backlog := range r.backlogs {
		backlog.End()
	}
}

func (r *run) fail(code int, what string, err error) {
	r.print(outcome.Stderr, fmt.Appendf(nil, "countersign: %s: %v\n", what, err))
	r.endBacklogs()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcome.ExitCode = code
	r.ended = true
}

func (r *run) finalizeOutcome(memoryKills int, kernelLost bool, used outcome.Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := &r.outcome
	switch {
	case o.End != "":
	case memoryKills > 0 && o.ExitCode != 0:
		o.End = outcome.OutOfMemory
	default:
		o.End = outcome.Exited
	}
	o.KernelLost, o.MemoryKills, o.Usage = kernelLost, memoryKills, &used
	o.Output = r.capture.Output()
	o.FinishedAt = time.Now().UTC()
}

func (r *run) hasEnded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

func (r *run) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// kill stops the run on request or, if attempt is not empty, halts it.
func (r *run) kill(attempt string) {
	if attempt == "" {
		r.stop(outcome.Killed, "")
	} else {
		r.stop(outcome.Halted, attempt)
	}
}

// stop ends the run's processes. The first reason given is kept, except that a halt replaces any other.
func (r *run) stop(end outcome.End, attempt string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return
	}
	first := r.outcome.End == ""
	if first || end == outcome.Halted && r.outcome.End != outcome.Halted {
		r.outcome.End, r.outcome.Attempt = end, attempt
	}
	if first && end != outcome.Halted && end != outcome.OutOfSpace && r.interrupt != nil && r.interrupt() {
		time.AfterFunc(interruptGrace, func() { r.stop(end, "") })
		return
	}
	r.killed = true
	r.procs.signalAll(syscall.SIGKILL, 0)
}
