package api

import (
	"cmp"
	"context"
	"math"
	"path"
	"strconv"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// versionQuery has the parameters that choose earlier files.
var versionQuery = []string{"at", "before", "kept"}

// selection reads which version of a session's files a request is for.
func (r request) selection(name string) session.Selection {
	return session.Selection{Session: r.PathValue("name"), Name: name, Block: cmp.Or(r.query("before"), r.query("at")), Before: r.query("before") != "", Kept: r.query("kept") == "true"}
}

func (a *API) listFiles(ctx context.Context, r request) (any, error) {
	files, err := a.Service.Files(ctx, r.selection(""))
	for i := range files {
		files[i].SHA256 = "" // a host knows only some of them
	}
	return fileList{files}, err
}

func (a *API) upload(ctx context.Context, r request, u session.Upload) ([]signals.File, error) {
	body := link.Receive(r.w, r.Request)
	defer body.Close()
	return a.Service.Upload(ctx, u, body)
}

func (a *API) putFile(ctx context.Context, r request) (any, error) {
	attributes, err := tree.DecodeAttributes(r.URL.Query(), "")
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	} else if r.ContentLength < 0 {
		return nil, apierror.Invalid("an upload needs a Content-Length")
	}
	files, err := a.upload(ctx, r, session.Upload{Session: r.PathValue("name"), Name: r.PathValue("path"), Size: r.ContentLength, Attributes: attributes})
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (a *API) putFolder(ctx context.Context, r request) (_ any, err error) {
	u := session.Upload{Session: r.PathValue("name"), Name: path.Clean(r.query("path")), IsFolder: true}
	for name, value := range map[string]*int64{"size": &u.Size, "entries": &u.Entries} {
		if *value, err = strconv.ParseInt(cmp.Or(r.query(name), "0"), 10, 64); err != nil || *value < 0 {
			return nil, apierror.Invalid("%s must be a whole number", name)
		}
	}
	files, err := a.upload(ctx, r, u)
	return fileList{files}, err
}

// send answers with a download, unless opening it failed.
func (r request) send(d service.Download, err error) (any, error) {
	if err == nil {
		defer d.Contents.Close()
		r.w.Header().Set("Content-Disposition", "attachment")
		link.Send(r.w, d.Contents, d.Size)
	}
	return nil, err
}

func (a *API) getFile(ctx context.Context, r request) (any, error) {
	return r.send(a.Service.SessionFile(ctx, r.selection(r.PathValue("path"))))
}

func (a *API) getFolder(ctx context.Context, r request) (any, error) {
	from := r.selection(path.Clean(r.query("path")))
	from.IsFolder = true
	return r.send(a.Service.SessionFile(ctx, from))
}

func (a *API) getBlockFile(ctx context.Context, r request, b signals.Block) (any, error) {
	return r.send(a.Service.BlockFile(ctx, b, r.PathValue("path")))
}

func (a *API) getDisplay(ctx context.Context, r request, b signals.Block) (any, error) {
	return r.send(a.Service.Display(ctx, b, r.PathValue("name")))
}

func (a *API) getStream(ctx context.Context, r request) (any, error) {
	from, err := r.number("from", 0, 0, math.MaxInt64/2)
	if err != nil {
		return nil, err
	}
	return r.send(a.Service.Output(ctx, r.PathValue("id"), cmp.Or(r.query("stream"), "stdout"), int64(from), r.query("partial") == "true"))
}
