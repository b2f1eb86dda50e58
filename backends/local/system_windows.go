package local

import (
	"errors"
	"syscall"
)

// The backend refuses every system but Linux. These only let the client commands build.

func ownSession() *syscall.SysProcAttr { return nil }
func kill(int) error                   { return errors.ErrUnsupported }
