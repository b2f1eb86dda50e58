package api

import (
	"bytes"
	"context"
	"io"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/signals"
)

// getStream sends exactly the bytes of one of a block's streams, to anyone who may read the block.
func (a *API) getStream(ctx context.Context, r request) (any, error) {
	index := 0
	if name := r.URL.Query().Get("stream"); name != "" {
		if index = slices.Index(outcome.StreamNames[:], name); index < 0 {
			return nil, invalid("stream must be stdout or stderr")
		}
	}
	from, err := r.number("from", 0, 0, math.MaxInt64/2)
	if err != nil {
		return nil, err
	}
	state, err := a.Client.State(ctx, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	contents, size, err := a.openStream(ctx, state.Block, outcome.StreamNames[index], state.Output.Streams[index], r.URL.Query().Get("partial") == "true")
	if err != nil {
		return nil, err
	}
	defer contents.Close()
	if int64(from) > size {
		return nil, invalid("from is past the end of the stream, which has %d bytes", size)
	} else if _, err := io.CopyN(io.Discard, contents, int64(from)); err != nil {
		return nil, status.Errorf(codes.Unavailable, "the output could not be read: %v", err)
	}
	send(r, io.NopCloser(contents), size-int64(from))
	return nil, nil
}

// openStream opens a whole stream or, with partial, as much of its start as is kept.
func (a *API) openStream(ctx context.Context, b signals.Block, name string, s outcome.Stream, partial bool) (io.ReadCloser, int64, error) {
	inRecord := func(data []byte) (io.ReadCloser, int64, error) {
		return io.NopCloser(bytes.NewReader(data)), int64(len(data)), nil
	}
	notKept := func(why string) (io.ReadCloser, int64, error) {
		if partial {
			return inRecord(s.Data[:min(len(s.Data), outcome.Keep)])
		}
		return nil, 0, status.Errorf(codes.FailedPrecondition, "the %s of the block %s is %s, and %s: `countersign show %[2]s` has its two ends, "+
			"and `countersign output %[2]s --partial` gives as much of its start as is kept", name, b.ID, display.Bytes(s.Size()), why)
	}
	switch {
	case !b.Status.Finished():
		return nil, 0, status.Errorf(codes.FailedPrecondition, "the block %s is %s: wait until it has finished, as `countersign show %[1]s --wait` does", b.ID, b.Status)
	case b.Ran == signals.RanNo:
		return nil, 0, status.Errorf(codes.FailedPrecondition, "the block %s has no output, since it did not run: it ended %s", b.ID, b.Status)
	case s.SHA256 == "" && s.Size() == 0:
		return nil, 0, status.Errorf(codes.FailedPrecondition, "the output of the block %s was lost with its result", b.ID)
	case s.Dropped == 0:
		return inRecord(s.Data)
	case s.Stored == nil:
		return notKept("its host did not store it")
	case !s.StoredWhole() && !partial:
		return notKept("only its first " + display.Bytes(s.Stored.Size) + " are kept, because of the profile's max_output or a full store")
	}
	host, err := a.Fleet.Host(b.Host)
	if err != nil {
		return nil, 0, err
	}
	contents, size, err := host.Output(ctx, b.ID, s.Stored.SHA256)
	if status.Code(err) == codes.NotFound {
		return notKept("it is no longer kept, which it is for 7 days or for the profile's keep_files")
	}
	return contents, size, err
}
