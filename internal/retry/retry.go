// Package retry is the three ways in which Countersign repeats a call.
package retry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/countersign/countersign/internal/apierror"
)

// Pauses are waits that grow from first to longest.
func Pauses(first, longest time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 1.5}
}

var errNotDone = errors.New("not done yet")

// Poll calls check, with growing pauses, until it is done. It keeps going through transient errors.
func Poll(ctx context.Context, check func() (done bool, err error)) error {
	_, err := backoff.Retry(ctx, func() (any, error) {
		done, err := check()
		if err != nil && !apierror.IsTransient(err) {
			return nil, backoff.Permanent(err)
		} else if err == nil && !done {
			return nil, errNotDone
		}
		return nil, err
	}, backoff.WithBackOff(Pauses(4*time.Millisecond, 500*time.Millisecond)), backoff.WithMaxElapsedTime(0))
	return err
}

// For repeats a call while it fails with a transient error, for at most so long.
func For(ctx context.Context, limit time.Duration, call func() error) (err error) {
	deadline := time.Now().Add(limit)
	interrupted := Poll(ctx, func() (bool, error) {
		err = call()
		return !apierror.IsTransient(err) || time.Now().After(deadline), nil
	})
	return cmp.Or(interrupted, err)
}

// Forever repeats a step until it succeeds or ctx ends. failed hears of each failure before the pause.
func Forever(ctx context.Context, pause time.Duration, step func() error, failed func(error)) error {
	_, err := backoff.Retry(ctx, func() (any, error) { return nil, step() }, backoff.WithBackOff(backoff.NewConstantBackOff(pause)),
		backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) { failed(err) }))
	return err
}
