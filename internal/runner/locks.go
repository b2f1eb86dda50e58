package runner

import (
	"context"
	"sync"

	"github.com/countersign/countersign/internal/runner/ledger"
)

// locks is a set of named locks, each granted in the order asked for. The zero value holds none.
type locks struct {
	mu   sync.Mutex
	held map[string]*lock
}

type lock struct {
	slot  chan struct{}
	users int
}

func sessionKey(name string) string { return "session:" + name }

func lockKey(s ledger.Sandbox) string {
	if s.Session != "" {
		return sessionKey(s.Session)
	}
	return s.ID
}

// take waits for a lock. With a context that is done, it takes the lock only if that is free.
func (l *locks) take(ctx context.Context, key string) (unlock func(), err error) {
	l.mu.Lock()
	if l.held == nil {
		l.held = map[string]*lock{}
	}
	k := l.held[key]
	if k == nil {
		k = &lock{slot: make(chan struct{}, 1)}
		l.held[key] = k
	}
	k.users++
	l.mu.Unlock()

	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if k.users--; k.users == 0 {
			delete(l.held, key)
		}
	}
	select {
	case k.slot <- struct{}{}:
	default:
		select {
		case k.slot <- struct{}{}:
		case <-ctx.Done():
			leave()
			return nil, context.Cause(ctx)
		}
	}
	return sync.OnceFunc(func() { <-k.slot; leave() }), nil
}

// try takes a lock if it is free.
func (l *locks) try(key string) (unlock func(), ok bool) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	unlock, err := l.take(ctx, key)
	return unlock, err == nil
}

// broadcast wakes all who wait for a change. The zero value is ready.
type broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// wait returns a channel that the next notify closes.
func (b *broadcast) wait() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
