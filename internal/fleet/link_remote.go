package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// maxAnswer bounds any answer but a file.
const maxAnswer = 64 << 20

// RemoteLink is a host on another machine.
type RemoteLink struct {
	id, address string
	http        *http.Client
}

// DialLink returns the host with that ID, and connects when first used. Whatever is
// at the address gets nothing until it proves the key of which the ID is a hash.
func DialLink(id, address string, own tls.Certificate) *RemoteLink {
	return &RemoteLink{id, address, &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 5 * time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}}).DialContext,
			TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 16,
			ExpectContinueTimeout: math.MaxInt64, // an upload waits for its session's turn, however long
			TLSClientConfig: &tls.Config{
				Certificates: []tls.Certificate{own}, MinVersion: tls.VersionTLS13,
				InsecureSkipVerify: true, //nolint:gosec // the key is pinned below, so no authority is needed
				VerifyConnection: func(state tls.ConnectionState) error {
					if peerKey(&state) != id {
						return errors.New("something else answers there")
					}
					return nil
				},
			},
		},
	}}
}

func (r *RemoteLink) unreachable(err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	return status.Errorf(codes.Unavailable, "the host %s does not answer at %s (%v): check its worker, and its --advertise", r.id, r.address, err)
}

func (r *RemoteLink) do(ctx context.Context, method, path string, query url.Values, body io.Reader, size int64) (*http.Response, error) {
	target := url.URL{Scheme: "https", Host: r.address, Path: "/link/v1/" + path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, r.unreachable(err)
	}
	if size != 0 { // a negative one is not known
		request.Body, request.ContentLength = io.NopCloser(body), size
		request.Header.Set("Expect", "100-continue") // a refusal then comes before the upload
	}
	response, err := r.http.Do(request)
	if errors.Is(err, context.Canceled) {
		return nil, err
	} else if err != nil {
		return nil, r.unreachable(err)
	} else if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, status.Errorf(codes.Unimplemented, "the worker of the host %s is an older release, which cannot do this: upgrade it", r.id)
	}
	var f failure
	if json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&f) != nil || f.Code == codes.OK {
		return nil, r.unreachable(errors.New(response.Status))
	}
	return nil, status.Error(f.Code, f.Message)
}

// ask is do, for an answer in JSON.
func ask[T any](ctx context.Context, r *RemoteLink, method, path string, query url.Values, body io.Reader, size int64) (answer T, err error) {
	response, err := r.do(ctx, method, path, query, body, size)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err = cmp.Or(err, json.Unmarshal(data, &answer)); err != nil {
		return answer, r.unreachable(err)
	}
	return answer, nil
}

// Status implements Link.
func (r *RemoteLink) Status(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, http.MethodGet, "status", nil, nil, 0)
}

// Describe implements Link.
func (r *RemoteLink) Describe(ctx context.Context, profile string) (signals.Profile, error) {
	return ask[signals.Profile](ctx, r, http.MethodGet, "profile", url.Values{"name": {profile}}, nil, 0)
}

// IdleSessions implements Link.
func (r *RemoteLink) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	return ask[[]signals.IdleSession](ctx, r, http.MethodGet, "idle", url.Values{"for": {idle.String()}}, nil, 0)
}

// Files implements Link.
func (r *RemoteLink) Files(ctx context.Context, session string) ([]signals.File, error) {
	return ask[[]signals.File](ctx, r, http.MethodGet, "files", url.Values{"session": {session}}, nil, 0)
}

// Tail implements Link.
func (r *RemoteLink) Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	chunks, _ := ask[[]outcome.Chunk](ctx, r, http.MethodGet, "tail", url.Values{"block": {block}, "from": {fmt.Sprint(from[0], from[1])}}, nil, 0) // the result will hold the output regardless
	return chunks
}

// Recover implements Link.
func (r *RemoteLink) Recover(ctx context.Context, block, run string, submittedAt time.Time) (payload.Result, error) {
	query := url.Values{"block": {block}, "run": {run}, "submitted_at": {submittedAt.Format(time.RFC3339Nano)}}
	return ask[payload.Result](ctx, r, http.MethodPost, "recover", query, nil, 0)
}
