//go:build linux

package agent

import (
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/countersign/countersign/internal/outcome"
)

const epollEdge = 1 << 31

// copyOutput passes a child's output to write. Call drain once the writers are dead: it waits until the remaining
// output has been copied.
//
// One edge-triggered loop reads both pipes, because the kernel reports them in
// the order in which they were written to. With two pipes, that is the closest possible
// match to the true interleaving.
func copyOutput(c *child, write func(stream int, data []byte)) (drain func()) {
	var draining atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer c.closePipes()
		poller, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
		if err != nil {
			write(outcome.Stderr, []byte("countersign: cannot read the output: "+err.Error()+"\n"))
			return
		}
		defer syscall.Close(poller) //nolint:errcheck // nothing was written
		for stream, fd := range c.pipes {
			_ = syscall.SetNonblock(fd, true)
			_ = syscall.EpollCtl(poller, syscall.EPOLL_CTL_ADD, fd, &syscall.EpollEvent{Events: syscall.EPOLLIN | epollEdge, Fd: int32(stream)})
		}
		buffer := make([]byte, 128<<10)
		var events [2]syscall.EpollEvent
		open := [2]bool{true, true}
		for open[0] || open[1] {
			wasDraining := draining.Load()
			n, err := syscall.EpollWait(poller, events[:], 250)
			if err == nil && n == 0 && wasDraining {
				return // a frozen notebook process holds a pipe open
			}
			for _, event := range events[:max(n, 0)] {
				for more := true; more; {
					n, err := syscall.Read(c.pipes[event.Fd], buffer)
					if n > 0 {
						write(int(event.Fd), buffer[:n])
					} else if err == nil {
						open[event.Fd] = false
					}
					more = errors.Is(err, syscall.EINTR) || n == len(buffer) || n > 0 && event.Events&syscall.EPOLLHUP != 0
				}
			}
		}
	}()
	return func() {
		draining.Store(true)
		<-done
	}
}
