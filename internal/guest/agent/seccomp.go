//go:build linux

package agent

import (
	"errors"
	"syscall"
	"time"
	"unsafe"
)

// The kernel's seccomp interface, from linux/seccomp.h.
const (
	prSetNoNewPrivs = 38

	setModeFilter    = 1
	flagNewListener  = 1 << 3
	flagWaitKillable = 1 << 5

	retAllow  = 0x7fff0000
	retNotify = 0x7fc00000
	retErrno  = 0x00050000

	ioctlReceive  = 0xc0502100
	ioctlSend     = 0xc0182101
	ioctlSetFlags = 0x40082104
	flagContinue  = 1
	flagSyncWake  = 1

	// foreignCalls is the first system call number of amd64's x32 ABI. No native call has so high a number.
	foreignCalls = 0x40000000
	// newNamespaces are all of clone's CLONE_NEW flags.
	newNamespaces = 0x7e020000
	// newTimeNamespace is a flag that only unshare takes.
	newTimeNamespace = 0x80
)

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	pid    uint32
	_      uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// pollRequest is struct pollfd.
type pollRequest struct {
	fd     int32
	events int16
	found  int16
}

// pollReadable is POLLIN.
const pollReadable = 1

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// listener receives the system calls that the filter pauses.
type listener uintptr

// installFilter filters the calling thread and all that it starts.
func installFilter(program rule, flags uintptr) (fd uintptr, err error) {
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, prSetNoNewPrivs, 1, 0, 0, 0, 0); errno != 0 {
		return 0, errno
	}
	prog := syscall.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := syscall.RawSyscall(sysSeccomp, setModeFilter, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return 0, errno
	}
	return fd, nil
}

// listenToCalls installs the filter of watched calls.
func listenToCalls() (listener, error) {
	fd, err := installFilter(filter(), flagNewListener|flagWaitKillable)
	if err != nil { // kernels before 5.19 lack flagWaitKillable, without which a signal can interrupt more of a paused call
		fd, err = installFilter(filter(), flagNewListener)
	}
	if err == nil { // since Linux 6.6 this makes each exchange several times quicker
		_, _, _ = syscall.RawSyscall(syscall.SYS_IOCTL, fd, ioctlSetFlags, flagSyncWake)
	}
	return listener(fd), err
}

func (l listener) receive() (notification, error) {
	for {
		var n notification
		var errno syscall.Errno
		if l.waitBriefly() { // then this cannot block
			_, _, errno = syscall.RawSyscall(syscall.SYS_IOCTL, uintptr(l), ioctlReceive, uintptr(unsafe.Pointer(&n)))
		} else {
			_, _, errno = syscall.Syscall(syscall.SYS_IOCTL, uintptr(l), ioctlReceive, uintptr(unsafe.Pointer(&n)))
		}
		if errno == 0 {
			return n, nil
		}
		// ENOENT means that the caller died first.
		if !errors.Is(errno, syscall.EINTR) && !errors.Is(errno, syscall.ENOENT) {
			return n, errno
		}
	}
}

// waitBriefly waits up to a tenth of a second for a call to receive, without telling Go's scheduler. A program's calls come
// in bursts, and the scheduler would spend more on handing this thread's work to another in each gap than the checks cost.
func (l listener) waitBriefly() (hasCall bool) {
	remaining := syscall.NsecToTimespec(int64(100 * time.Millisecond))
	for errno := syscall.EINTR; errno == syscall.EINTR; {
		hasCall, errno = l.poll(&remaining)
	}
	return hasCall
}

// poll takes the time that it waited from remaining. The runtime interrupts it with a signal when it needs the thread,
// and gets the thread at the next function call, so this must not be inlined.
//
//go:noinline
func (l listener) poll(remaining *syscall.Timespec) (hasCall bool, errno syscall.Errno) {
	request := pollRequest{fd: int32(l), events: pollReadable}
	_, _, errno = syscall.RawSyscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(remaining)), 0, 0, 0)
	return request.found&pollReadable != 0, errno
}

// send never blocks, so it need not tell Go's scheduler.
func (l listener) send(r response) {
	for errno := syscall.EINTR; errno == syscall.EINTR; {
		_, _, errno = syscall.RawSyscall(syscall.SYS_IOCTL, uintptr(l), ioctlSend, uintptr(unsafe.Pointer(&r)))
	}
}

func (l listener) allow(id uint64) { l.send(response{id: id, flags: flagContinue}) }

func (l listener) refuse(id uint64, errno syscall.Errno) {
	l.send(response{id: id, errno: -int32(errno)})
}
