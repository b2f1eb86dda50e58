package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/tokens"
	"github.com/countersign/countersign/internal/visible"
	"github.com/countersign/countersign/signals"
)

// stallTimeout ends a transfer that makes no progress. An upload holds its session's turn.
const stallTimeout = time.Minute

// openSession returns the request's session, if the caller may see it and it has not closed.
func (a *API) openSession(ctx context.Context, r request) (signals.Session, error) {
	s, err := a.Client.Session(ctx, r.PathValue("name"))
	if err == nil && s.Status == signals.SessionClosed {
		err = status.Errorf(codes.FailedPrecondition, "the session %s is closed (%s), and its files are gone: open it again", s.Name, s.Reason)
	}
	return s, err
}

func fileError(err error, action, name string) error {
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
	case errors.Is(err, host.ErrSessionUnusable), errors.Is(err, ledger.ErrNotFound):
		code = codes.FailedPrecondition
	}
	return status.Errorf(code, "%s %.300q: %v", action, name, err)
}

func (a *API) listFiles(ctx context.Context, r request) (any, error) {
	s, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	}
	files, err := a.Host.Files(ctx, s.Name)
	return fileList{files}, fileError(err, "list", s.Name)
}

func (a *API) putFile(ctx context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "upload", tokens.Operator); err != nil {
		return nil, err
	}
	s, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	} else if r.ContentLength < 0 {
		return nil, status.Error(codes.InvalidArgument, "an upload needs a Content-Length")
	}
	name, control := r.PathValue("path"), http.NewResponseController(r.w)
	file, err := a.Host.Put(ctx, s.Name, name, r.ContentLength, unstalled{r.Body, control.SetReadDeadline})
	if err == nil {
		a.Log.Info("file uploaded", zap.String("session", s.Name), zap.String("name", visible.Line(name)), zap.Int64("size", file.Size), zap.String("by", r.caller.Name))
	}
	return file, fileError(err, "upload", name)
}

func (a *API) getFile(ctx context.Context, r request) (any, error) {
	s, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	} else if err := door.MayDownload(r.caller, s, a.Host.Config.Profiles[s.Profile]); err != nil {
		return nil, err
	}
	name := r.PathValue("path")
	contents, size, err := a.Host.Get(ctx, s.Name, name)
	if err != nil {
		return nil, fileError(err, "download", name)
	}
	defer contents.Close()
	a.Log.Info("file downloaded", zap.String("session", s.Name), zap.String("name", visible.Line(name)), zap.Int64("size", size), zap.String("by", r.caller.Name))
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("Content-Disposition", "attachment")
	r.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	control := http.NewResponseController(r.w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // only for the connection's next request
	if _, err := io.CopyN(r.w, unstalled{contents, control.SetWriteDeadline}, size); err != nil {
		panic(http.ErrAbortHandler) // the client must not take a part for the whole
	}
	return nil, nil
}

// unstalled moves a deadline on before each read.
type unstalled struct {
	io.Reader
	setDeadline func(time.Time) error
}

func (u unstalled) Read(p []byte) (int, error) {
	_ = u.setDeadline(time.Now().Add(stallTimeout))
	return u.Reader.Read(p)
}
