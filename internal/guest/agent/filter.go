//go:build linux

package agent

import (
	"maps"
	"os"
	"slices"
	"syscall"
)

// A call that the filter sends to the guest is slower, and a signal can make it fail with EINTR. So the filter allows by
// itself whatever the call's register arguments show to be harmless.

// rule is a piece of a classic BPF program that ends in a verdict on every path.
type rule = []syscall.SockFilter

func load(offset uint32) rule {
	return rule{{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS, K: offset}}
}

// argument loads the low half of an argument, which is all that the kernel reads of an int. Both architectures are little-endian.
func argument(index uint32) rule { return load(16 + 8*index) }

func mask(bits uint32) rule {
	return rule{{Code: syscall.BPF_ALU | syscall.BPF_AND | syscall.BPF_K, K: bits}}
}

func decide(action uint32) rule { return rule{{Code: syscall.BPF_RET | syscall.BPF_K, K: action}} }

// when applies a rule if the loaded value passes a test against any of the values, and otherwise goes on.
func when(test uint16, then rule, values ...uint32) (r rule) {
	for _, value := range values {
		r = append(r, syscall.SockFilter{Code: syscall.BPF_JMP | test | syscall.BPF_K, K: value, Jf: uint8(len(then))})
		r = append(r, then...)
	}
	return r
}

const (
	equals  = syscall.BPF_JEQ
	hasBits = syscall.BPF_JSET
	atLeast = syscall.BPF_JGE
)

var (
	allow  = decide(retAllow)
	notify = decide(retNotify)
)

// argumentRules are for the watched calls that need not always be sent to the guest.
func argumentRules() map[int32]rule {
	rawSocket := slices.Concat(argument(1), mask(socketKindBits), when(equals, notify, syscall.SOCK_RAW, syscall.SOCK_PACKET), allow)
	rules := map[int32]rule{
		syscall.SYS_CLONE:   slices.Concat(argument(0), when(hasBits, notify, newNamespaces), allow),
		syscall.SYS_UNSHARE: slices.Concat(argument(0), when(hasBits, notify, newNamespaces|newTimeNamespace), allow),
		syscall.SYS_SOCKET: slices.Concat(argument(0), when(equals, notify, syscall.AF_PACKET, afVsock),
			when(equals, rawSocket, syscall.AF_INET, syscall.AF_INET6), allow),
		syscall.SYS_SENDTO:    slices.Concat(argument(5), when(equals, allow, 0), notify), // it has no address
		syscall.SYS_PTRACE:    slices.Concat(argument(0), when(equals, allow, syscall.PTRACE_TRACEME), notify),
		syscall.SYS_OPENAT:    unlessFolder(2),
		syscall.SYS_MKNODAT:   ifDevice(2),
		syscall.SYS_FALLOCATE: unlessFreeing(notify),
	}
	for count, calls := range map[uint32][]int32{1: {syscall.SYS_SETUID, syscall.SYS_SETFSUID}, 2: {syscall.SYS_SETREUID}, 3: {syscall.SYS_SETRESUID}} {
		for _, call := range calls {
			rules[call] = unlessOwnID(os.Getuid(), count)
		}
	}
	for count, calls := range map[uint32][]int32{1: {syscall.SYS_SETGID, syscall.SYS_SETFSGID}, 2: {syscall.SYS_SETREGID}, 3: {syscall.SYS_SETRESGID}} {
		for _, call := range calls {
			rules[call] = unlessOwnID(os.Getgid(), count)
		}
	}
	maps.Copy(rules, legacyRules)
	return rules
}

func unlessFolder(flags uint32) rule {
	return slices.Concat(argument(flags), when(hasBits, allow, syscall.O_DIRECTORY), notify)
}

// unlessFreeing allows a fallocate that makes a hole.
func unlessFreeing(otherwise rule) rule {
	const punchHole = 2
	return slices.Concat(argument(1), when(hasBits, allow, punchHole), otherwise)
}

var unsupported = decide(retErrno | uint32(syscall.EOPNOTSUPP))

// refuseReserving refuses the ioctl requests that are older spellings of fallocate.
func refuseReserving() rule {
	const reserve, reserve64, zeroRange = 0x40305828, 0x4030582a, 0x40305839
	return when(equals, slices.Concat(argument(1), when(equals, unsupported, reserve, reserve64, zeroRange), allow), syscall.SYS_IOCTL)
}

// unwatchedFilter refuses the calls that take room faster than it can be polled. The C library then writes zeros instead.
func unwatchedFilter() rule {
	return slices.Concat(load(0), when(equals, unlessFreeing(unsupported), syscall.SYS_FALLOCATE), refuseReserving(), allow)
}

func ifDevice(mode uint32) rule {
	return slices.Concat(argument(mode), mask(syscall.S_IFMT), when(equals, notify, syscall.S_IFBLK, syscall.S_IFCHR), allow)
}

// unlessOwnID allows a call whose first count arguments each keep a user or group ID as it is.
func unlessOwnID(own int, count uint32) rule {
	const unchanged = 1<<32 - 1
	if count == 0 {
		return allow
	}
	return slices.Concat(argument(count-1), when(equals, unlessOwnID(own, count-1), uint32(own), unchanged), notify)
}

// filter sends the watched calls to the guest, and refuses every call of another architecture.
func filter() rule {
	const number, arch = 0, 4
	unknown := decide(retErrno | uint32(syscall.ENOSYS))
	program := slices.Concat(
		load(arch), rule{{Code: syscall.BPF_JMP | equals | syscall.BPF_K, K: auditArch, Jt: 1}}, unknown,
		load(number), when(atLeast, unknown, foreignCalls),
		// The container's profile allows this call only for the guest's sake.
		when(equals, decide(retErrno|uint32(syscall.EPERM)), sysPidfdGetfd),
		refuseReserving(),
	)
	rules := argumentRules()
	for _, call := range slices.Sorted(maps.Keys(watchedCalls)) {
		then, hasRule := rules[call]
		if !hasRule {
			then = notify
		}
		program = append(program, when(equals, then, uint32(call))...)
	}
	return append(program, allow...)
}
