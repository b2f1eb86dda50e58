package link

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/runner/session"
)

// paced gives a piece of the given size at each tick, until the test ends.
func paced(t *testing.T, size int, interval time.Duration) io.Reader {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		for tick := time.Tick(interval); ; {
			if _, err := w.Write(make([]byte, size)); err != nil {
				return
			}
			select {
			case <-tick:
			case <-t.Context().Done():
				return
			}
		}
	}()
	return r
}

// eachProtocol gives a test a function that uploads a body to a handler, and returns the answer.
func eachProtocol(t *testing.T, test func(t *testing.T, put func(http.HandlerFunc, io.Reader, int64) string)) {
	t.Parallel()
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(handler http.HandlerFunc, body io.Reader, size int64) string {
				server := httptest.NewUnstartedServer(handler)
				server.EnableHTTP2 = http2
				server.StartTLS()
				t.Cleanup(server.Close)
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, server.URL, body)
				require.NoError(t, err)
				request.ContentLength = size
				response, err := server.Client().Do(request)
				require.NoError(t, err)
				defer response.Body.Close()
				answer, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				return string(answer)
			})
		})
	}
}

func TestAnUploadMustKeepUpTheLowestRate(t *testing.T) {
	const maxLag = 500 * time.Millisecond
	eachProtocol(t, func(t *testing.T, put func(http.HandlerFunc, io.Reader, int64) string) {
		drain := func(w http.ResponseWriter, r *http.Request) {
			body := receive(w, r, maxLag)
			defer body.Close()
			if _, err := io.Copy(io.Discard, body); err != nil {
				_, _ = io.WriteString(w, err.Error())
			}
		}
		// A fast start buys no time.
		trickle := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)), paced(t, 1, maxLag/10))
		assert.Contains(t, put(drain, trickle, -1), "behind the lowest rate, which is 16 KiB a second")
		// This one is steady, and takes twice as long as maxLag.
		assert.Empty(t, put(drain, io.LimitReader(paced(t, lowestRate, maxLag/10), 20*lowestRate), 20*lowestRate))
	})
}

func TestAnUploadThatIsGivenUpIsAnsweredWhileItsSenderWaits(t *testing.T) {
	eachProtocol(t, func(t *testing.T, put func(http.HandlerFunc, io.Reader, int64) string) {
		// The host answers once it has the first bytes, as it does when the session is closed.
		remote := &Remote{address: "host.test", http: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
			_, err := r.Body.Read(make([]byte, 8<<10))
			go io.Copy(io.Discard, r.Body) //nolint:errcheck // as a transport goes on reading
			return &http.Response{StatusCode: http.StatusConflict, Body: io.NopCloser(strings.NewReader(`{"code": 9, "message": "closed"}`))}, err
		})}}
		began := time.Now()
		assert.Equal(t, "closed", put(func(w http.ResponseWriter, r *http.Request) {
			body := Receive(w, r)
			defer body.Close()
			_, err := remote.Put(r.Context(), session.Upload{Size: r.ContentLength}, body)
			assert.Equal(t, codes.FailedPrecondition, status.Code(err))
			_, _ = io.WriteString(w, status.Convert(err).Message())
		}, paced(t, 8<<10, time.Hour), 64<<10))
		assert.Less(t, time.Since(began), stallTimeout/2)
	})
}
