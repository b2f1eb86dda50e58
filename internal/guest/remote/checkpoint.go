package remote

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/workspace"
)

var _ workspace.Sandbox = (*Sandbox)(nil)

// maxScan bounds the JSON of a scan.
const maxScan = 256 << 20

// open asks for a handle. It has no time limit of its own, since a scan may hash gigabytes.
func (s *Sandbox) open(ctx context.Context, op string, body any) (*handle, error) {
	var opened protocol.Handle
	_, err := s.conn.call(ctx, op, body, nil, &opened)
	// The first release's guest says this of an operation that it does not know, and gives it no kind.
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && strings.HasPrefix(refusal.Message, "the guest does not take") {
		return nil, errors.ErrUnsupported
	}
	return &handle{ctx: ctx, sandbox: s, id: opened.ID}, fileError(err)
}

// Scan implements workspace.Sandbox.
func (s *Sandbox) Scan(ctx context.Context, since string) (changes tree.Changes, err error) {
	answer, err := s.open(ctx, protocol.OpScan, protocol.Scan{Since: since})
	if err != nil || answer.id == 0 {
		return tree.Changes{Token: since}, err
	}
	defer answer.Close()
	err = json.NewDecoder(io.LimitReader(answer, maxScan)).Decode(&changes)
	return changes, err
}

// Pack implements workspace.Sandbox.
func (s *Sandbox) Pack(ctx context.Context, names []tree.Name) (io.ReadCloser, error) {
	return s.open(ctx, protocol.OpPack, names)
}

// Unpack implements workspace.Sandbox.
func (s *Sandbox) Unpack(ctx context.Context, replace bool, write func(archive io.Writer) error) error {
	archive, err := s.open(ctx, protocol.OpUnpack, protocol.Unpack{Replace: replace})
	if err != nil {
		return err
	}
	defer archive.Close()
	archive.escaped = true
	// Through a pipe, so that the next frame is made while the last is on its way.
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		_, err := io.CopyBuffer(archive, r, make([]byte, protocol.MaxData))
		r.CloseWithError(err)
		sent <- err
	}()
	buffered := bufio.NewWriterSize(w, protocol.MaxData)
	// Even after a failure, so that every file that was written whole is in place.
	err = cmp.Or(write(buffered), buffered.Flush(), w.Close(), <-sent, archive.CloseWrite())
	return fileError(err)
}
