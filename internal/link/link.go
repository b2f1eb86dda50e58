// Package link is how the server reaches a host for what must not pass through
// history: files, live output and load. The host is in the same process, or at
// the far end of a connection on which each side has proved its key.
package link

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/signals"
)

// Host is one host. Its errors carry a gRPC status, and are worded for a person.
type Host interface {
	Status(ctx context.Context) (Status, error)
	Describe(ctx context.Context, profile string) (signals.Profile, error)
	Files(ctx context.Context, session string) ([]signals.File, error)
	Put(ctx context.Context, session, name string, size int64, contents io.Reader) (signals.File, error)
	Get(ctx context.Context, session, name string) (contents io.ReadCloser, size int64, err error)
	// Tail returns a running block's output from the given offsets, with secrets masked, or nothing.
	Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk
}

// Status is a host's word on itself.
type Status struct {
	host.Load
	Draining bool `json:"draining"`
	// Problem says why it can take no work although it answers.
	Problem string `json:"problem"`
}

// stallTimeout ends a transfer that makes no progress. An upload holds its session's turn.
const stallTimeout = time.Minute

// unstalled moves a deadline on before each read.
type unstalled struct {
	io.Reader
	setDeadline func(time.Time) error
}

func (u unstalled) Read(p []byte) (int, error) {
	_ = u.setDeadline(time.Now().Add(stallTimeout))
	return u.Reader.Read(p)
}

// Receive returns a request's body, which fails if it stalls.
func Receive(w http.ResponseWriter, r *http.Request) io.Reader {
	return unstalled{r.Body, http.NewResponseController(w).SetReadDeadline}
}

// Send answers with a file. If that stalls or falls short it breaks the connection, so that nobody takes a part for the whole.
func Send(w http.ResponseWriter, contents io.Reader, size int64) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	control := http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // only for the connection's next request
	if _, err := io.CopyN(w, unstalled{contents, control.SetWriteDeadline}, size); err != nil {
		panic(http.ErrAbortHandler)
	}
}
