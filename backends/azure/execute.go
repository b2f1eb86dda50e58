package azure

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

const (
	// serviceLimit is the longest that the service lets an execution run.
	serviceLimit = 220 * time.Second
	// maxStream is the output asked for. The service may give less, and not say so.
	maxStream = 64 << 10
	pollPause = 100 * time.Millisecond
)

// errUnsent marks a failure before any of an execution's code left this process.
var errUnsent = errors.New("nothing was sent")

// execute runs code in a session's kernel, and returns its stdout. It calls
// sent, unless that is nil, when the transport has taken the whole request.
func (c *client) execute(ctx context.Context, session, code string, sent func()) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, serviceLimit+20*time.Second)
	defer cancel()
	data, _ := json.Marshal(map[string]any{
		"codeInputType": "Inline", "executionType": "Synchronous", "code": code,
		"timeoutInSeconds": int(serviceLimit.Seconds()), "outputStreamsMaxLength": maxStream,
	})
	var e struct {
		ID, Status string
		Result     struct{ Stdout, Stderr string }
	}
	body, operation := &sealable{data: bytes.NewReader(data), sent: sent}, uuid.NewString()
	err := c.exchange(ctx, request{
		method: http.MethodPost, path: "/executions", session: session, body: body, length: int64(len(data)),
		header: http.Header{"Content-Type": {"application/json"}, "Operation-Id": {operation}},
	}, &e)
	if err != nil && body.seal() {
		return "", fmt.Errorf("%w: %w", errUnsent, err)
	}
	// The address to poll is built here. One that the service offers is never used.
	for err == nil && (e.Status == "Running" || e.Status == "NotStarted") {
		time.Sleep(pollPause)
		err = c.call(ctx, http.MethodGet, "/executions/"+url.PathEscape(cmp.Or(e.ID, operation)), session, &e)
	}
	if err != nil {
		return "", err
	} else if e.Status != "Succeeded" {
		why := c.secrets.String(strings.TrimSpace(e.Result.Stderr))
		return "", fmt.Errorf("an execution in the session ended as %.40q: %q", c.secrets.String(e.Status), why[max(len(why)-300, 0):])
	}
	return e.Result.Stdout, nil
}

// sealable is a request body that can prove that it was not sent, whatever the transport.
type sealable struct {
	sent func()

	mu     sync.Mutex
	data   *bytes.Reader
	sealed bool
}

func (s *sealable) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed {
		return 0, io.ErrClosedPipe
	}
	n, err := s.data.Read(p)
	if n > 0 && s.data.Len() == 0 && s.sent != nil {
		s.sent()
	}
	return n, err
}

// seal ends all reading, and reports whether there has been none.
func (s *sealable) seal() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed = true
	return int64(s.data.Len()) == s.data.Size()
}
