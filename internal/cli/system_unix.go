//go:build unix

package cli

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const terminalDevice = "/dev/tty"

func checkCanServe() error { return nil }

func canUseSystemEngine() bool { return unix.Access("/var/run/docker.sock", unix.W_OK) == nil }

// hasInput waits up to timeout for something to read.
func (p *prompt) hasInput(timeout time.Duration) bool {
	var readable unix.FdSet
	readable.Set(int(p.terminal.Fd()))
	count, _ := unix.Select(int(p.terminal.Fd())+1, &readable, nil, nil, new(unix.NsecToTimeval(timeout.Nanoseconds())))
	return count > 0
}

// drain empties the input of a terminal in raw mode, and reports whether that held any text.
func (p *prompt) drain() (hadText bool) {
	for p.hasInput(0) {
		text, err := p.read()
		if err != nil {
			break
		}
		hadText = hadText || strings.Trim(text, " \r\n\x00") != ""
	}
	return hadText
}
