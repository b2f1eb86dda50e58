package service

import (
	"bytes"
	"context"
	"io"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

// Output opens one of a finished block's streams, from an offset. With partial, as much of its start as is kept will do.
// Whoever may read the block may have it.
func (s *Service) Output(ctx context.Context, id, stream string, from int64, partial bool) (Download, error) {
	index := slices.Index(outcome.StreamNames[:], stream)
	if index < 0 {
		return Download{}, apierror.Invalid("stream must be stdout or stderr")
	}
	state, err := s.temporal.State(ctx, id, enumspb.QUERY_REJECT_CONDITION_NONE)
	if err != nil {
		return Download{}, err
	}
	d, err := s.openStream(ctx, state.Block, stream, state.Output.Streams[index], partial)
	if err != nil {
		return d, err
	}
	if from > d.Size {
		err = apierror.Invalid("from is past the end of the stream, which has %d bytes", d.Size)
	} else if _, err = io.CopyN(io.Discard, d.Contents, from); err != nil {
		err = apierror.New(codes.Unavailable, "the output could not be read: %v", err)
	}
	if err != nil {
		d.Contents.Close()
	}
	return Download{d.Contents, d.Size - from}, err
}

func (s *Service) openStream(ctx context.Context, b signals.Block, name string, stream outcome.Stream, partial bool) (Download, error) {
	inRecord := func(data []byte) (Download, error) {
		return Download{io.NopCloser(bytes.NewReader(data)), int64(len(data))}, nil
	}
	notKept := func(why string) (Download, error) {
		if partial {
			return inRecord(stream.Data[:min(len(stream.Data), outcome.Keep)])
		}
		return Download{}, apierror.Conflict("the %s of the block %s is %s, and %s: `countersign show %[2]s` has its two ends, "+
			"and `countersign output %[2]s --partial` gives as much of its start as is kept", name, b.ID, display.Bytes(stream.Size()), why)
	}
	switch {
	case !b.Status.Finished():
		return Download{}, apierror.Conflict("the block %s is %s: wait until it has finished, as `countersign show %[1]s --wait` does", b.ID, b.Status)
	case b.Ran == signals.RanNo:
		return Download{}, apierror.Conflict("the block %s has no output, since it did not run: it ended %s", b.ID, b.Status)
	case stream.SHA256 == "" && stream.Size() == 0:
		return Download{}, apierror.Conflict("the output of the block %s was lost with its result", b.ID)
	case stream.Dropped == 0:
		return inRecord(stream.Data)
	case stream.Stored == nil:
		return notKept("its host did not store it")
	case !stream.StoredWhole() && !partial:
		return notKept("only its first " + display.Bytes(stream.Stored.Size) + " are kept, because of the profile's max_output or a full store")
	}
	d, err := s.kept(ctx, b, stream.Stored.SHA256)
	if apierror.IsNotFound(err) {
		return notKept("it is no longer kept, which it is for 7 days or for the profile's keep_files")
	}
	return d, err
}
