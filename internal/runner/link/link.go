// Package link is both ends of the connection over which the server reaches a host.
package link

import (
	"context"
	"io"
	"time"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// Host is how the server reaches a host for what must not pass through history: files, live output and load.
// The host is in the same process, or at the far end of a connection on which each side has proved its key.
// Its errors carry a gRPC status, and are worded for a person.
type Host interface {
	Status(ctx context.Context) (Status, error)
	Describe(ctx context.Context, profile string) (signals.Profile, error)
	IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error)
	Files(ctx context.Context, from session.Selection) ([]signals.File, error)
	Steps(ctx context.Context, from session.Selection) ([]signals.Step, error)
	Edit(ctx context.Context, e session.Edit) (signals.Edit, error)
	// Move gives a session another profile.
	Move(ctx context.Context, session, profile string) error
	// Purge deletes what is kept from a session's restarts and closes.
	Purge(ctx context.Context, session string) error
	Put(ctx context.Context, u session.Upload, contents io.Reader) ([]signals.File, error)
	// Get opens a file or, with no known size, a folder's tar archive or a patch.
	Get(ctx context.Context, from session.Selection) (contents io.ReadCloser, size int64, err error)
	// Output opens a file, a figure or a stream that was kept for a block.
	Output(ctx context.Context, block, hash string) (contents io.ReadCloser, size int64, err error)
	// Recover says what became of a block whose workflow was terminated, and makes sure that it does not start later.
	Recover(ctx context.Context, block, run string, submittedAt time.Time) (payload.Result, error)
	// Tail returns a running block's output from the given offsets, with secrets masked, or nothing.
	Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk
}

// Status is a host's word on itself.
type Status struct {
	session.Load
	Draining bool `json:"draining"`
	// Problem says why it can take no work although it answers.
	Problem string `json:"problem"`
}
