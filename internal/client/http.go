package client

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/signals"
)

// HTTPStatus maps the errors of the door to those of the HTTP API, and back.
var HTTPStatus = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.Unimplemented:      http.StatusMethodNotAllowed,
	codes.FailedPrecondition: http.StatusConflict,
	codes.OutOfRange:         http.StatusRequestEntityTooLarge,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unavailable:        http.StatusServiceUnavailable,
}

// do sends a request to the HTTP API. A body must have exactly size bytes, unless that is negative.
func (c *Client) do(ctx context.Context, method, path, query string, body io.Reader, size int64) (*http.Response, error) {
	target := *c.base
	target.Path, target.RawQuery = path, query
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	if size != 0 {
		request.Body, request.ContentLength = io.NopCloser(body), size
		request.Header.Set("Expect", "100-continue") // a refusal then comes before the upload
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), unreachable(err))
	} else if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	var problem struct{ Detail string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&problem)
	failure := &Error{Code: codes.Unknown, Message: cmp.Or(problem.Detail, "the server answered "+response.Status+": check that the address is Countersign's")}
	for code, status := range HTTPStatus {
		if status == response.StatusCode {
			failure.Code = code
		}
	}
	return nil, failure
}

func decoded[T any](response *http.Response, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&value)
	return value, err
}

// Fetch calls a route of the HTTP API that takes no body, and decodes its answer.
func Fetch[T any](ctx context.Context, c *Client, method, path string, query url.Values) (T, error) {
	return decoded[T](c.do(ctx, method, path, query.Encode(), nil, 0)) //nolint:bodyclose // decoded closes it
}

// Me returns the token's name and roles.
func (c *Client) Me(ctx context.Context) (auth.Caller, error) {
	return Fetch[auth.Caller](ctx, c, http.MethodGet, "/v1/me", nil)
}

// Profiles describes every profile.
func (c *Client) Profiles(ctx context.Context) ([]signals.Profile, error) {
	list, err := Fetch[struct{ Profiles []signals.Profile }](ctx, c, http.MethodGet, "/v1/profiles", nil)
	return list.Profiles, err
}

// Profile describes one profile.
func (c *Client) Profile(ctx context.Context, name string) (signals.Profile, error) {
	list, err := Fetch[struct{ Profiles []signals.Profile }](ctx, c, http.MethodGet, "/v1/profiles", url.Values{"name": {name}})
	for _, p := range list.Profiles { // the first release sends them all
		if p.Name == name {
			return p, nil
		}
	}
	return signals.Profile{}, cmp.Or(err, errorf(codes.NotFound, "there is no profile called %.80q: see `countersign profiles`", name))
}

// Hosts lists the worker hosts.
func (c *Client) Hosts(ctx context.Context) ([]signals.Host, error) {
	list, err := Fetch[struct{ Hosts []signals.Host }](ctx, c, http.MethodGet, "/v1/hosts", nil)
	return list.Hosts, err
}

// Tags returns the language tags that mark a fence as meant to run in a session or, if that is not open, a profile.
func (c *Client) Tags(ctx context.Context, session, profile string) ([]string, error) {
	list, err := Fetch[struct{ Tags []string }](ctx, c, http.MethodGet, "/v1/tags", url.Values{"session": {session}, "profile": {profile}})
	return list.Tags, err
}
