package link

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// maxAnswer bounds any answer but a file.
const maxAnswer = 64 << 20

// Remote is a host on another machine.
type Remote struct {
	id, address string
	http        *http.Client
}

// Dial returns the host with that ID, and connects when first used. Whatever is
// at the address gets nothing until it proves the key of which the ID is a hash.
func Dial(id, address string, own tls.Certificate) *Remote {
	return &Remote{id, address, &http.Client{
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

func (r *Remote) unreachable(err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	return status.Errorf(codes.Unavailable, "the host %s does not answer at %s (%v): check its worker, and its --advertise", r.id, r.address, err)
}

// call calls a method on the host. A body must have exactly size bytes, unless that is negative.
func (r *Remote) call(ctx context.Context, method string, in arguments, body io.Reader, size int64) (*http.Response, error) {
	var encoded bytes.Buffer
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+r.address+pathPrefix+method, nil)
	if err := cmp.Or(err, gob.NewEncoder(&encoded).Encode(in)); err != nil {
		return nil, r.unreachable(err)
	}
	request.Header.Set(argumentsHeader, base64.StdEncoding.EncodeToString(encoded.Bytes()))
	if size == 0 {
		request.Header["Idempotency-Key"] = nil // so that the transport tries again if an idle connection turns out to be closed
	} else {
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
		return nil, errOtherRelease
	}
	var f failure
	if json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&f) != nil || f.Code == codes.OK {
		return nil, r.unreachable(errors.New(response.Status))
	}
	return nil, status.Error(f.Code, f.Message)
}

// ask is call, for an answer in JSON.
func ask[T any](ctx context.Context, r *Remote, method string, in arguments, body io.Reader, size int64) (answer T, err error) {
	response, err := r.call(ctx, method, in, body, size)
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

// Status implements Host.
func (r *Remote) Status(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, "status", arguments{}, nil, 0)
}

// Describe implements Host.
func (r *Remote) Describe(ctx context.Context, profile string) (signals.Profile, error) {
	return ask[signals.Profile](ctx, r, "describe", arguments{Name: profile}, nil, 0)
}

// IdleSessions implements Host.
func (r *Remote) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	return ask[[]signals.IdleSession](ctx, r, "idle", arguments{Idle: idle}, nil, 0)
}

// Files implements Host.
func (r *Remote) Files(ctx context.Context, from session.Selection) ([]signals.File, error) {
	return ask[[]signals.File](ctx, r, "files", arguments{Selection: from}, nil, 0)
}

// Steps implements Host.
func (r *Remote) Steps(ctx context.Context, from session.Selection) ([]signals.Step, error) {
	return ask[[]signals.Step](ctx, r, "log", arguments{Selection: from}, nil, 0)
}

// Edit implements Host.
func (r *Remote) Edit(ctx context.Context, e session.Edit) (signals.Edit, error) {
	return ask[signals.Edit](ctx, r, "edit", arguments{Edit: e}, nil, 0)
}

// Move implements Host.
func (r *Remote) Move(ctx context.Context, session, profile string) error {
	_, err := ask[struct{}](ctx, r, "move", arguments{Session: session, Name: profile}, nil, 0)
	return err
}

// Purge implements Host.
func (r *Remote) Purge(ctx context.Context, session string) error {
	_, err := ask[struct{}](ctx, r, "purge", arguments{Session: session}, nil, 0)
	return err
}

// Tail implements Host.
func (r *Remote) Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	chunks, _ := ask[[]outcome.Chunk](ctx, r, "tail", arguments{Block: block, From: from}, nil, 0) // the result will hold the output regardless
	return chunks
}

// Recover implements Host.
func (r *Remote) Recover(ctx context.Context, block, run string, submittedAt time.Time) (payload.Result, error) {
	return ask[payload.Result](ctx, r, "recover", arguments{Block: block, Run: run, SubmittedAt: submittedAt}, nil, 0)
}
