package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/server/door"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

const (
	// maxBody bounds every body but an upload's.
	maxBody  = 4 << 20
	pageSize = 100
)

func (r request) body() (string, error) {
	if r.ContentLength != 0 { // the caller has a token, and a body may be large
		_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(time.Minute))
	}
	data, err := io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return "", apierror.New(codes.OutOfRange, "the body is larger than %d MiB: send fewer blocks, and have data uploaded as a file", maxBody>>20)
	} else if err != nil {
		return "", apierror.Invalid("the body broke off: %v", err)
	}
	text, err := code.Decode(data)
	if err != nil {
		return "", apierror.Invalid("the body cannot be read: %v", err)
	}
	return text, nil
}

// decode reads a JSON body. An empty one leaves the value as it is.
func (r request) decode(into any) error {
	text, err := r.body()
	if err != nil || text == "" {
		return err
	} else if err := door.DecodeStrictly([]byte(text), into); err != nil {
		return apierror.Invalid("the body is not valid (%.120s): see /v1/openapi.json", err)
	}
	return nil
}

// withBody gives a handler its request's JSON body.
func withBody[T any](serve func(context.Context, request, T) (any, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		var body T
		if err := r.decode(&body); err != nil {
			return nil, err
		}
		return serve(ctx, r, body)
	}
}

// withBlock gives a handler the block that its request's path names.
func (a *API) withBlock(serve func(context.Context, request, signals.Block) (any, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		b, err := a.Service.Block(ctx, r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return serve(ctx, r, b)
	}
}

func (r request) query(name string) string { return r.URL.Query().Get(name) }

// number reads a query parameter from least to most.
func (r request) number(name string, fallback, least, most float64) (float64, error) {
	text := r.query(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= least && n <= most) { //nolint:staticcheck // written so that NaN fails
		return 0, apierror.Invalid("%s must be a number from %g to %g", name, least, most)
	}
	return n, nil
}

// page reads which page of a list is wanted, of at most so many rows.
func (r request) page(most int) (service.Page, error) {
	limit, err := r.number("limit", pageSize, 1, float64(most))
	return service.Page{Size: int(limit), Token: r.query("page")}, err
}
