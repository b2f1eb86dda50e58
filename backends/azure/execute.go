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
	// maxStream is how many bytes of each output stream are requested. The service may return fewer without saying so.
	maxStream    = 64 << 10
	pollInterval = 100 * time.Millisecond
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
		Error      json.RawMessage
	}
	body := &trackedBody{data: bytes.NewReader(data), sent: sent}
	operation := uuid.NewString()
	err := c.sendAndDecode(ctx, request{
		method: http.MethodPost, path: "/executions", session: session, body: body, length: int64(len(data)),
		header: http.Header{"Content-Type": {"application/json"}, "Operation-Id": {operation}},
	}, &e)
	if err != nil && body.closeUnread() {
		return "", fmt.Errorf("%w: %w", errUnsent, err)
	}
	// The address to poll is built here. One that the service offers is never used.
	for err == nil && (e.Status == "Running" || e.Status == "NotStarted") {
		time.Sleep(pollInterval)
		err = c.call(ctx, http.MethodGet, "/executions/"+url.PathEscape(cmp.Or(e.ID, operation)), session, &e)
	}
	if err != nil {
		return "", err
	}
	if e.Status != "Succeeded" {
		stderr := c.secrets.String(strings.TrimSpace(e.Result.Stderr))
		code, message := readError(e.Error)
		reason := fmt.Sprintf("%.80s %.300s %s", c.secrets.String(code), c.secrets.String(message), stderr[max(len(stderr)-300, 0):])
		return "", fmt.Errorf("an execution in the session ended as %.40q: %q", c.secrets.String(e.Status), strings.TrimSpace(reason))
	}
	return e.Result.Stdout, nil
}

// trackedBody is a request body that can prove that it was not sent, whatever the transport.
type trackedBody struct {
	sent func()

	mu     sync.Mutex
	data   *bytes.Reader
	closed bool
}

func (s *trackedBody) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, io.ErrClosedPipe
	}
	n, err := s.data.Read(p)
	if n > 0 && s.data.Len() == 0 && s.sent != nil {
		s.sent()
	}
	return n, err
}

// closeUnread makes every later Read fail, and reports whether nothing had been read.
func (s *trackedBody) closeUnread() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return int64(s.data.Len()) == s.data.Size()
}
