//go:build linux

package agent

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// privilegedCalls are those that the Docker backend's seccomp profile leaves to the guest. That backend's tests read this list.
var privilegedCalls = []struct {
	name   string
	number int32
}{
	{"bpf", sysBPF}, {"chroot", syscall.SYS_CHROOT}, {"delete_module", syscall.SYS_DELETE_MODULE}, {"finit_module", sysFinitModule},
	{"fsmount", sysFsmount}, {"fsopen", sysFsopen}, {"fspick", sysFspick}, {"init_module", syscall.SYS_INIT_MODULE},
	{"kexec_file_load", sysKexecFileLoad}, {"kexec_load", syscall.SYS_KEXEC_LOAD}, {"mount", syscall.SYS_MOUNT},
	{"mount_setattr", sysMountSetattr}, {"move_mount", sysMoveMount}, {"open_tree", sysOpenTree}, {"pivot_root", syscall.SYS_PIVOT_ROOT},
	{"setns", sysSetns}, {"umount2", syscall.SYS_UMOUNT2}, {"unshare", syscall.SYS_UNSHARE},
}

// verdict runs the check for a system call. No call is made.
func verdict(t *testing.T, number int32, first uint64) string {
	t.Helper()
	require.Contains(t, watchedCalls, number)
	return watchedCalls[number](&call{notification: notification{args: [6]uint64{first}}})
}

func TestPrivilegedCallsAreRefused(t *testing.T) {
	for _, c := range privilegedCalls {
		for _, namespace := range []uint64{
			syscall.CLONE_NEWUSER, syscall.CLONE_NEWNS, syscall.CLONE_NEWNET, syscall.CLONE_NEWPID,
			syscall.CLONE_NEWIPC, syscall.CLONE_NEWUTS, syscall.CLONE_NEWCGROUP, syscall.CLONE_NEWTIME,
		} {
			require.NotEmpty(t, verdict(t, c.number, namespace), c.name)
		}
		require.Equal(t, c.name == "unshare", verdict(t, c.number, syscall.CLONE_FILES) == "", "only unshare has a harmless use: %s", c.name)
	}
}

func TestSocketFamilies(t *testing.T) {
	const vsock = 40
	for family, abandoned := range map[uint64]bool{syscall.AF_PACKET: true, vsock: true, syscall.AF_UNIX: false, syscall.AF_INET: false} {
		require.Equal(t, abandoned, verdict(t, syscall.SYS_SOCKET, family) != "", family)
	}
}

func TestReachesHost(t *testing.T) {
	for _, file := range []string{
		"/var/run/docker.sock", "/run/containerd/containerd.sock", "/run/user/1000/podman/podman.sock",
		"/dev/mem", "/dev/sda1", "/dev/nvme0n1", "/dev/mapper/root", "/proc/1/mem", "/proc/1/task/7/fd/0",
	} {
		require.NotEmpty(t, checkHostPath(file, false), file)
	}
	for _, file := range []string{"/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger", "/sys/fs/cgroup/memory.max"} {
		require.NotEmpty(t, checkHostPath(file, true), file)
		require.Empty(t, checkHostPath(file, false), file)
	}
	for _, file := range []string{"/workspace/docker.sock", "/dev/null", "/dev/shm/sda", "/proc/1/status", "/proc/12/mem", "/system"} {
		require.Empty(t, checkHostPath(file, true), file)
	}
}
