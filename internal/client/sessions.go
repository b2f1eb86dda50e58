package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/countersign/countersign/signals"
)

// OpenSession opens a session, or returns the caller's open one of that name.
func (c *Client) OpenSession(ctx context.Context, name, profile string) (signals.Session, error) {
	return c.Open(ctx, name, signals.SessionRequest{Profile: profile})
}

// Open is OpenSession with all that a request can say.
func (c *Client) Open(ctx context.Context, name string, r signals.SessionRequest) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodPut, json: r}.ofSession(name))
}

// Session returns a session as it stands.
func (c *Client) Session(ctx context.Context, name string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{}.ofSession(name))
}

// RestartSession clears a session, once any running block has ended. Its waiting blocks are skipped.
func (c *Client) RestartSession(ctx context.Context, name string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodPost, path: "/restart"}.ofSession(name))
}

// CloseSession closes a session, and returns once any running block has ended and the sandbox is gone.
func (c *Client) CloseSession(ctx context.Context, name string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodDelete}.ofSession(name))
}

// Sessions lists up to limit sessions: those not closed or, with all, closed ones after them.
func (c *Client) Sessions(ctx context.Context, all bool, limit int) ([]signals.Session, error) {
	return list[signals.Session](ctx, c, "/v1/sessions", "sessions", url.Values{"all": {strconv.FormatBool(all)}}, limit)
}

// IdleSessions lists the sessions that have been unused for that long, and have no unfinished block.
func (c *Client) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	list, err := Fetch[struct{ Sessions []signals.IdleSession }](ctx, c, http.MethodGet, "/v1/idle-sessions", url.Values{"for": {idle.String()}})
	return list.Sessions, err
}
