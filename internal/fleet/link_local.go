package fleet

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// LocalLink is a host in this process.
type LocalLink struct{ *runner.Runner }

// Status implements Link.
func (l LocalLink) Status(context.Context) (Status, error) {
	load, err := l.Load()
	return Status{Load: load}, err
}

// Describe implements Link.
func (l LocalLink) Describe(ctx context.Context, profile string) (signals.Profile, error) {
	if l.Config.Profiles[profile] == nil {
		return signals.Profile{}, status.Errorf(codes.NotFound, "the host no longer offers the profile %.80q", profile)
	}
	return l.Runner.Describe(ctx, profile), nil
}

// Files implements Link.
func (l LocalLink) Files(ctx context.Context, session string) ([]signals.File, error) {
	files, err := l.Runner.Files(ctx, session)
	return files, l.fileError(err, "list", session)
}

// Put implements Link.
func (l LocalLink) Put(ctx context.Context, u runner.Upload, contents io.Reader) (signals.File, error) {
	file, err := l.Runner.Put(ctx, u, contents)
	return file, l.fileError(err, "upload", u.Name)
}

// PutFolder implements Link.
func (l LocalLink) PutFolder(ctx context.Context, u runner.Upload, archive io.Reader) ([]signals.File, error) {
	files, err := l.Runner.PutFolder(ctx, u, archive)
	return files, l.fileError(err, "upload", u.Name)
}

// GetFolder implements Link.
func (l LocalLink) GetFolder(ctx context.Context, session, name string) (io.ReadCloser, error) {
	archive, err := l.Runner.GetFolder(ctx, session, name)
	return archive, l.fileError(err, "download", name)
}

// Output implements Link.
func (l LocalLink) Output(ctx context.Context, block, hash string) (io.ReadCloser, int64, error) {
	contents, size, err := l.Runner.Output(ctx, block, hash)
	return contents, size, l.fileError(err, "download from the block", block)
}

func noFile(action, name string) error {
	return status.Errorf(codes.NotFound, "%s %.300q: the workspace has no such file: see `countersign files ls`", action, name)
}

// Get implements Link.
func (l LocalLink) Get(ctx context.Context, session, name string) (io.ReadCloser, int64, error) {
	contents, size, err := l.Runner.Get(ctx, session, name)
	return contents, size, l.fileError(err, "download", name)
}

func (l LocalLink) fileError(err error, action, name string) error {
	code := codes.Unavailable
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, backends.ErrNoFile):
		return noFile(action, name)
	case errors.Is(err, errors.ErrUnsupported):
		code = codes.Unimplemented
	case errors.Is(err, backends.ErrNoSpace):
		code = codes.OutOfRange
	case errors.Is(err, backends.ErrRefused):
		code = codes.InvalidArgument
	case errors.Is(err, runner.ErrSessionUnusable), errors.Is(err, ledger.ErrNotFound), errors.Is(err, workspace.ErrDamaged):
		code = codes.FailedPrecondition
	}
	return status.Errorf(code, "%s %.300q: %s", action, name, l.Secrets.String(err.Error()))
}

// Recover implements Link.
func (l LocalLink) Recover(_ context.Context, block, run string, submittedAt time.Time) (payload.Result, error) {
	return l.Runner.Recover(block, run, submittedAt)
}
