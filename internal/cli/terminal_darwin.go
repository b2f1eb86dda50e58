package cli

import (
	"os"

	"golang.org/x/sys/unix"
)

// discardInput drops what was typed and not yet read.
func discardInput(terminal *os.File) {
	_ = unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCFLUSH, unix.TCIFLUSH)
}
