package cli

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

const terminalDevice = "CONIN$"

func init() {
	// So that the console takes colour codes for what they are. It fails for a pipe, which gets none.
	for _, f := range []*os.File{os.Stdout, os.Stderr} {
		var mode uint32
		if windows.GetConsoleMode(windows.Handle(f.Fd()), &mode) == nil {
			_ = windows.SetConsoleMode(windows.Handle(f.Fd()), mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
		}
	}
}

func checkCanServe() error {
	return errors.New("the server and workers do not run on Windows: run `countersign serve` in WSL2, and set COUNTERSIGN_ADDRESS and COUNTERSIGN_TOKEN here")
}

func canUseSystemEngine() bool { return false }

// hasInput waits up to timeout for something to happen in the console. A read may then still wait for the end of the line.
func (p *prompt) hasInput(timeout time.Duration) bool {
	event, _ := windows.WaitForSingleObject(windows.Handle(p.terminal.Fd()), uint32(timeout.Milliseconds()))
	return event == windows.WAIT_OBJECT_0
}

// drain empties the console's input, and reports whether that may have held text.
// The release of the last Enter key is one event, and any text is more.
func (p *prompt) drain() (hadText bool) {
	var events uint32
	err := windows.GetNumberOfConsoleInputEvents(windows.Handle(p.terminal.Fd()), &events)
	return errors.Join(err, windows.FlushConsoleInputBuffer(windows.Handle(p.terminal.Fd()))) != nil || events > 1
}
