package console

import (
	"crypto/sha256"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

const (
	maxImages    = 12
	maxImageSize = 8 << 20
)

// figure is something that a block showed, or an image that it saved.
type figure struct {
	Name, URL string
	// IsImage is false for HTML, which is only offered as a download. Problem says why the figure cannot be had.
	IsImage bool
	Problem string
}

// isImage leaves out SVG, which is safe only when it is served as showDisplay does.
func isImage(f signals.File) bool {
	return f.Size <= maxImageSize && slices.Contains([]string{".png", ".jpg", ".jpeg", ".gif", ".webp"}, strings.ToLower(path.Ext(f.Name)))
}

func (c *Console) displayFigure(r *http.Request, block string, f signals.File) figure {
	return figure{Name: f.Name, URL: c.Logins.WithPass(r, "/console/blocks/"+block+"/displays/"+f.Name), IsImage: path.Ext(f.Name) != ".html"}
}

func (c *Console) fileFigure(r *http.Request, block string, f signals.File) figure {
	return figure{Name: f.Name, URL: c.Logins.WithPass(r, "/console/blocks/"+block+"/files/"+f.Name), IsImage: true}
}

// savedImages are the images among a block's files that it did not show too.
func savedImages(files, displays []signals.File) []signals.File {
	images := slices.DeleteFunc(slices.Clone(files), func(f signals.File) bool {
		return !isImage(f) || slices.ContainsFunc(displays, func(d signals.File) bool { return d.SHA256 == f.SHA256 })
	})
	return images[:min(len(images), maxImages)]
}

// figures tries each of a block's figures, so that its page has no broken image.
func (c *Console) figures(r *http.Request, b signals.Block) (figures []figure) {
	add := func(f figure, err error) {
		if err != nil {
			f.Problem = apierror.Message(err)
		}
		figures = append(figures, f)
	}
	for _, f := range b.Displays {
		d, err := c.Service.Display(r.Context(), b, f.Name)
		if add(c.displayFigure(r, b.ID, f), err); err == nil {
			d.Contents.Close()
		}
	}
	for _, f := range savedImages(b.Files, b.Displays) {
		_, err := c.image(r, b, f)
		add(c.fileFigure(r, b.ID, f), err)
	}
	return figures
}

// blockFile opens a file as a block left it, from what was kept for the block or from its session's history.
func (c *Console) blockFile(r *http.Request, b signals.Block, name string) (service.Download, error) {
	d, err := c.Service.BlockFile(r.Context(), b, name)
	if apierror.IsNotFound(err) && b.Session != "" {
		from := session.Selection{Session: b.Session, Name: name}
		if b.Checkpoints != nil && b.Checkpoints.After != "" && b.Sandbox.WorkDir == "" {
			from.Block = b.ID
		}
		return c.Service.SessionFile(r.Context(), from)
	}
	return d, err
}

// image returns a file that is an image, if it is still as the block saved it.
func (c *Console) image(r *http.Request, b signals.Block, f signals.File) ([]byte, error) {
	d, err := c.blockFile(r, b, f.Name)
	if status.Code(err) == codes.PermissionDenied {
		return nil, apierror.New(codes.PermissionDenied, "the block saved it as a file and did not show it, and files' contents are only for operators")
	}
	const advice = "a profile's keep_files keeps each block's own"
	if err != nil {
		return nil, apierror.NotFound("it is no longer kept, since it was deleted or its session ended: " + advice)
	}
	defer d.Contents.Close()
	data, err := io.ReadAll(io.LimitReader(d.Contents, maxImageSize))
	switch {
	case err != nil:
		return nil, err
	case fmt.Sprintf("%x", sha256.Sum256(data)) != f.SHA256:
		return nil, apierror.NotFound("it was overwritten by a later block or upload: " + advice)
	case !strings.HasPrefix(http.DetectContentType(data), "image/"):
		return nil, apierror.NotFound("it is not an image, despite its name")
	}
	return data, nil
}

func (c *Console) showImage(w http.ResponseWriter, r *http.Request, b signals.Block) error {
	at := slices.IndexFunc(b.Files, func(f signals.File) bool { return f.Name == r.PathValue("name") && isImage(f) })
	if at < 0 {
		return apierror.NotFound("the block saved no image of that name")
	}
	data, err := c.image(r, b, b.Files[at])
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", http.DetectContentType(data))
	_, _ = w.Write(data)
	return nil
}

// showDisplay serves a figure that the block showed, which is part of its output.
func (c *Console) showDisplay(w http.ResponseWriter, r *http.Request, b signals.Block) error {
	d, err := c.Service.Display(r.Context(), b, r.PathValue("name"))
	if err != nil {
		return err
	}
	defer d.Contents.Close()
	asAttachment(w, r.PathValue("name"))
	w.Header().Set("Content-Type", mime.TypeByExtension(path.Ext(r.PathValue("name"))))
	_, _ = io.Copy(w, d.Contents) // it fails only if the browser or the host has gone
	return nil
}
