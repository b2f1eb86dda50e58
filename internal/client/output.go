package client

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/retry"
)

// Output selects bytes of a finished block's output.
type Output struct {
	Block string
	// Stream is "stdout" or "stderr".
	Stream string
	From   int64
	// Partial accepts as much of the stream's start as is kept. Without it, one that is not kept whole is an error.
	Partial bool
}

// outputPatience is how long a download of output goes on trying a server that gives it nothing.
const outputPatience = 5 * time.Minute

// OpenOutput streams a block's output, exactly as it was written. If the server restarts, it goes on from where it was.
func (c *Client) OpenOutput(ctx context.Context, o Output) (io.ReadCloser, error) {
	r := &outputReader{ctx: ctx, client: c, Output: o}
	return r, r.open()
}

type outputReader struct {
	Output
	ctx    context.Context
	client *Client
	// body is nil after a failure.
	body io.ReadCloser
}

func (r *outputReader) open() (err error) {
	query := url.Values{"stream": {r.Stream}, "from": {strconv.FormatInt(r.From, 10)}, "partial": {strconv.FormatBool(r.Partial)}}
	r.body, err = r.client.stream(r.ctx, request{path: "/output", query: query}.ofBlock(r.Block))
	return err
}

func (r *outputReader) Read(p []byte) (n int, err error) {
	err = retry.For(r.ctx, outputPatience, func() (err error) {
		if r.body == nil {
			if err := r.open(); err != nil {
				return err
			}
		}
		n, err = r.body.Read(p)
		r.From += int64(n)
		if err == nil || errors.Is(err, io.EOF) {
			return err
		}
		r.Close()
		r.body = nil
		if n > 0 {
			return nil
		}
		return apierror.New(codes.Unavailable, "the download broke off: %v", err)
	})
	return n, err
}

func (r *outputReader) Close() error {
	if r.body == nil {
		return nil
	}
	return r.body.Close()
}
