package azure

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
)

const (
	// stagingPrefix starts the plain names under which bytes pass through the service's file API.
	// That API never sees a real name, since what it does with folders and links is unspecified.
	stagingPrefix = "countersign-staging-"

	maxFile         = 128_000_000
	tooLarge        = "Azure moves files of up to 128 MB"
	transferTimeout = 30 * time.Minute
)

func (s *session) Files(ctx context.Context) ([]outcome.File, error) {
	r, err := s.callWrapper(ctx, wrapperRequest{Op: "files"})
	return r.Files, err
}

func (s *session) Put(ctx context.Context, name string, size int64, contents io.Reader) error {
	if size > maxFile {
		return fmt.Errorf("%w: %s", backends.ErrNoSpace, tooLarge)
	}
	err := s.sendStaged(ctx, size, contents, wrapperRequest{Op: "place", Filename: name, Size: size, Attributes: tree.AttributesOf(contents)})
	if refusal, ok := errors.AsType[*statusError](err); ok && refusal.status == http.StatusRequestEntityTooLarge {
		return fmt.Errorf("%w: %w", backends.ErrNoSpace, err)
	}
	return err
}

// sendStaged stages a file, and has the wrapper take it.
func (s *session) sendStaged(ctx context.Context, size int64, contents io.Reader, taking wrapperRequest) error {
	taking.Staged = stagingPrefix + rand.Text()
	err := s.upload(ctx, taking.Staged, size, contents)
	if err == nil {
		_, err = s.callWrapper(ctx, taking)
	}
	if err != nil {
		s.deleteStaged(ctx, taking.Staged)
	}
	return err
}

// upload streams a file. If contents ends early, the request falls short of its length and fails.
func (s *session) upload(ctx context.Context, name string, size int64, contents io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	_, _ = form.CreateFormFile("file", name) // a Buffer takes every write
	head := frame.Len()
	_ = form.Close()
	return s.pool.sendAndDecode(ctx, request{
		method: http.MethodPost, path: "/files", session: s.name(), header: http.Header{"Content-Type": {form.FormDataContentType()}},
		body:   io.MultiReader(bytes.NewReader(frame.Bytes()[:head]), &exactReader{contents, size}, bytes.NewReader(frame.Bytes()[head:])),
		length: int64(frame.Len()) + size,
	}, nil)
}

func (s *session) Get(ctx context.Context, name string) (io.ReadCloser, int64, error) {
	return s.fetchStaged(ctx, wrapperRequest{Op: "stage", Filename: name})
}

// fetchStaged has the wrapper stage a file, and opens that.
func (s *session) fetchStaged(ctx context.Context, staging wrapperRequest) (io.ReadCloser, int64, error) {
	staged := stagingPrefix + rand.Text()
	staging.Staged, staging.Size = staged, maxFile
	r, err := s.callWrapper(ctx, staging)
	if err == nil && (r.Size < 0 || r.Size > maxFile) {
		err = errGarbled
	}
	if err != nil {
		s.deleteStaged(ctx, staged)
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	finish := func() {
		cancel()
		s.deleteStaged(ctx, staged)
	}
	resp, err := s.pool.send(ctx, request{method: http.MethodGet, path: "/files/" + staged + "/content", session: s.name()}) //nolint:bodyclose // the download closes it
	if err != nil {
		finish()
		return nil, 0, err
	}
	return r.Attach(&download{exactReader{resp.Body, r.Size}, resp.Body, finish}), r.Size, nil
}

// deleteStaged deletes a staged file if it can. A file left behind is never listed, and is deleted with the session.
func (s *session) deleteStaged(ctx context.Context, staged string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = s.pool.call(ctx, http.MethodDelete, "/files/"+staged, s.name(), nil)
}

// exactReader reads a fixed number of bytes, and fails if its source ends early.
type exactReader struct {
	from io.Reader
	left int64
}

func (e *exactReader) Read(p []byte) (int, error) {
	if e.left <= 0 {
		return 0, io.EOF
	}
	n, err := e.from.Read(p[:min(int64(len(p)), e.left)])
	e.left -= int64(n)
	if err == io.EOF && e.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

type download struct {
	exactReader
	body   io.Closer
	finish func()
}

func (d *download) Close() error {
	defer d.finish()
	return d.body.Close()
}
