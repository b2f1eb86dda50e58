package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/countersign/countersign/internal/display"
)

// progress shows, on a terminal, how much of a transfer has been read.
type progress struct {
	io.Reader
	name        string
	done, total int64
	// next is when to draw again. It is zero if there is no terminal.
	next time.Time
}

func newProgress(r io.Reader, name string, total int64) *progress {
	p := &progress{Reader: r, name: display.Cut(display.Line(name), 40), total: total}
	if isTerminal(os.Stderr) {
		p.next = time.Now()
	}
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.Reader.Read(buffer)
	p.done += int64(n)
	if !p.next.IsZero() && time.Now().After(p.next) {
		p.next = time.Now().Add(100 * time.Millisecond)
		fmt.Fprintf(os.Stderr, "\r\x1b[K%s  %s of %s (%d%%)", p.name, display.Bytes(p.done), display.Bytes(p.total), min(p.done*100/max(p.total, 1), 100))
	}
	return n, err
}

func (p *progress) clear() {
	if isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
