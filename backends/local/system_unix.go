//go:build unix

package local

import "syscall"

func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
func kill(pid int) error               { return syscall.Kill(pid, syscall.SIGKILL) }
