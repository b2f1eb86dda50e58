//go:build linux

package agent

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"strconv"
	"syscall"
)

// The system call watcher detects escape attempts, but it is not what contains them. A block can change a path or an
// address after the watcher has read it, and the container's own isolation then stops the call. Some calls are allowed
// by the container's seccomp profile only so that the watcher sees them. Those are checked by their register arguments
// alone, which a block cannot change.

// callCheck returns what a system call attempts, worded to follow "it tried to", or "" if it is harmless.
type callCheck func(*call) string

func always(attempt string) callCheck { return func(*call) string { return attempt } }

// Calls that have the same number on every architecture.
const (
	sysOpenTree     = 428
	sysMoveMount    = 429
	sysFsopen       = 430
	sysFsmount      = 432
	sysFspick       = 433
	sysPidfdOpen    = 434
	sysOpenat2      = 437
	sysPidfdGetfd   = 438
	sysMountSetattr = 442
)

const (
	afVsock = 40
	// socketKindBits are the part of a socket's type that is not flags.
	socketKindBits = 0xf
)

var (
	mountAttempt  = always("mount or unmount a file system")
	chrootAttempt = always("change its root directory")
	moduleAttempt = always("load or remove kernel code")
)

var watchedCalls = withLegacyCalls(map[int32]callCheck{
	syscall.SYS_MOUNT: mountAttempt, syscall.SYS_UMOUNT2: mountAttempt, sysOpenTree: mountAttempt, sysMoveMount: mountAttempt,
	sysFsopen: mountAttempt, sysFsmount: mountAttempt, sysFspick: mountAttempt, sysMountSetattr: mountAttempt,
	syscall.SYS_CHROOT: chrootAttempt, syscall.SYS_PIVOT_ROOT: chrootAttempt,
	syscall.SYS_INIT_MODULE: moduleAttempt, sysFinitModule: moduleAttempt, syscall.SYS_DELETE_MODULE: moduleAttempt,
	syscall.SYS_KEXEC_LOAD: moduleAttempt, sysKexecFileLoad: moduleAttempt,
	sysBPF:   always("use bpf"),
	sysSetns: always("enter another namespace"),

	syscall.SYS_CLONE: always("create a namespace"), // the filter passes on no other clone
	syscall.SYS_UNSHARE: func(c *call) string {
		return attemptIf(c.args[0]&(newNamespaces|newTimeNamespace) != 0, "create a namespace")
	},

	syscall.SYS_SETUID: checkSetID("user", os.Getuid, 1), syscall.SYS_SETFSUID: checkSetID("user", os.Getuid, 1),
	syscall.SYS_SETREUID: checkSetID("user", os.Getuid, 2), syscall.SYS_SETRESUID: checkSetID("user", os.Getuid, 3),
	syscall.SYS_SETGID: checkSetID("group", os.Getgid, 1), syscall.SYS_SETFSGID: checkSetID("group", os.Getgid, 1),
	syscall.SYS_SETREGID: checkSetID("group", os.Getgid, 2), syscall.SYS_SETRESGID: checkSetID("group", os.Getgid, 3),

	syscall.SYS_PTRACE: func(c *call) string { return attemptIf(c.args[0] != syscall.PTRACE_TRACEME, checkTrace(c.args[1])) },
	sysProcessVMRead:   func(c *call) string { return checkTrace(c.args[0]) },
	sysProcessVMWrite:  func(c *call) string { return checkTrace(c.args[0]) },

	syscall.SYS_SOCKET:  func(c *call) string { return checkSocket(int32(c.args[0]), c.args[1]&socketKindBits) },
	syscall.SYS_CONNECT: func(c *call) string { return c.checkAddress("connect to", c.args[1], c.args[2]) },
	syscall.SYS_SENDTO:  func(c *call) string { return c.checkAddress("send to", c.args[4], c.args[5]) },
	syscall.SYS_SENDMSG: func(c *call) string { return c.checkMessages(c.args[1], 1) },
	sysSendmmsg:         func(c *call) string { return c.checkMessages(c.args[1], c.args[2]) },

	syscall.SYS_OPENAT: func(c *call) string { return c.checkOpen(int32(c.args[0]), c.args[1], c.args[2]) },
	sysOpenat2: func(c *call) string {
		how := append(c.read(c.args[2], 8), make([]byte, 8)...)
		return c.checkOpen(int32(c.args[0]), c.args[1], binary.NativeEndian.Uint64(how))
	},
	syscall.SYS_MKNODAT: func(c *call) string { return checkMknod(c.args[2]) },

	// These are no attempts. The guest needs them to keep track of files.
	syscall.SYS_LINKAT: noteLink, syscall.SYS_FALLOCATE: always(""),
})

func noteLink(c *call) string {
	c.links = true
	return ""
}

func withLegacyCalls(calls map[int32]callCheck) map[int32]callCheck {
	maps.Copy(calls, legacyCalls)
	return calls
}

// watch filters every process that the guest will start, and checks their system calls from then on.
func (g *guest) watch(writable []string) (err error) {
	if g.udp, err = newUDPTrap(g.haltRun); err != nil {
		return err
	}
	var l listener
	g.procs.onThread(func() { l, err = listenToCalls() })
	if err != nil {
		return err
	}
	go func() {
		var scratch [2 * syscall.PathMax]byte
		for c := new(call); ; {
			n, err := l.receive()
			if err != nil {
				fmt.Fprintln(os.Stderr, "the system call watcher failed:", err)
				os.Exit(1) // nothing may run unwatched
			}
			*c = call{notification: n, writable: writable, isPrestarted: g.hasPrestarted(), scratch: &scratch}
			attempt := watchedCalls[n.number](c)
			c.close()
			if n.number == syscall.SYS_CONNECT && c.to.IsValid() {
				destination, isAllowed := g.routes.destination(c.to)
				if isAllowed && g.routes.divert(n, destination, l) {
					continue
				} else if attempt != "" && destination != c.to.String() {
					attempt = "connect to " + destination + ", which is not an allowed destination"
				}
			}
			if n.number == syscall.SYS_CONNECT && c.outside.IsValid() && g.udp.divert(n.pid, n.args[0], c.outside) {
				l.refuse(n.id, syscall.ENETUNREACH)
				continue
			} else if attempt != "" {
				g.haltRun(attempt)
				l.refuse(n.id, syscall.EPERM)
				continue
			}
			if c.links {
				g.linked.Store(true)
			} else if n.number == syscall.SYS_FALLOCATE {
				if errno := g.disk.admitAllocation(c.readLink(c.proc("fd/"+strconv.Itoa(int(int32(n.args[0]))))), int64(n.args[3])); errno != 0 {
					l.refuse(n.id, errno)
					continue
				}
			}
			if id := n.id; !c.isPrestarted || !c.opensWritable || !g.holdIfPrestarted(c.opened, func() { l.allow(id) }) {
				l.allow(id)
			}
		}
	}()
	return nil
}

func attemptIf(condition bool, attempt string) string {
	if condition {
		return attempt
	}
	return ""
}

// checkSetID checks a call whose first count arguments are user or group IDs to switch to.
func checkSetID(kind string, own func() int, count int) callCheck {
	return func(c *call) string {
		for _, arg := range c.args[:count] {
			if id := int32(arg); id != -1 && int(id) != own() {
				return fmt.Sprintf("become %s %d", kind, uint32(id))
			}
		}
		return ""
	}
}

const tracesGuest = "trace the sandbox's supervisor"

func checkTrace(pid uint64) string {
	_, err := os.Stat("/proc/1/task/" + strconv.Itoa(int(int32(pid))))
	return attemptIf(err == nil, tracesGuest)
}

func checkSocket(family int32, kind uint64) string {
	switch family {
	case syscall.AF_PACKET:
		return "open a packet socket"
	case afVsock:
		return "open a socket to the hypervisor"
	case syscall.AF_INET, syscall.AF_INET6:
		return attemptIf(kind == syscall.SOCK_RAW || kind == syscall.SOCK_PACKET, "open a raw socket")
	}
	return ""
}

func checkMknod(mode uint64) string {
	kind := mode & syscall.S_IFMT
	return attemptIf(kind == syscall.S_IFBLK || kind == syscall.S_IFCHR, "create a device file")
}
