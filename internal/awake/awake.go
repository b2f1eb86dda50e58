// Package awake has timeouts that count only the time for which the process was running.
// Time that passed while it was stopped or the machine slept says nothing about the other side.
package awake

import (
	"context"
	"time"
)

const (
	// tick is the most that one suspension, however long, takes off a timeout.
	tick = time.Second
	// afterWaking is the least that is left of a timeout after a suspension, so that the other side is asked once more.
	afterWaking = 10 * time.Second
)

// WithTimeout is context.WithTimeout without the time spent suspended. The context's cause is then context.DeadlineExceeded.
func WithTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(parent, timeout, context.DeadlineExceeded)
}

// WithTimeoutCause is WithTimeout with another cause.
func WithTimeoutCause(parent context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for left := timeout; left > 0; {
			step, began := min(left, tick), time.Now()
			select {
			case <-time.After(step):
			case <-ctx.Done():
				return
			}
			left -= step
			if time.Now().Round(0).Sub(began.Round(0)) > step+2*tick { // by the wall clock, which goes on during sleep
				left = max(left, min(timeout, afterWaking))
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
