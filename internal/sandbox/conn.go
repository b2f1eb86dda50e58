// Package sandbox is the host's end of the guest protocol. It turns a guest's
// standard input and output into a backends.Sandbox.
package sandbox

import (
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

// conn matches answers to requests.
type conn struct {
	stream   io.Closer
	outgoing chan []byte
	broken   chan struct{}

	mu      sync.Mutex
	next    uint64
	waiting map[uint64]chan protocol.Frame
}

func newConn(stream io.ReadWriteCloser) *conn {
	// IDs start at random, so that an answer meant for an earlier worker matches no request.
	c := &conn{stream: stream, outgoing: make(chan []byte), broken: make(chan struct{}), next: rand.Uint64() >> 12, waiting: map[uint64]chan protocol.Frame{}}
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
			if _, err := w.Write(line); err != nil {
				c.stream.Close()
			}
		case <-c.broken:
			return
		}
	}
}

// call sends a request and decodes the answer's body into result, if that is not nil.
// A refusal by the guest is a *protocol.Error.
func (c *conn) call(ctx context.Context, op string, body any, data []byte, result any) ([]byte, error) {
	request, answer := protocol.Frame{Op: op, Data: data}, make(chan protocol.Frame, 1)
	c.mu.Lock()
	c.next++
	request.ID = c.next
	c.waiting[request.ID] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, request.ID)
	}()
	var err error
	if request.Body, err = json.Marshal(body); err != nil {
		return nil, err
	}
	line, err := request.Encode()
	if err != nil {
		return nil, err
	}
	for outgoing := c.outgoing; ; {
		select {
		case outgoing <- line:
			outgoing = nil
		case frame := <-answer:
			if frame.Error != nil {
				return nil, frame.Error
			}
			if result != nil {
				if err := json.Unmarshal(frame.Body, result); err != nil {
					return nil, fmt.Errorf("read the guest's answer to %s: %w", request.Op, err)
				}
			}
			return frame.Data, nil
		case <-c.broken:
			if len(answer) == 0 {
				return nil, errDisconnected
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
