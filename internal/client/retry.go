package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/temporal"
)

// IsTransient reports whether an error is of the kind that a restart or a busy moment causes.
func IsTransient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted, codes.Internal:
		return true
	default:
		return false
	}
}

// poll calls check, with growing pauses, until it is done. It keeps going through transient errors.
func poll(ctx context.Context, check func() (done bool, err error)) error {
	_, err := backoff.Retry(ctx, func() (any, error) {
		done, err := check()
		if err != nil && !IsTransient(err) {
			return nil, backoff.Permanent(err)
		} else if err == nil && !done {
			return nil, errNotDone
		}
		return nil, err
	}, backoff.WithBackOff(temporal.Pauses(4*time.Millisecond, 500*time.Millisecond)), backoff.WithMaxElapsedTime(0))
	return err
}

var errNotDone = errors.New("not done yet")

// Retry repeats a call for a short while if the server is away, as it is when one temporary server hands over to another.
func Retry(ctx context.Context, call func() error) (err error) {
	deadline := time.Now().Add(20 * time.Second)
	interrupted := poll(ctx, func() (bool, error) {
		err = call()
		return !IsTransient(err) || time.Now().After(deadline), nil
	})
	return cmp.Or(interrupted, err)
}
