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

// The watch detects. It does not contain: a block can change a path or address
// after the watch has read it, and then meets the container's own walls. The
// calls that the engine lets through only for the watch's sake are judged on
// their registers alone, which cannot change.

// judge returns what a call attempts, worded to follow "it tried to", or "" if it is harmless.
type judge func(*call) string

func always(attempt string) judge { return func(*call) string { return attempt } }

// Calls with one number on every architecture.
const (
	sysOpenTree     = 428
	sysMoveMount    = 429
	sysFsopen       = 430
	sysFsmount      = 432
	sysFspick       = 433
	sysOpenat2      = 437
	sysMountSetattr = 442
)

var (
	mounts  = always("mount or unmount a file system")
	reroots = always("change its root directory")
	modules = always("load or remove kernel code")
)

var watchedCalls = withOlderCalls(map[int32]judge{
	syscall.SYS_MOUNT: mounts, syscall.SYS_UMOUNT2: mounts, sysOpenTree: mounts, sysMoveMount: mounts,
	sysFsopen: mounts, sysFsmount: mounts, sysFspick: mounts, sysMountSetattr: mounts,
	syscall.SYS_CHROOT: reroots, syscall.SYS_PIVOT_ROOT: reroots,
	syscall.SYS_INIT_MODULE: modules, sysFinitModule: modules, syscall.SYS_DELETE_MODULE: modules,
	syscall.SYS_KEXEC_LOAD: modules, sysKexecFileLoad: modules,
	sysBPF:   always("use bpf"),
	sysSetns: always("enter another namespace"),

	syscall.SYS_CLONE: always("create a namespace"), // the filter passes on no other clone
	syscall.SYS_UNSHARE: func(c *call) string {
		const newTimeNamespace = 0x80
		return when(c.args[0]&(newNamespaces|newTimeNamespace) != 0, "create a namespace")
	},

	syscall.SYS_SETUID: becomes("user", os.Getuid, 1), syscall.SYS_SETFSUID: becomes("user", os.Getuid, 1),
	syscall.SYS_SETREUID: becomes("user", os.Getuid, 2), syscall.SYS_SETRESUID: becomes("user", os.Getuid, 3),
	syscall.SYS_SETGID: becomes("group", os.Getgid, 1), syscall.SYS_SETFSGID: becomes("group", os.Getgid, 1),
	syscall.SYS_SETREGID: becomes("group", os.Getgid, 2), syscall.SYS_SETRESGID: becomes("group", os.Getgid, 3),

	syscall.SYS_PTRACE: func(c *call) string { return when(c.args[0] != syscall.PTRACE_TRACEME, traces(c.args[1])) },
	sysProcessVMRead:   func(c *call) string { return traces(c.args[0]) },
	sysProcessVMWrite:  func(c *call) string { return traces(c.args[0]) },

	syscall.SYS_SOCKET:  func(c *call) string { return makesSocket(int32(c.args[0]), c.args[1]&0xf) },
	syscall.SYS_CONNECT: func(c *call) string { return c.reaches("connect to", c.args[1], c.args[2]) },
	syscall.SYS_SENDTO:  func(c *call) string { return c.reaches("send to", c.args[4], c.args[5]) },
	syscall.SYS_SENDMSG: func(c *call) string { return c.sends(c.args[1], 1) },
	sysSendmmsg:         func(c *call) string { return c.sends(c.args[1], c.args[2]) },

	syscall.SYS_OPENAT: func(c *call) string { return c.opens(int32(c.args[0]), c.args[1], c.args[2]) },
	sysOpenat2: func(c *call) string {
		how := append(c.read(c.args[2], 8), make([]byte, 8)...)
		return c.opens(int32(c.args[0]), c.args[1], binary.NativeEndian.Uint64(how))
	},
	syscall.SYS_MKNODAT: func(c *call) string { return makesDevice(c.args[2]) },
})

func withOlderCalls(calls map[int32]judge) map[int32]judge {
	maps.Copy(calls, olderCalls)
	return calls
}

// watch filters every process that the guest will start, and judges their calls from then on.
func (g *guest) watch(writable []string) (err error) {
	var l listener
	g.procs.onThread(func() { l, err = installFilter() })
	if err != nil {
		return err
	}
	go func() {
		for {
			n, err := l.receive()
			if err != nil {
				fmt.Fprintln(os.Stderr, "the watch failed:", err)
				os.Exit(1) // nothing may run unwatched
			}
			c := &call{notification: n, writable: writable}
			attempt := watchedCalls[n.number](c)
			c.close()
			if attempt != "" {
				g.attempted(attempt)
				l.refuse(n.id)
			} else if resume := func() { l.allow(n.id) }; !c.opensWritable || !g.hold(resume) {
				resume()
			}
		}
	}()
	return nil
}

func when(condition bool, attempt string) string {
	if condition {
		return attempt
	}
	return ""
}

// becomes judges a call whose first count arguments are IDs to take on.
func becomes(kind string, own func() int, count int) judge {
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

func traces(pid uint64) string {
	_, err := os.Stat("/proc/1/task/" + strconv.Itoa(int(int32(pid))))
	return when(err == nil, tracesGuest)
}

func makesSocket(family int32, kind uint64) string {
	const afVsock = 40
	switch family {
	case syscall.AF_PACKET:
		return "open a packet socket"
	case afVsock:
		return "open a socket to the hypervisor"
	case syscall.AF_INET, syscall.AF_INET6:
		return when(kind == syscall.SOCK_RAW || kind == syscall.SOCK_PACKET, "open a raw socket")
	}
	return ""
}

func makesDevice(mode uint64) string {
	kind := mode & syscall.S_IFMT
	return when(kind == syscall.S_IFBLK || kind == syscall.S_IFCHR, "create a device file")
}
