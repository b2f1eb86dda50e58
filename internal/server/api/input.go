package api

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/door"
)

const (
	// maxBody bounds every body but an upload's.
	maxBody  = 4 << 20
	pageSize = 100
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func (r request) body() (string, error) {
	if r.ContentLength != 0 { // the caller has a token, and a body may be large
		_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(time.Minute))
	}
	data, err := io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return "", status.Errorf(codes.OutOfRange, "the body is larger than %d MiB: send fewer blocks, and have data uploaded as a file", maxBody>>20)
	} else if err != nil {
		return "", invalid("the body broke off: %v", err)
	}
	text, err := code.Decode(data)
	if err != nil {
		return "", invalid("the body cannot be read: %v", err)
	}
	return text, nil
}

// decode reads a JSON body. An empty one leaves the value as it is.
func (r request) decode(into any) error {
	text, err := r.body()
	if err != nil || text == "" {
		return err
	} else if err := door.DecodeStrictly([]byte(text), into); err != nil {
		return invalid("the body is not valid (%.120s): see /v1/openapi.json", err)
	}
	return nil
}

// number reads a query parameter from least to most.
func (r request) number(name string, fallback, least, most float64) (float64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= least && n <= most) { //nolint:staticcheck // written so that NaN fails
		return 0, invalid("%s must be a number from %g to %g", name, least, most)
	}
	return n, nil
}

func (r request) page() (size int, token []byte, err error) {
	limit, err := r.number("limit", pageSize, 1, pageSize)
	if err != nil {
		return 0, nil, err
	}
	if token, err = base64.RawURLEncoding.DecodeString(r.URL.Query().Get("page")); err != nil {
		return 0, nil, invalid("page must be the next_page of an earlier answer")
	}
	return int(limit), token, nil
}

func nextPage(token []byte) string { return base64.RawURLEncoding.EncodeToString(token) }
