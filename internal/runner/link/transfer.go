package link

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// stallTimeout ends a transfer that makes no progress.
const stallTimeout = time.Minute

// deadlineReader moves a deadline on before each read.
type deadlineReader struct {
	io.Reader
	setDeadline func(time.Time) error
}

func (u deadlineReader) Read(p []byte) (int, error) {
	_ = u.setDeadline(time.Now().Add(stallTimeout))
	return u.Reader.Read(p)
}

// Send answers with a file. If that stalls or falls short it breaks the connection, so that nobody takes a part for the whole.
// A negative size is one that is not known.
func Send(w http.ResponseWriter, contents io.Reader, size int64) {
	w.Header().Set("Content-Type", "application/octet-stream")
	attributes := tree.AttributesOf(contents)
	attributes.Encode(w.Header(), tree.HeaderPrefix)
	if attributes.Modified != 0 {
		w.Header().Set("Last-Modified", time.Unix(0, attributes.Modified).UTC().Format(http.TimeFormat))
	}
	if size >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		contents = io.LimitReader(contents, size)
	}
	control := http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // only for the connection's next request
	if sent, err := io.Copy(w, deadlineReader{contents, control.SetWriteDeadline}); err != nil || sent < size {
		_ = control.Flush() // what was read may say why
		panic(http.ErrAbortHandler)
	}
}

// revocableReader is a reader that can be taken back. An HTTP transport may go on reading
// after its call has returned, by when the reader's own request is over.
type revocableReader struct {
	mu     sync.Mutex
	reader io.Reader
	failed error
}

func (l *revocableReader) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reader == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := l.reader.Read(p)
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrClosedPipe) {
		l.failed = err
	}
	return n, err
}

// revoke returns once nothing is reading, with the error that the reader gave, if any.
func (l *revocableReader) revoke() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reader = nil
	return l.failed
}

// Put implements Host.
func (r *Remote) Put(ctx context.Context, u session.Upload, contents io.Reader) ([]signals.File, error) {
	body, length := &revocableReader{reader: contents}, u.Size
	if u.IsFolder {
		length = -1
	}
	answer, err := ask[[]signals.File](ctx, r, "put", arguments{Upload: u}, body, length)
	if closer, ok := contents.(io.Closer); ok { // or revoke would wait for a slow sender
		closer.Close()
	}
	if broke := body.revoke(); broke != nil && err != nil {
		err = status.Errorf(codes.InvalidArgument, "upload %.300q: the upload broke off (%v): send it again", u.Name, broke)
	}
	return answer, err
}

func (r *Remote) download(ctx context.Context, method string, in arguments) (io.ReadCloser, int64, error) {
	response, err := r.call(ctx, method, in, nil, 0) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, 0, err
	}
	attributes, _ := tree.DecodeAttributes(response.Header, tree.HeaderPrefix) // Send wrote them
	return downloadReader{attributes.Attach(response.Body), stallTimeout}, response.ContentLength, nil
}

// Get implements Host.
func (r *Remote) Get(ctx context.Context, from session.Selection) (io.ReadCloser, int64, error) {
	return r.download(ctx, "get", arguments{Selection: from})
}

// Output implements Host.
func (r *Remote) Output(ctx context.Context, block, hash string) (io.ReadCloser, int64, error) {
	return r.download(ctx, "output", arguments{Block: block, Hash: hash})
}

// downloadReader closes a download whose host sends nothing for too long.
type downloadReader struct {
	fs.File
	timeout time.Duration
}

func (i downloadReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(i.timeout, func() { i.Close() }).Stop()
	return i.File.Read(p)
}
