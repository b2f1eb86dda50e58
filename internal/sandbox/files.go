package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
)

// handle is a file or connection that is open in the guest. Each read and
// write is one request, so a slow peer holds up nothing else.
type handle struct {
	ctx     context.Context
	sandbox *Sandbox
	id      uint64
	unread  []byte
}

func (h *handle) call(op string, data []byte) ([]byte, error) {
	return h.sandbox.conn.call(h.ctx, op, protocol.Handle{ID: h.id}, data, nil)
}

func (h *handle) Read(p []byte) (int, error) {
	if len(h.unread) == 0 {
		var err error
		if h.unread, err = h.call(protocol.OpRead, nil); err != nil {
			return 0, err
		} else if len(h.unread) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, h.unread)
	h.unread = h.unread[n:]
	return n, nil
}

func (h *handle) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, protocol.MaxData) {
		if _, err := h.call(protocol.OpWrite, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// CloseWrite puts a new file in place, or ends a connection's writes.
func (h *handle) CloseWrite() error {
	_, err := h.call(protocol.OpFinish, nil)
	return err
}

func (h *handle) Close() error {
	return h.sandbox.ask(context.WithoutCancel(h.ctx), protocol.OpClose, protocol.Handle{ID: h.id}, nil, nil)
}

// fileError turns the guest's refusal into the backends' error for it.
func fileError(err error) error {
	refusal, ok := errors.AsType[*protocol.Error](err)
	switch {
	case !ok:
		return err
	case refusal.Kind == protocol.NotFound:
		return ErrNoFile
	case refusal.Kind == protocol.NoSpace:
		return fmt.Errorf("%w (%s)", ErrNoSpace, refusal.Message)
	}
	return fmt.Errorf("%w: %s", ErrRefused, refusal.Message)
}

// Put implements backends.Sandbox.
func (s *Sandbox) Put(ctx context.Context, name string, size int64, contents io.Reader) error {
	var created protocol.Handle
	if err := s.ask(ctx, protocol.OpCreate, protocol.Handle{Name: name, Size: size, Attributes: tree.AttributesOf(contents)}, nil, &created); err != nil {
		return fileError(err)
	}
	file := &handle{ctx: ctx, sandbox: s, id: created.ID}
	defer file.Close()
	for buffer := make([]byte, min(size, protocol.MaxData)); size > 0; {
		n, err := io.ReadFull(contents, buffer[:min(size, protocol.MaxData)])
		if err != nil {
			return fmt.Errorf("%w: the upload broke off (%w)", ErrRefused, err)
		}
		if _, err := file.Write(buffer[:n]); err != nil {
			return fileError(err)
		}
		size -= int64(n)
	}
	return fileError(file.CloseWrite())
}

// Get implements backends.Sandbox.
func (s *Sandbox) Get(ctx context.Context, name string) (io.ReadCloser, int64, error) {
	var opened protocol.Handle
	if err := s.ask(ctx, protocol.OpOpen, protocol.Handle{Name: name}, nil, &opened); err != nil {
		return nil, 0, fileError(err)
	}
	return opened.Attach(&handle{ctx: ctx, sandbox: s, id: opened.ID}), opened.Size, nil
}

// Files implements backends.Sandbox.
func (s *Sandbox) Files(ctx context.Context) (files []outcome.File, err error) {
	err = s.ask(ctx, protocol.OpList, nil, nil, &files)
	return files, fileError(err)
}
