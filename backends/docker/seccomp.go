package docker

import (
	"encoding/json"
	"strings"
	"sync"
)

// A watched container needs a seccomp profile of its own, because the engine's
// default refuses mount and similar calls before the guest's filter could see them.
// The API takes only whole profiles, so this is a whole allow-list.

// ordinaryCalls are what an unprivileged program needs. The engine skips names that an architecture lacks.
const ordinaryCalls = `
access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64
fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat fstatfs fsync ftruncate
futimesat getcwd getdents getdents64 ioctl lchown link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat
open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat
readv rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat sync sync_file_range
syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev

fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr
removexattr setxattr

epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 inotify_add_watch
inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit
poll ppoll pselect6 select

brk madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap mseal
msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect

arch_prctl capget capset clone execve execveat exit exit_group fork futex futex_requeue futex_wait futex_waitv
futex_wake get_robust_list getcpu getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority
getrandom getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set landlock_add_rule
landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 process_vm_readv process_vm_writev ptrace
restart_syscall rseq seccomp set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority
setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname vfork wait4 waitid

sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler
sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield

kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill

alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create
timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime

mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget
semop semtimedop shmat shmctl shmdt shmget

accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg
sendto setsockopt shutdown socketpair`

// watchedCalls reach the guest's filter, which refuses them and halts the block.
const watchedCalls = `
bpf chroot delete_module finit_module fsmount fsopen fspick init_module kexec_file_load kexec_load mount
mount_setattr move_mount open_tree pivot_root setns umount2 unshare`

// guestCall lets the guest look at a block's socket. The guest's filter refuses it to blocks.
const guestCall = " pidfd_getfd"

// socketFamilies are Unix, IPv4, IPv6 and netlink, plus packet and vsock, which the guest's filter refuses.
var socketFamilies = []int{1, 2, 10, 16, 17, 40}

var seccompProfile = sync.OnceValue(func() string {
	type object = map[string]any
	const enosys = 38
	rules := []object{
		{"names": strings.Fields(ordinaryCalls + watchedCalls + guestCall), "action": "SCMP_ACT_ALLOW"},
		// No filter can read clone3's flags. Told that it does not exist, libc uses clone.
		{"names": []string{"clone3"}, "action": "SCMP_ACT_ERRNO", "errnoRet": enosys},
	}
	for _, family := range socketFamilies {
		rules = append(rules, object{"names": []string{"socket"}, "action": "SCMP_ACT_ALLOW", "args": []object{{"index": 0, "value": family, "op": "SCMP_CMP_EQ"}}})
	}
	profile, _ := json.Marshal(object{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules})
	return string(profile)
})
