//go:build linux

package agent

import (
	"sync"
	"time"
)

// lease ends the guest, and so its sandbox, when no worker vouches for it any more.
type lease struct {
	length time.Duration

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

func newLease(length time.Duration, expire func()) *lease {
	return &lease{length: length, until: time.Now().Add(length), timer: time.AfterFunc(length, expire)}
}

// renew makes the lease last at least its length beyond busy from now.
func (l *lease) renew(busy time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(busy + l.length); until.After(l.until) {
		l.until = until
		l.timer.Reset(busy + l.length)
	}
}

// idle takes back the time that a run was given and did not use.
func (l *lease) idle() {
	l.mu.Lock()
	l.until = time.Time{}
	l.mu.Unlock()
	l.renew(0)
}
