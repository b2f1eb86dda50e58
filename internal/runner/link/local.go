package link

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// Local is a host in this process.
type Local struct{ *runner.Runner }

// Status implements Host.
func (l Local) Status(context.Context) (Status, error) {
	load, err := l.Begin().Load()
	return Status{Load: load}, err
}

// Describe implements Host.
func (l Local) Describe(ctx context.Context, profile string) (signals.Profile, error) {
	op := l.Begin()
	if op.Config.Profiles[profile] == nil {
		return signals.Profile{}, status.Errorf(codes.NotFound, "the host no longer offers the profile %.80q", profile)
	}
	return op.Describe(ctx, profile), nil
}

// IdleSessions implements Host.
func (l Local) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	return l.Begin().IdleSessions(ctx, idle)
}

// Tail implements Host.
func (l Local) Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk {
	return l.Begin().Tail(ctx, block, from)
}

// Files implements Host.
func (l Local) Files(ctx context.Context, from session.Selection) ([]signals.File, error) {
	files, err := l.Begin().Files(ctx, from)
	return files, l.fileError(err, "list", from.Session)
}

// Steps implements Host.
func (l Local) Steps(ctx context.Context, from session.Selection) ([]signals.Step, error) {
	steps, err := l.Begin().Steps(ctx, from)
	return steps, l.fileError(err, "read the log of", from.Session)
}

// Edit implements Host.
func (l Local) Edit(ctx context.Context, e session.Edit) (signals.Edit, error) {
	done, err := l.Begin().Edit(ctx, e)
	action := map[signals.StepKind]string{signals.StepUndo: "undo in", signals.StepRemoval: "remove", signals.StepRecovery: "recover"}[e.Kind]
	return done, l.fileError(err, action, cmp.Or(e.Path, e.Session))
}

// Move implements Host.
func (l Local) Move(ctx context.Context, session, profile string) error {
	return l.fileError(l.Begin().Move(ctx, session, profile), "move", session)
}

// Purge implements Host.
func (l Local) Purge(ctx context.Context, session string) error {
	return l.fileError(l.Begin().Purge(ctx, session), "purge", session)
}

// Put implements Host.
func (l Local) Put(ctx context.Context, u session.Upload, contents io.Reader) ([]signals.File, error) {
	files, err := l.Begin().Put(ctx, u, contents)
	return files, l.fileError(err, "upload", u.Name)
}

// Get implements Host.
func (l Local) Get(ctx context.Context, from session.Selection) (io.ReadCloser, int64, error) {
	contents, size, err := l.Begin().Get(ctx, from)
	if from.IsDiff {
		return contents, size, l.fileError(err, "compare", path.Join(from.Session, from.Name))
	}
	return contents, size, l.fileError(err, "download", from.Name)
}

// Output implements Host.
func (l Local) Output(ctx context.Context, block, hash string) (io.ReadCloser, int64, error) {
	contents, size, err := l.Begin().Output(ctx, block, hash)
	return contents, size, l.fileError(err, "download from the block", block)
}

func (l Local) fileError(err error, action, name string) error {
	code := codes.Unavailable
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, backends.ErrNoFile):
		return status.Errorf(codes.NotFound, "%s %.300q: the workspace has no such file: see `countersign files ls`", action, name)
	case errors.Is(err, backends.ErrNoSpace):
		code = codes.OutOfRange
	case errors.Is(err, backends.ErrRefused):
		code = codes.InvalidArgument
	case errors.Is(err, session.ErrNotYours):
		code = codes.PermissionDenied
	case errors.Is(err, session.ErrSessionUnusable), errors.Is(err, session.ErrNoHistory), errors.Is(err, session.ErrNotKept), errors.Is(err, workspace.ErrNoStep),
		errors.Is(err, ledger.ErrNotFound), errors.Is(err, workspace.ErrDamaged):
		code = codes.FailedPrecondition
	}
	return status.Errorf(code, "%s %.300q: %s", action, name, l.Secrets.String(err.Error()))
}

// Recover implements Host.
func (l Local) Recover(_ context.Context, block, run string, submittedAt time.Time) (payload.Result, error) {
	return l.Begin().Recover(block, run, submittedAt)
}
