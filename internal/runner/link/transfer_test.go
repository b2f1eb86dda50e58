package link

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/runner/session"
)

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t(r) }

func TestNothingReadsAnUploadOnceItIsRefused(t *testing.T) {
	var body io.Reader
	remote := &Remote{address: "host.test", http: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
		body = r.Body
		return &http.Response{StatusCode: http.StatusConflict, Body: io.NopCloser(strings.NewReader(`{"code": 11, "message": "no room"}`))}, nil
	})}}
	contents := strings.NewReader("contents")
	_, err := remote.Put(t.Context(), session.Upload{Session: "s", Name: "f", Size: 8}, contents)
	assert.Equal(t, codes.OutOfRange, status.Code(err))
	_, err = io.ReadAll(body)
	require.Error(t, err)
	assert.Equal(t, 8, contents.Len())
}

func TestBrokenTransfersEnd(t *testing.T) {
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == pathPrefix+"get" {
			w.Header().Set("Content-Length", "100") // as Send does; without it, the handler's return would end the file
			_, _ = w.Write([]byte("a part"))
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	defer host.Close()
	remote := &Remote{address: host.Listener.Addr().String(), http: host.Client()}
	_, err := remote.Put(t.Context(), session.Upload{Session: "s", Name: "f", Size: 8}, iotest.ErrReader(errors.New("the caller left")))
	require.ErrorContains(t, err, "the upload broke off (the caller left)")

	contents, _, err := remote.Get(t.Context(), session.Selection{Session: "s", Name: "f"})
	require.NoError(t, err)
	hurried := contents.(downloadReader)
	hurried.timeout = time.Millisecond
	_, err = io.ReadAll(hurried)
	require.Error(t, err)
}
