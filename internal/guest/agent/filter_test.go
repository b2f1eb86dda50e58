//go:build linux

package agent

import (
	"encoding/binary"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
)

// loadFilter returns a function that runs the filter, in place of the kernel.
func loadFilter(t *testing.T) func(number int32, args [6]uint64) int {
	var program []bpf.Instruction
	for _, i := range filter() {
		program = append(program, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
	}
	machine, err := bpf.NewVM(program)
	require.NoError(t, err)
	return func(number int32, args [6]uint64) int {
		words := []uint32{uint32(number), auditArch, 0, 0}
		for _, arg := range args {
			words = append(words, uint32(arg), uint32(arg>>32))
		}
		data, err := binary.Append(nil, binary.BigEndian, words) // the order in which this machine loads a word
		require.NoError(t, err)
		action, err := machine.Run(data)
		require.NoError(t, err)
		return action
	}
}

func TestTheFilterPausesOnlyTheCallsThatWouldHalt(t *testing.T) {
	run := loadFilter(t)
	values := []uint64{
		0, 1, 2, 3, 10, 16, 17, 40, 1<<32 | 17, 1<<32 - 1, 1<<64 - 1, uint64(os.Getuid()), uint64(os.Getgid()), 4321,
		syscall.SOCK_STREAM | syscall.SOCK_CLOEXEC, syscall.SOCK_RAW | syscall.SOCK_NONBLOCK,
		syscall.S_IFIFO | 0o600, syscall.S_IFBLK, syscall.S_IFCHR | 0o600, syscall.CLONE_FILES, syscall.CLONE_NEWUSER, newTimeNamespace,
	}
	for _, number := range []int32{
		syscall.SYS_SOCKET, syscall.SYS_UNSHARE, syscall.SYS_MKNODAT, syscall.SYS_MOUNT,
		syscall.SYS_SETUID, syscall.SYS_SETFSUID, syscall.SYS_SETREUID, syscall.SYS_SETRESUID,
		syscall.SYS_SETGID, syscall.SYS_SETFSGID, syscall.SYS_SETREGID, syscall.SYS_SETRESGID,
	} {
		for i := range len(values) * len(values) * len(values) {
			args := [6]uint64{values[i%len(values)], values[i/len(values)%len(values)], values[i/len(values)/len(values)]}
			want := retAllow
			if watchedCalls[number](&call{notification: notification{args: args}}) != "" {
				want = retNotify
			}
			if got := run(number, args); got != want {
				t.Fatalf("call %d with %#x: got %#x, want %#x", number, args, got, want)
			}
		}
	}
}

func TestTheFilterPausesWhatItCannotJudge(t *testing.T) {
	run := loadFilter(t)
	for _, c := range []struct {
		number int32
		args   [6]uint64
		want   int
	}{
		{syscall.SYS_OPENAT, [6]uint64{}, retNotify},
		{syscall.SYS_OPENAT, [6]uint64{2: syscall.O_DIRECTORY}, retAllow},
		{syscall.SYS_SENDTO, [6]uint64{5: 16}, retNotify},
		{syscall.SYS_SENDTO, [6]uint64{}, retAllow},
		{syscall.SYS_CLONE, [6]uint64{syscall.CLONE_NEWNET}, retNotify},
		{syscall.SYS_CLONE, [6]uint64{uint64(syscall.SIGCHLD)}, retAllow},
		{syscall.SYS_PTRACE, [6]uint64{syscall.PTRACE_ATTACH}, retNotify},
		{syscall.SYS_PTRACE, [6]uint64{syscall.PTRACE_TRACEME}, retAllow},
		{syscall.SYS_CONNECT, [6]uint64{}, retNotify},
		{syscall.SYS_READ, [6]uint64{}, retAllow},
		{sysPidfdGetfd, [6]uint64{}, retErrno | int(syscall.EPERM)},
		{foreignCalls, [6]uint64{}, retErrno | int(syscall.ENOSYS)},
	} {
		require.Equal(t, c.want, run(c.number, c.args), "%+v", c)
	}
}
