package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/secret"
)

const (
	callTimeout = time.Minute
	maxResponse = 8 << 20
)

// client calls one endpoint. It is plain net/http rather than an azcore
// pipeline, which would send a request again after a fault or a challenge.
type client struct {
	endpoint   string
	version    string
	httpClient *http.Client
	tokens     *tokens
	secrets    *secret.Set
}

type request struct {
	method, path string
	// session is the identifier. Empty addresses the pool.
	session string
	header  http.Header
	body    io.Reader
	length  int64
}

// statusError is an HTTP response with a status other than 2xx.
type statusError struct {
	status        int
	code, message string
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("Azure answered %d %s %.300s", e.status, cmp.Or(e.code, http.StatusText(e.status)), e.message))
	switch {
	case e.status == http.StatusUnauthorized || e.status == http.StatusForbidden:
		return text + " (check the credential, and its role on the pool)"
	case e.status/100 == 3:
		return text + " (redirects are not followed)"
	}
	return text
}

// isNoSession checks the error code and not the status, since a full pool is also reported as 404.
func isNoSession(err error) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && (e.code == "SessionWithIdentifierNotFound" || e.code == "NoSessionFoundError")
}

// send makes a request once, and returns a successful response for the caller to close.
func (c *client) send(ctx context.Context, r request) (*http.Response, error) {
	token, err := c.tokens.get(ctx)
	if err != nil {
		return nil, err
	}
	query := url.Values{"api-version": {c.version}}
	if r.session != "" {
		query.Set("identifier", r.session)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, c.endpoint+r.path+"?"+query.Encode(), r.body)
	if err != nil {
		return nil, c.redactError(ctx, err)
	}
	if r.header != nil {
		req.Header = r.header
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.ContentLength = r.length
	// Without GetBody, net/http cannot replay the request either.
	req.GetBody = nil
	resp, err := c.httpClient.Do(req)
	if err != nil {
		return nil, c.redactError(ctx, err)
	}
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized {
		c.tokens.forget(token)
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status says enough if this breaks off
	code, message := readError(body)
	return nil, &statusError{
		status:  resp.StatusCode,
		code:    c.secrets.String(cmp.Or(resp.Header.Get("x-ms-error-code"), code)),
		message: c.secrets.String(message),
	}
}

// redactError drops the URL, which holds the session's identifier, from a transport's error.
func (c *client) redactError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("reach Azure: %w", ctx.Err())
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return fmt.Errorf("reach Azure: %s", c.secrets.String(err.Error()))
}

// sendAndDecode sends a request and decodes the response into result, unless that is nil.
func (c *client) sendAndDecode(ctx context.Context, r request, result any) error {
	resp, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxResponse))
	if err != nil {
		return c.redactError(ctx, err)
	}
	if result == nil {
		return nil
	}
	if err := json.Unmarshal(data, result); err != nil {
		return fmt.Errorf("read Azure's answer: %w", err)
	}
	return nil
}

// call makes a request that has no body.
func (c *client) call(ctx context.Context, method, path, session string, result any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.sendAndDecode(ctx, request{method: method, path: path, session: session}, result)
}
