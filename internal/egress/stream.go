package egress

import (
	"io"
	"net"
	"sync"
	"time"
)

// relayBuffer is what one exchange with the guest carries.
const relayBuffer = 256 << 10

// stream makes a sandbox's connection fit for crypto/tls, which needs no addresses or deadlines of it.
type stream struct {
	net.Conn
	io.Reader
	out *lockedWriter
}

func (s stream) Write(p []byte) (int, error)      { return s.out.Write(p) }
func (s stream) SetWriteDeadline(time.Time) error { return nil }

// Read also sends what has been written, so that each turn of the conversation is one round trip to the guest.
func (s stream) Read(p []byte) (int, error) {
	s.out.startFlush()
	return s.Reader.Read(p)
}

// lockedWriter is a buffer that may be flushed by the goroutine that reads a request's body, while its answer is written.
type lockedWriter struct {
	mu     sync.Mutex
	to     io.Writer
	unsent []byte
	err    error
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unsent)+len(p) > relayBuffer {
		w.flushLocked()
	}
	w.unsent = append(w.unsent, p...)
	return len(p), w.err
}

func (w *lockedWriter) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
	return w.err
}

// startFlush does not wait. Whoever holds the lock meanwhile is flushing, or is writing an answer and will flush that.
func (w *lockedWriter) startFlush() {
	if w.mu.TryLock() {
		go func() {
			defer w.mu.Unlock()
			w.flushLocked()
		}()
	}
}

func (w *lockedWriter) flushLocked() {
	if len(w.unsent) > 0 && w.err == nil {
		_, w.err = w.to.Write(w.unsent)
	}
	w.unsent = w.unsent[:0]
}
