//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"unsafe"
)

// An approval says that escape attempts are watched, so each sandbox proves it before any block: the guest starts itself as a
// block would be started, makes one call of each kind, and requires the watcher to have recognised them all.

// SelfTestArgument has the guest's program call [MakeTestCalls].
const SelfTestArgument = "-self-test"

// testCalls would all fail harmlessly even if nothing watched them. The address calls are given no socket.
var testCalls = []struct {
	seenAs string
	make   func()
}{
	{"mount or unmount", func() { _ = syscall.Mount("", "", "", 0, "") }},
	{"enter another namespace", func() { _, _, _ = syscall.Syscall(sysSetns, noFile, 0, 0) }},
	{"create a device", func() { _ = syscall.Mknod("", syscall.S_IFBLK, 0) }},
	{"/proc/sys/absent", func() { _, _ = syscall.Open("/proc/sys/absent", syscall.O_WRONLY, 0) }},
	{"/sys/absent", func() {
		_ = syscall.Chdir("/sys")
		_, _ = syscall.Open("absent", syscall.O_WRONLY, 0)
	}},
	{"connect to 192.0.2.1", func() {
		_, _, _ = syscall.Syscall(syscall.SYS_CONNECT, noFile, uintptr(unsafe.Pointer(&testAddress)), syscall.SizeofSockaddrInet4)
	}},
	{"send to 192.0.2.1", func() {
		message := syscall.Msghdr{Name: (*byte)(unsafe.Pointer(&testAddress)), Namelen: syscall.SizeofSockaddrInet4}
		_, _, _ = syscall.Syscall(syscall.SYS_SENDMSG, noFile, uintptr(unsafe.Pointer(&message)), 0)
	}},
}

const noFile = ^uintptr(0)

var testAddress = syscall.RawSockaddrInet4{Family: syscall.AF_INET, Addr: [4]byte{192, 0, 2, 1}}

// MakeTestCalls is what the guest's program does in the self-test.
func MakeTestCalls() {
	for _, call := range testCalls {
		call.make()
	}
}

// sightings collects the attempts that the watcher sees during the self-test.
type sightings struct {
	mu   sync.Mutex
	text string
}

func (s *sightings) add(attempt string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text += attempt + "\n"
}

func (g *guest) testWatch() error {
	seen := &sightings{}
	g.selfTest.Store(seen)
	defer g.selfTest.Store(nil)
	c, err := g.procs.spawn([]string{os.Args[0], SelfTestArgument}, "/", nil)
	if err != nil {
		return err
	}
	defer c.closePipes()
	g.procs.wait(c.pid)
	seen.mu.Lock()
	defer seen.mu.Unlock()
	for _, call := range testCalls {
		if !strings.Contains(seen.text, call.seenAs) {
			return fmt.Errorf("in a test, the watch missed %q", call.seenAs)
		}
	}
	return nil
}

// testKill proves that the guest may kill what it starts, on which time limits and halts rest.
func (g *guest) testKill() error {
	c, err := g.procs.spawn([]string{os.Args[0], "-help"}, "/", nil) // it ends by itself
	if err != nil {
		return err
	}
	defer c.closePipes()
	defer g.procs.wait(c.pid)
	if err := syscall.Kill(c.pid, syscall.SIGKILL); err != nil {
		label, _ := os.ReadFile("/proc/self/attr/current")                                                                                                       // not every kernel has it
		return fmt.Errorf("a block's processes could not be killed (%v), so none may run: the security profile %q probably denies signals within a container; "+ //nolint:errorlint // wrapping would tell the worker that a file was refused
			"upgrade Docker and containerd, or have that profile allow them", err, strings.Trim(string(label), "\n\x00"))
	}
	return nil
}

// explainWatchFailure adds the cause and the remedy, where they are known.
func explainWatchFailure(err error) error {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // not every kernel has it
	remedy := ""
	switch level := strings.TrimSpace(string(scope)); {
	case errors.Is(err, syscall.EBUSY):
		remedy = "something on the host already listens to system calls, as WSL2's mirrored networking does: set networkingMode=NAT in .wslconfig and run `wsl --shutdown`, or "
	case level == "2" || level == "3":
		remedy = "the host's kernel.yama.ptrace_scope is " + level + ", which hides the paths and addresses in a block's calls: set it to 1, or "
	}
	return fmt.Errorf("escape attempts cannot be watched under this kernel or runtime (%w): %sto run without detection, set unwatched = true in the profile", err, remedy)
}
