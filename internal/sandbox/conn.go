// Package sandbox is the host's end of the guest protocol. It turns a guest's
// standard input and output into a backends.Sandbox.
package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/countersign/countersign/internal/guest/protocol"
)

var errDisconnected = errors.New("the connection to the sandbox broke")

// Stderr is the error with which a stream ends if its guest wrote to its standard error. It is the start of that text.
type Stderr []byte

func (s Stderr) Error() string { return fmt.Sprintf("its container said %q", bytes.TrimSpace(s)) }

func (s *Stderr) Write(p []byte) (int, error) {
	*s = append(*s, p[:min(len(p), 400-len(*s))]...)
	return len(p), nil
}

// conn matches answers to requests.
type conn struct {
	stream io.Closer
	// outgoing has encoded frames. Each buffer goes back to the pool once it is written.
	outgoing chan *[]byte
	// broken is closed once why is set.
	broken chan struct{}
	why    error

	mu      sync.Mutex
	next    uint64
	waiting map[uint64]chan protocol.Frame
}

func newConn(stream io.ReadWriteCloser) *conn {
	// IDs start at random, so that an answer meant for an earlier worker matches no request.
	c := &conn{stream: stream, outgoing: make(chan *[]byte), broken: make(chan struct{}), next: rand.Uint64() >> 12, waiting: map[uint64]chan protocol.Frame{}}
	go c.receive(stream)
	go c.send(stream)
	return c
}

// receive never waits on a caller: a client that stops reading would block the guest and its removal.
func (c *conn) receive(r io.Reader) {
	defer close(c.broken)
	for frames := protocol.NewReader(r); ; {
		frame, err := frames.Next()
		if err != nil {
			c.why = errDisconnected
			if said, ok := errors.AsType[Stderr](err); ok {
				c.why = fmt.Errorf("%w: %w", errDisconnected, said)
			}
			c.stream.Close()
			return
		}
		c.mu.Lock()
		if answer, ok := c.waiting[frame.ID]; ok {
			delete(c.waiting, frame.ID)
			answer <- frame
		}
		c.mu.Unlock()
	}
}

func (c *conn) send(w io.Writer) {
	for {
		select {
		case line := <-c.outgoing:
			if _, err := w.Write(*line); err != nil {
				c.stream.Close()
			}
			buffers.Put(line)
		case <-c.broken:
			return
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// call sends a request and decodes the answer's body into result, if that is not nil.
// A refusal by the guest is a *protocol.Error.
func (c *conn) call(ctx context.Context, op string, body any, data []byte, result any) ([]byte, error) {
	await, err := c.begin(ctx, op, body, data)
	if err != nil {
		return nil, err
	}
	frame, err := await()
	if err == nil && result != nil {
		if err := json.Unmarshal(frame.Body, result); err != nil {
			return nil, fmt.Errorf("read the guest's answer to %s: %w", op, err)
		}
	}
	return frame.Data, err
}

// begin sends a request, after any that were begun before it. Unless it fails, await must be called once.
func (c *conn) begin(ctx context.Context, op string, body any, data []byte) (await func() (protocol.Frame, error), err error) {
	request, answer, line := protocol.Frame{Op: op, Data: data}, make(chan protocol.Frame, 1), buffers.Get().(*[]byte)
	c.mu.Lock()
	c.next++
	request.ID = c.next
	c.waiting[request.ID] = answer
	c.mu.Unlock()
	forget := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, request.ID)
	}
	if request.Body, err = json.Marshal(body); err == nil {
		*line, err = request.EncodeIn(*line)
	}
	if err != nil {
		forget()
		return nil, err
	}
	select {
	case c.outgoing <- line:
	case <-c.broken: // await reports these two
	case <-ctx.Done():
	}
	return func() (frame protocol.Frame, err error) {
		defer forget()
		select {
		case frame = <-answer:
		case <-c.broken:
			if len(answer) == 0 {
				return frame, c.why
			}
			frame = <-answer
		case <-ctx.Done():
			return frame, context.Cause(ctx)
		}
		if frame.Error != nil {
			return frame, frame.Error
		}
		return frame, nil
	}, nil
}
