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

// flushDelay is how long a part of an answer waits for the next, which may be long in coming.
const flushDelay = 2 * time.Millisecond

// lockedWriter is a buffer that flushes itself after flushDelay. It is safe for concurrent use.
type lockedWriter struct {
	mu     sync.Mutex
	to     io.Writer
	unsent []byte
	due    *time.Timer
	err    error
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unsent)+len(p) > relayBuffer {
		w.flushLocked()
	}
	if w.unsent = append(w.unsent, p...); w.due == nil {
		w.due = time.AfterFunc(flushDelay, func() { _ = w.Flush() })
	}
	return len(p), w.err
}

func (w *lockedWriter) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
	return w.err
}

// startFlush does not wait. If the lock is held, a flush is under way or due.
func (w *lockedWriter) startFlush() {
	if w.mu.TryLock() {
		go func() {
			defer w.mu.Unlock()
			w.flushLocked()
		}()
	}
}

func (w *lockedWriter) flushLocked() {
	if w.due == nil {
		return
	}
	if w.due.Stop(); w.err == nil {
		_, w.err = w.to.Write(w.unsent)
	}
	w.unsent, w.due = w.unsent[:0], nil
}
