//go:build linux

package agent

import (
	"os"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// interruptGrace is how long an interrupted cell has to stop before its kernel is killed.
const interruptGrace = 2 * time.Second

// kernel returns the process ID of the notebook's kernel, which leads a session of its own, or 0.
func (g *guest) kernel() int {
	if !g.setup.Notebook {
		return 0
	}
	// The ID is stored in a symbolic link because readlink never blocks, whatever a block has put at that path.
	text, _ := os.Readlink(path.Join(g.setup.Scripts, protocol.KernelDir, "pid"))
	pid, _ := strconv.Atoi(text)
	if p, ok := readProcess(pid); ok && pid > 1 && p.session == pid && p.state != 'Z' {
		return pid
	}
	return 0
}

func (g *guest) interruptKernel() bool {
	pid := g.kernel()
	return pid != 0 && syscall.Kill(-pid, syscall.SIGINT) == nil
}

// freezeKernel suspends every process, so that nothing from one block runs until the next cell is approved. If the
// cell was interrupted, it also kills every process except the kernel. It returns the ID of the process session to
// keep, or 0.
func (g *guest) freezeKernel(interrupted bool) int {
	pid := g.kernel()
	if pid == 0 {
		return 0
	}
	g.procs.signalAll(syscall.SIGSTOP, 0)
	for _, d := range descendants() {
		if interrupted && d.pid != pid {
			_ = syscall.Kill(d.pid, syscall.SIGKILL)
		}
	}
	return pid
}
