//go:build linux

package agent

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// spareThreads is how many threads are started in advance. The Go runtime aborts if it needs a new thread while a
// block has used up the process limit.
const spareThreads = 12

const prSetChildSubreaper = 36

// processes starts and ends the guest's descendants.
type processes struct {
	// inContainer means that the guest is a container's process 1, so every other process belongs to it.
	inContainer bool
	// thread runs functions on the one thread that starts children. They inherit its seccomp filter.
	thread chan func()
	// oomScore is the guest's own oom_score_adj. Nil means that it cannot be set.
	oomScore *os.File
	// ownOOMScore is what the engine gave the guest. Under a rootless engine that is above 0, and the guest cannot go lower.
	ownOOMScore []byte
	// largest is the most bytes that a reaped process has had in memory, since usage was last read.
	largest atomic.Int64
}

func newProcesses() *processes {
	p := &processes{inContainer: os.Getpid() == 1, thread: make(chan func())}
	runtime.GOMAXPROCS(2)
	// A block may signal the guest. Signals are caught instead of ignored, because children would inherit ignored
	// signals.
	signal.Notify(make(chan os.Signal, 1))
	if p.inContainer {
		p.oomScore, _ = os.OpenFile("/proc/self/oom_score_adj", os.O_WRONLY, 0)
		p.ownOOMScore, _ = os.ReadFile("/proc/self/oom_score_adj")
		startThreads()
	}
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, prSetChildSubreaper, 1, 0)
	// Blocks run as the guest's user. This keeps them out of its memory and its stdio.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
	go func() {
		runtime.LockOSThread()
		for do := range p.thread {
			do()
		}
	}()
	return p
}

func startThreads() {
	var all sync.WaitGroup
	all.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			all.Done()
			all.Wait()
		}()
	}
	all.Wait()
}

func (p *processes) onThread(do func()) {
	done := make(chan struct{})
	p.thread <- func() { do(); close(done) }
	<-done
}

// child is a started process, with the reading ends of its stdout and stderr.
type child struct {
	pid   int
	pipes [2]int
}

func (c *child) closePipes() {
	_ = syscall.Close(c.pipes[0])
	_ = syscall.Close(c.pipes[1])
}

func (c *child) isAlive() bool {
	p, ok := readProcess(c.pid)
	return ok && p.state != 'Z'
}

// hasOutput reports whether the child has written anything that has not been read.
func (c *child) hasOutput() bool {
	return slices.ContainsFunc(c.pipes[:], func(fd int) bool {
		var waiting int32
		_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(fd), syscall.TIOCINQ, uintptr(unsafe.Pointer(&waiting)))
		return errno != 0 || waiting > 0
	})
}

// spawn starts a command in a session of its own, with nothing to read on stdin.
func (p *processes) spawn(command []string, dir string, env []string) (*child, error) {
	path, err := findCommand(command[0])
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	c := &child{pipes: [2]int{-1, -1}}
	files := []uintptr{null.Fd()}
	for i := range c.pipes {
		var ends [2]int
		if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
			c.closePipes()
			return nil, err
		}
		defer syscall.Close(ends[1]) //nolint:errcheck // the child has its own copy
		c.pipes[i] = ends[0]
		files = append(files, uintptr(ends[1]))
	}
	p.onThread(func() {
		// The child inherits the highest OOM score, so that the kernel kills it and not the guest when memory runs
		// out.
		p.setOOMScore("1000")
		defer p.setOOMScore(string(p.ownOOMScore))
		c.pid, err = syscall.ForkExec(path, append([]string{path}, command[1:]...),
			&syscall.ProcAttr{Dir: dir, Env: env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	})
	if err != nil {
		c.closePipes()
		return nil, err
	}
	// Lower the block's priority, so that the guest can stop it on time however many processes it starts.
	_ = syscall.Setpriority(syscall.PRIO_PGRP, c.pid, 10)
	return c, nil
}

func (p *processes) setOOMScore(score string) {
	if p.oomScore != nil {
		_, _ = p.oomScore.WriteAt([]byte(score), 0)
	}
}

// wait reaps children until pid ends, and returns its exit code as a shell would.
func (p *processes) wait(pid int) int {
	for {
		var status syscall.WaitStatus
		reaped, err := p.reap(&status, 0)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return 128 + int(syscall.SIGKILL)
		case reaped == pid && status.Signaled():
			return 128 + int(status.Signal())
		case reaped == pid:
			return status.ExitStatus()
		}
	}
}

// signalAll signals every descendant outside the process session whose ID is keep, and reports whether there were any.
// A keep of 0 spares none.
func (p *processes) signalAll(sig syscall.Signal, keep int) bool {
	if p.inContainer && keep == 0 {
		return syscall.Kill(-1, sig) == nil
	}
	found := false
	for _, d := range descendants() {
		if keep == 0 || d.session != keep {
			_ = syscall.Kill(d.pid, sig)
			found = found || d.state != 'Z' || d.parent == os.Getpid()
		}
	}
	return found
}

// helperProcess matches the command lines of the processes that Python's own libraries leave to end just after their program.
var helperProcess = regexp.MustCompile(`resource_tracker|multiprocessing\.forkserver`)

// countLeftRunning counts the living descendants outside the process session whose ID is keep.
func (p *processes) countLeftRunning(keep int) (count int) {
	if p.inContainer && syscall.Kill(-1, 0) != nil { // the usual case, which needs no listing
		return 0
	}
	for _, d := range descendants() {
		if d.session != keep && isOwnWork(d.pid) {
			count++
		}
	}
	return count
}

// isOwnWork reports whether a process is neither ending nor one of Python's helpers.
func isOwnWork(pid int) bool {
	// The command line is empty both in a process that is ending and in one that is starting a program. Only the
	// first has no memory.
	command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	pages, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
	return err == nil && !bytes.HasPrefix(pages, []byte("0 ")) && !helperProcess.Match(command)
}

// killAll returns once no descendant is left outside the process session whose ID is keep.
func (p *processes) killAll(keep int) {
	for {
		found := p.signalAll(syscall.SIGKILL, keep)
		var pid int
		var err error
		for pid = 1; pid > 0; {
			pid, err = p.reap(nil, syscall.WNOHANG|syscall.WALL)
		}
		if errors.Is(err, syscall.ECHILD) || keep != 0 && !found {
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}

type process struct {
	pid, parent, session int
	state                byte
}

func readProcess(pid int) (process, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name comes first, in brackets, and may hold anything.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) < 4 {
		return process{}, false
	}
	parent, _ := strconv.Atoi(string(fields[1]))
	session, _ := strconv.Atoi(string(fields[3]))
	return process{pid, parent, session, fields[0][0]}, true
}

func descendants() []process {
	entries, _ := os.ReadDir("/proc")
	children := map[int][]process{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readProcess(pid); ok {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

var oomKillCount = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// oomKills counts the processes that the kernel has killed because the container ran out of memory.
func (p *processes) oomKills() int {
	if !p.inContainer {
		return 0
	}
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		data, _ := os.ReadFile(path)
		if match := oomKillCount.FindSubmatch(data); match != nil {
			count, _ := strconv.Atoi(string(match[1]))
			return count
		}
	}
	return 0
}
