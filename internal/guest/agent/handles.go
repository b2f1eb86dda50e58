//go:build linux

package agent

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/countersign/countersign/internal/guest/protocol"
)

const maxHandles = 512

// readSize is less than a frame can hold, since each idle connection has a buffer of that size.
const readSize = 128 << 10

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// handle is a file or connection that the worker has open.
type handle interface {
	io.ReadWriteCloser
	finish() error
}

// handles is the table of open files and connections. The zero value is empty.
type handles struct {
	mu   sync.Mutex
	last uint64
	open map[uint64]handle
	// detached is closed when a new worker connects and sends OpHello.
	detached chan struct{}
}

func (t *handles) add(h handle) (uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.open) >= maxHandles {
		h.Close()
		return 0, errors.New("too many files and connections are open")
	}
	if t.open == nil {
		t.open = map[uint64]handle{}
	}
	t.last++
	t.open[t.last] = h
	return t.last, nil
}

// untilDetached returns a channel that is closed when the present worker is replaced.
func (t *handles) untilDetached() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.detached == nil {
		t.detached = make(chan struct{})
	}
	return t.detached
}

func (t *handles) closeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.open {
		h.Close()
	}
	if t.detached != nil {
		close(t.detached)
	}
	t.open = nil
	t.detached = nil
}

func (t *handles) do(op string, id uint64, data []byte) (any, error) {
	t.mu.Lock()
	h := t.open[id]
	if op == protocol.OpClose {
		delete(t.open, id)
	}
	t.mu.Unlock()
	if h == nil {
		return nil, errors.New("the transfer was interrupted")
	}
	switch op {
	case protocol.OpRead:
		buffer := readBuffers.Get().(*[readSize]byte)
		defer readBuffers.Put(buffer)
		n, err := h.Read(buffer[:])
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return bytes.Clone(buffer[:n]), err
	case protocol.OpWrite:
		_, err := h.Write(data)
		return nil, err
	case protocol.OpFinish:
		return nil, h.finish()
	}
	return nil, h.Close()
}
