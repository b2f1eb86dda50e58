package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/tree"
)

// Checkpointer is a sandbox whose files can be kept. Each name starts with tree.Workspace or tree.Home.
type Checkpointer interface {
	// Scan says what has changed since the scan with that token, or else lists everything.
	Scan(ctx context.Context, since string) (tree.Changes, error)
	// Pack returns the contents of files that the last scan listed, one after another.
	Pack(ctx context.Context, names []tree.Name) (io.ReadCloser, error)
	// Unpack puts the entries of a tar archive in place. With replace, they take the place of everything that was there,
	// and keep their modes and times.
	Unpack(ctx context.Context, replace bool, write func(archive io.Writer) error) error
}

// Editor is a sandbox that can be taken from one checkpoint to another, and that takes hard links.
type Editor interface {
	// Edit removes files and folders, and then puts the entries of a tar archive in place, with their modes and times.
	Edit(ctx context.Context, remove []tree.Name, write func(archive io.Writer) error) error
	// Assume spares the next scan from reading files that have just been uploaded. They are named relative to the workspace.
	Assume(ctx context.Context, files []tree.Entry) error
}

// maxScan bounds the JSON of a scan.
const maxScan = 256 << 20

// open asks for a handle. It has no time limit of its own, since a scan may hash gigabytes.
func (s *Sandbox) open(ctx context.Context, op string, body any) (*handle, error) {
	var opened protocol.Handle
	_, err := s.conn.call(ctx, op, body, nil, &opened)
	return &handle{ctx: ctx, sandbox: s, id: opened.ID}, fileError(err)
}

// Scan implements Checkpointer.
func (s *Sandbox) Scan(ctx context.Context, since string) (changes tree.Changes, err error) {
	answer, err := s.open(ctx, protocol.OpScan, protocol.Scan{Since: since})
	if err != nil || answer.id == 0 {
		return tree.Changes{Token: since}, err
	}
	defer answer.Close()
	err = json.NewDecoder(io.LimitReader(answer, maxScan)).Decode(&changes)
	return changes, err
}

// Pack implements Checkpointer.
func (s *Sandbox) Pack(ctx context.Context, names []tree.Name) (io.ReadCloser, error) {
	return s.open(ctx, protocol.OpPack, names)
}

// Unpack implements Checkpointer.
func (s *Sandbox) Unpack(ctx context.Context, replace bool, write func(archive io.Writer) error) error {
	return s.unpack(ctx, protocol.Unpack{Exact: replace, Replace: replace}, write)
}

// Edit implements Editor.
func (s *Sandbox) Edit(ctx context.Context, remove []tree.Name, write func(archive io.Writer) error) error {
	return s.unpack(ctx, protocol.Unpack{Exact: true, Remove: remove}, write)
}

// Assume implements Editor.
func (s *Sandbox) Assume(ctx context.Context, files []tree.Entry) error {
	return s.ask(ctx, protocol.OpAssume, files, nil, nil)
}

func (s *Sandbox) unpack(ctx context.Context, request protocol.Unpack, write func(archive io.Writer) error) error {
	archive, err := s.open(ctx, protocol.OpUnpack, request)
	if err != nil {
		return err
	}
	defer archive.Close()
	out := &stream{handle: archive}
	buffered := bufio.NewWriterSize(out, protocol.MaxData)
	// Even after a failure, so that every file that was written whole is in place.
	err = cmp.Or(write(buffered), buffered.Flush(), out.awaitAllBut(0), archive.CloseWrite())
	return fileError(err)
}

// stream writes to a handle without waiting for each answer.
type stream struct {
	*handle
	unanswered []func() (protocol.Frame, error)
	err        error
}

func (s *stream) awaitAllBut(count int) error {
	for ; len(s.unanswered) > count; s.unanswered = s.unanswered[1:] {
		_, err := s.unanswered[0]()
		s.err = cmp.Or(s.err, err)
	}
	return s.err
}

func (s *stream) Write(p []byte) (int, error) {
	const window = 16
	for chunk := range slices.Chunk(p, protocol.MaxData) {
		await, err := s.sandbox.conn.begin(s.ctx, protocol.OpStream, protocol.Handle{ID: s.id}, chunk)
		if err != nil {
			return 0, err
		} else if s.unanswered = append(s.unanswered, await); s.awaitAllBut(window) != nil {
			return 0, s.err
		}
	}
	return len(p), nil
}
