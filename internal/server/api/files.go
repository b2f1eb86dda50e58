package api

import (
	"context"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/signals"
)

// openSession returns the request's session and its host, if the caller may see it and it has not closed.
func (a *API) openSession(ctx context.Context, r request) (signals.Session, fleet.Link, error) {
	s, err := a.Client.Session(ctx, r.PathValue("name"))
	if err != nil {
		return s, nil, err
	} else if s.Status == signals.SessionClosed {
		return s, nil, status.Errorf(codes.FailedPrecondition, "the session %s is closed (%s), and its files are gone: open it again", s.Name, s.Reason)
	}
	host, err := a.Fleet.Host(s.Host)
	return s, host, err
}

func (a *API) listFiles(ctx context.Context, r request) (any, error) {
	s, host, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	}
	files, err := host.Files(ctx, s.Name)
	return fileList{files}, err
}

func (a *API) putFile(ctx context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "upload", auth.Operator); err != nil {
		return nil, err
	}
	s, host, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	} else if r.ContentLength < 0 {
		return nil, status.Error(codes.InvalidArgument, "an upload needs a Content-Length")
	}
	name := r.PathValue("path")
	file, err := host.Put(ctx, s.Name, name, r.ContentLength, fleet.Receive(r.w, r.Request))
	if err == nil {
		a.Log.Info("file uploaded", zap.String("session", s.Name), zap.String("name", display.Line(name)), zap.Int64("size", file.Size), zap.String("by", r.caller.Name))
	}
	return file, err
}

func (a *API) getFile(ctx context.Context, r request) (any, error) {
	s, host, err := a.openSession(ctx, r)
	if err != nil {
		return nil, err
	} else if err := door.MayDownload(r.caller, s, a.Fleet.Offer(s)); err != nil {
		return nil, err
	}
	name := r.PathValue("path")
	contents, size, err := host.Get(ctx, s.Name, name)
	if err != nil {
		return nil, err
	}
	defer contents.Close()
	a.Log.Info("file downloaded", zap.String("session", s.Name), zap.String("name", display.Line(name)), zap.Int64("size", size), zap.String("by", r.caller.Name))
	r.w.Header().Set("Content-Disposition", "attachment")
	fleet.Send(r.w, contents, size)
	return nil, nil
}
