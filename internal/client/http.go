package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/signals"
)

// Client talks to one server as one caller. It is safe for concurrent use.
type Client struct {
	server *Server
	http   *http.Client
	// name is the token's holder's, once that is known.
	name atomic.Pointer[string]
}

// Dial returns a client of the target. It connects when first used.
func Dial(t Target) (*Client, error) {
	server, err := Find(t)
	if err != nil {
		return nil, err
	}
	return New(server), nil
}

// New returns a client of a server.
func New(server *Server) *Client {
	return &Client{server: server, http: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:     func(ctx context.Context, _, hostPort string) (net.Conn, error) { return server.Connect(ctx, hostPort) },
			TLSClientConfig: server.TLS, ExpectContinueTimeout: time.Minute, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
		},
	}}
}

// Address is the server's URL.
func (c *Client) Address() string { return c.server.URL.String() }

// Close drops the client's connections.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	return nil
}

// request is one call of the API.
type request struct {
	// method is GET if it is empty.
	method, path string
	query        url.Values
	// json is sent as the body, unless it is nil. Otherwise size bytes of upload are, or all of it if that is negative.
	json   any
	upload io.Reader
	size   int64
	// refusal is set if a name in the path is not valid, and so could lead to another route. Such a request is not sent.
	refusal error
}

// ofBlock puts a request's path under that of a block.
func (r request) ofBlock(id string) request {
	r.path = "/v1/blocks/" + id + r.path
	if signals.CheckName("", id) != nil {
		r.refusal = apierror.NotFound("there is no block %.80q: see `countersign list`", id)
	}
	return r
}

// ofSession puts a request's path under that of a session.
func (r request) ofSession(name string) request {
	r.path = "/v1/sessions/" + name + r.path
	if err := signals.CheckName("session name", name); err != nil {
		r.refusal = apierror.Invalid("%v", err)
	}
	return r
}

// forFile ends a request's path with a file's name.
func (r request) forFile(name string) request {
	r.path += "/" + name
	if r.refusal == nil && (!fs.ValidPath(name) || name == ".") {
		r.refusal = apierror.Invalid("%.100q is not a name in the workspace: give a relative path, in UTF-8, without \"..\"", name)
	}
	return r
}

func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	if r.refusal != nil {
		return nil, r.refusal
	}
	target := *c.server.URL
	target.Path, target.RawQuery = r.path, r.query.Encode()
	var body bytes.Buffer
	if r.json != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false) // code has many such characters, and a body has a limit
		if err := encoder.Encode(r.json); err != nil {
			return nil, err
		}
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, target.String(), &body)
	if err != nil {
		return nil, err
	}
	sent.Header.Set("Authorization", "Bearer "+c.server.Token)
	sent.Header.Set(signals.ReleaseHeader, signals.Release)
	if r.size != 0 {
		sent.Body, sent.GetBody, sent.ContentLength = io.NopCloser(r.upload), nil, r.size
		sent.Header.Set("Expect", "100-continue") // a refusal then comes before the upload
	}
	response, err := c.http.Do(sent)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), noAnswer(err))
	} else if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	var problem struct{ Detail string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&problem)
	if problem.Detail == "" {
		problem.Detail = "the server answered " + response.Status + ": check that the address is Countersign's, and that it starts with https:// if the server has a certificate"
	} else if response.Header.Get(signals.ReleaseHeader) == "" {
		return nil, apierror.Conflict("the server is an earlier release than this command, and refused it (%s): upgrade the server, or use its own countersign", problem.Detail)
	}
	return nil, apierror.FromHTTP(response.StatusCode, problem.Detail)
}

// unanswered is the failure of a request that got no answer. If connected is set, the server may have got the request.
type unanswered struct {
	error
	connected bool
}

func (u unanswered) GRPCStatus() *status.Status { return status.Convert(u.error) }

// noAnswer words the failure of a request that got none.
func noAnswer(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	advice := "check that `countersign serve` is running"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted {
		advice = "name the certificate that vouches for it in COUNTERSIGN_CA"
	}
	failure, _ := errors.AsType[*net.OpError](err)
	neverSent := untrusted || errors.Is(err, ErrNoServer) || errors.Is(err, http.ErrSchemeMismatch) || failure != nil && failure.Op == "dial"
	return unanswered{apierror.New(codes.Unavailable, "the server does not answer (%v): %s", err, advice), !neverSent}
}

// isStall reports whether an error is a passing one from a server that was there to be connected to.
func isStall(err error) bool {
	failure, noAnswer := errors.AsType[unanswered](err)
	return apierror.IsTransient(err) && (!noAnswer || failure.connected)
}

// isCutOff reports whether a request may have reached the server, which then went away without an answer.
func isCutOff(err error) bool {
	failure, _ := errors.AsType[unanswered](err)
	return failure.connected
}

// ask is do, for an answer in JSON.
func ask[T any](ctx context.Context, c *Client, r request) (answer T, err error) {
	response, err := c.do(ctx, r)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return answer, cmp.Or(context.Cause(ctx), noAnswer(err))
	}
	err = json.Unmarshal(data, &answer)
	return answer, err
}

// Fetch calls a route that takes no body, and decodes its answer.
func Fetch[T any](ctx context.Context, c *Client, method, path string, query url.Values) (T, error) {
	return ask[T](ctx, c, request{method: method, path: path, query: query})
}

// list reads a route's pages until it has limit rows, or there are no more. field is the one in which each answer has them.
func list[T any](ctx context.Context, c *Client, path, field string, query url.Values, limit int) ([]T, error) {
	const mostInPage = 500
	all := []T{}
	for next := ""; ; query.Set("page", next) {
		query.Set("limit", strconv.Itoa(min(limit-len(all), mostInPage)))
		page, err := Fetch[map[string]json.RawMessage](ctx, c, http.MethodGet, path, query)
		if err != nil {
			return all, err
		}
		var rows []T
		err = cmp.Or(json.Unmarshal(page[field], &rows), json.Unmarshal(page["next_page"], &next))
		if all = append(all, rows...); err != nil || next == "" || len(all) >= limit {
			return all, err
		}
	}
}
