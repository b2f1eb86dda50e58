package api

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strconv"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/signals"
)

// openSession returns the request's session and its host, if the caller may see it and it has not closed.
func (a *API) openSession(ctx context.Context, r request) (signals.Session, fleet.Link, error) {
	s, err := a.Client.Session(ctx, r.PathValue("name"))
	if err != nil {
		return s, nil, err
	} else if s.Status == signals.SessionClosed {
		return s, nil, status.Errorf(codes.FailedPrecondition, "the session %s is closed (%s), and %s: open it again", s.Name, s.Reason, payload.FilesAfterClose(s.Reason))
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
	for i := range files {
		files[i].SHA256 = "" // a host knows only some of them
	}
	return fileList{files}, err
}

// uploadingTo returns the upload that a request describes, and its session's host, if the caller may make it.
func (a *API) uploadingTo(ctx context.Context, r request, name string) (runner.Upload, fleet.Link, error) {
	if err := door.Need(r.caller, "upload", auth.Operator, auth.Uploader); err != nil {
		return runner.Upload{}, nil, err
	}
	s, host, err := a.openSession(ctx, r)
	return runner.Upload{Session: s.Name, Name: name, By: r.caller.Name}, host, cmp.Or(err, door.MayUpload(r.caller, s))
}

func (a *API) logTransfer(what string, r request, owner zap.Field, name string, size int64) {
	a.Log.Info(what, owner, zap.String("name", display.Line(name)), zap.Int64("size", size), zap.String("by", r.caller.Name))
}

func (a *API) putFile(ctx context.Context, r request) (any, error) {
	u, host, err := a.uploadingTo(ctx, r, r.PathValue("path"))
	if err != nil {
		return nil, err
	} else if u.Size = r.ContentLength; u.Size < 0 {
		return nil, status.Error(codes.InvalidArgument, "an upload needs a Content-Length")
	} else if u.Attributes, err = tree.DecodeAttributes(r.URL.Query(), ""); err != nil {
		return nil, invalid("%v", err)
	}
	body := fleet.Receive(r.w, r.Request)
	defer body.Close()
	file, err := host.Put(ctx, u, body)
	if err == nil {
		a.logTransfer("file uploaded", r, zap.String("session", u.Session), u.Name, file.Size)
	}
	return file, err
}

func folderName(r request) string { return path.Clean(r.URL.Query().Get("path")) }

func (a *API) putFolder(ctx context.Context, r request) (any, error) {
	u, host, err := a.uploadingTo(ctx, r, folderName(r))
	if err != nil {
		return nil, err
	}
	for name, value := range map[string]*int64{"size": &u.Size, "entries": &u.Entries} {
		if *value, err = strconv.ParseInt(cmp.Or(r.URL.Query().Get(name), "0"), 10, 64); err != nil || *value < 0 {
			return nil, status.Errorf(codes.InvalidArgument, "%s must be a whole number", name)
		}
	}
	body := fleet.Receive(r.w, r.Request)
	defer body.Close()
	files, err := fleet.PutFolder(ctx, host, u, body)
	if err != nil {
		return nil, err
	}
	u.Size = 0
	for _, f := range files {
		u.Size += f.Size
	}
	a.logTransfer("folder uploaded", r, zap.String("session", u.Session), u.Name, u.Size)
	return fileList{append([]signals.File{}, files...)}, nil
}

// downloadingFrom is openSession, if the caller may download from it.
func (a *API) downloadingFrom(ctx context.Context, r request) (signals.Session, fleet.Link, error) {
	s, host, err := a.openSession(ctx, r)
	return s, host, cmp.Or(err, door.MayDownload(r.caller, s, a.Fleet.Offer(s)))
}

func send(r request, contents io.ReadCloser, size int64) {
	defer contents.Close()
	r.w.Header().Set("Content-Disposition", "attachment")
	fleet.Send(r.w, contents, size)
}

func (a *API) getFile(ctx context.Context, r request) (any, error) {
	s, host, err := a.downloadingFrom(ctx, r)
	if err != nil {
		return nil, err
	}
	contents, size, err := host.Get(ctx, s.Name, r.PathValue("path"))
	if err == nil {
		a.logTransfer("file downloaded", r, zap.String("session", s.Name), r.PathValue("path"), size)
		send(r, contents, size)
	}
	return nil, err
}

func (a *API) getFolder(ctx context.Context, r request) (any, error) {
	s, host, err := a.downloadingFrom(ctx, r)
	if err != nil {
		return nil, err
	}
	archive, err := fleet.GetFolder(ctx, host, s.Name, folderName(r))
	if err == nil {
		a.Log.Info("folder downloaded", zap.String("session", s.Name), zap.String("name", display.Line(folderName(r))), zap.String("by", r.caller.Name))
		send(r, archive, -1)
	}
	return nil, err
}

// getOutput sends a file as a block made it, under the rules for its submitter's sessions.
func (a *API) getOutput(ctx context.Context, r request) (any, error) {
	b, err := a.Client.Get(ctx, r.PathValue("id"))
	if status.Code(err) == codes.NotFound && r.caller.Has(auth.Operator) { // its files may outlast Temporal's retention
		if export, exportErr := a.Recorder.Store.Export(ctx, r.PathValue("id"), ""); exportErr == nil {
			var state payload.State
			state, err = export.State()
			b = state.Block
		}
	}
	owner := signals.Session{Owner: b.SubmittedBy, Profile: b.Profile, Host: b.Host}
	if err := cmp.Or(err, door.MayDownload(r.caller, owner, a.Fleet.Offer(owner))); err != nil {
		return nil, err
	}
	name := r.PathValue("path")
	at := slices.IndexFunc(b.Files, func(f signals.File) bool { return f.Name == name })
	if at < 0 {
		return nil, status.Errorf(codes.NotFound, "the block %s lists no file %.300q: see `countersign files ls %[1]s`", b.ID, name)
	}
	host, err := a.Fleet.Host(b.Host)
	if err != nil {
		return nil, err
	}
	contents, size, err := host.Output(ctx, b.ID, b.Files[at].SHA256)
	if status.Code(err) == codes.NotFound {
		return nil, status.Errorf(codes.NotFound, "%.300q is not kept for the block %s: files are kept for 24 hours after a block with no session, or for the profile's keep_files, and only if the host's store had room", name, b.ID)
	} else if err == nil {
		a.logTransfer("file downloaded", r, zap.String("block", b.ID), name, size)
		attributes := tree.Attributes{Executable: b.Files[at].Executable}
		if modified := b.Files[at].Modified; !modified.IsZero() {
			attributes.Modified = modified.UnixNano()
		}
		send(r, attributes.Attach(contents), size)
	}
	return nil, err
}

// getDisplay sends a figure to anyone who may read its block's output.
func (a *API) getDisplay(ctx context.Context, r request) (any, error) {
	b, err := a.Client.Get(ctx, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	contents, size, err := a.Fleet.Display(ctx, b, r.PathValue("name"))
	if err == nil {
		send(r, contents, size)
	}
	return nil, err
}
