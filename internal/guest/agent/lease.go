//go:build linux

package agent

import (
	"sync"
	"time"
)

// lease ends the guest, and so its sandbox, when no worker has renewed it in time.
type lease struct {
	length time.Duration

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

func newLease(length time.Duration, expire func()) *lease {
	return &lease{length: length, until: time.Now().Add(length), timer: time.AfterFunc(length, expire)}
}

// renew extends the lease to at least busy plus its length from now. busy is how long the current run may take.
func (l *lease) renew(busy time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(busy + l.length); until.After(l.until) {
		l.until = until
		l.timer.Reset(busy + l.length)
	}
}

// idle shortens the lease to its normal length after a run, dropping the part of the time limit that was not used.
func (l *lease) idle() {
	l.mu.Lock()
	l.until = time.Time{}
	l.mu.Unlock()
	l.renew(0)
}
