package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/runner"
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

// upload is ask, for a request that carries files.
func upload[T any](ctx context.Context, r *RemoteLink, path string, u runner.Upload, contents io.Reader, length int64) (T, error) {
	body := &revocableReader{reader: contents}
	query := url.Values{"session": {u.Session}, "name": {u.Name}, "by": {u.By}, "size": {fmt.Sprint(u.Size)}, "entries": {fmt.Sprint(u.Entries)}}
	u.Attributes.Encode(query, "")
	answer, err := ask[T](ctx, r, http.MethodPut, path, query, body, length)
	// revoke would wait for a slow sender. After Unimplemented nothing has been read, and the caller still needs the contents.
	if closer, ok := contents.(io.Closer); ok && status.Code(err) != codes.Unimplemented {
		closer.Close()
	}
	if broke := body.revoke(); broke != nil && err != nil {
		err = status.Errorf(codes.InvalidArgument, "upload %.300q: the upload broke off (%v): send it again", u.Name, broke)
	}
	return answer, err
}

// Put implements Link.
func (r *RemoteLink) Put(ctx context.Context, u runner.Upload, contents io.Reader) (signals.File, error) {
	return upload[signals.File](ctx, r, "file", u, contents, u.Size)
}

// PutFolder implements Link.
func (r *RemoteLink) PutFolder(ctx context.Context, u runner.Upload, archive io.Reader) ([]signals.File, error) {
	return upload[[]signals.File](ctx, r, "folder", u, archive, -1)
}

func (r *RemoteLink) download(ctx context.Context, path string, query url.Values) (io.ReadCloser, int64, error) {
	response, err := r.do(ctx, http.MethodGet, path, query, nil, 0) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, 0, err
	}
	attributes, _ := tree.DecodeAttributes(response.Header, tree.HeaderPrefix) // Send wrote them
	return downloadReader{attributes.Attach(response.Body), stallTimeout}, response.ContentLength, nil
}

// Get implements Link.
func (r *RemoteLink) Get(ctx context.Context, session, name string) (io.ReadCloser, int64, error) {
	return r.download(ctx, "file", url.Values{"session": {session}, "name": {name}})
}

// GetFolder implements Link.
func (r *RemoteLink) GetFolder(ctx context.Context, session, name string) (io.ReadCloser, error) {
	archive, _, err := r.download(ctx, "folder", url.Values{"session": {session}, "name": {name}})
	return archive, err
}

// Output implements Link.
func (r *RemoteLink) Output(ctx context.Context, block, hash string) (io.ReadCloser, int64, error) {
	return r.download(ctx, "output", url.Values{"block": {block}, "sha256": {hash}})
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
