package azure

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"

	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
)

var _ sandbox.Checkpointer = (*session)(nil)

// pieceSize is how much of an archive passes through the service's file API at a time.
const pieceSize = 16 << 20

// Scan always lists everything, since the session keeps no earlier listing.
func (s *session) Scan(ctx context.Context, _ string) (tree.Changes, error) {
	r, err := s.callWrapper(ctx, wrapperRequest{Op: "scan"})
	for i := range r.Entries { // the wrapper gives neither, so a block would have forged them
		r.Entries[i].Holes, r.Entries[i].SameAs = 0, ""
	}
	return tree.Changes{Whole: true, Changed: r.Entries}, err
}

func (s *session) Pack(ctx context.Context, names []tree.Name) (io.ReadCloser, error) {
	return tree.Pipe(func(w io.Writer) (err error) {
		for skip, size := int64(0), int64(maxFile); size == maxFile && err == nil; skip += size {
			var piece io.ReadCloser
			if piece, size, err = s.fetchStaged(ctx, wrapperRequest{Op: "pack", Names: names, Skip: skip}); err == nil {
				_, err = io.Copy(w, piece)
				piece.Close()
			}
		}
		return err
	}), nil
}

// Unpack finds nothing to replace, since only a new session is asked to.
func (s *session) Unpack(ctx context.Context, replace bool, write func(archive io.Writer) error) error {
	pieces := pieceWriter{ctx, s, rand.Text()}
	buffered := bufio.NewWriterSize(pieces, pieceSize)
	writeErr := write(buffered)
	err := buffered.Flush()
	if err == nil {
		// Even after a failure, so that every file that was written whole is in place.
		_, err = s.callWrapper(ctx, wrapperRequest{Op: "unpack", Filename: pieces.archive, Exact: replace})
	}
	return cmp.Or(writeErr, err)
}

// pieceWriter adds to an archive in the session.
type pieceWriter struct {
	ctx     context.Context
	sandbox *session
	archive string
}

func (w pieceWriter) Write(piece []byte) (int, error) {
	err := w.sandbox.sendStaged(w.ctx, int64(len(piece)), bytes.NewReader(piece), wrapperRequest{Op: "receive", Filename: w.archive})
	if err != nil {
		return 0, err
	}
	return len(piece), nil
}
