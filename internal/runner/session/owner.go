package session

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// owner is what the host holds in memory for one session, or for one block that has none. The rest is in the ledger.
type owner struct {
	// connecting is held while a connection is made or tried, since a new one ends the transfers of the last.
	connecting chan struct{}

	viewMu sync.Mutex
	// views has what each waiting block was last told of the session's files.
	views map[string]view
	// uploads is the list in the latest of those.
	uploads []signals.File

	// The host's mutex guards the rest. The first request is being served.
	requests []*request
	lookedUp time.Time
	// connections are by the sandbox's ID. There is more than one only while an earlier opening's is being removed.
	connections map[string]backends.Sandbox
	warm        *warm
	expected    expectation
	// used is when the session was last used, if that is not in the ledger yet.
	used time.Time
	// restarts counts those that have been asked for and have not ended.
	restarts int
	// endUpload ends the upload that is being served, if one is.
	endUpload context.CancelCauseFunc
	// running is the block that is being served, if one is. saved is nil until its result is out, and closed once its files are stored.
	running string
	saved   chan struct{}
}

type request struct{ serve func() }

func sessionKey(name string) string { return "session:" + name }

// OwnerOf names the owner of a sandbox.
func OwnerOf(s ledger.Sandbox) string { return OwnerFor(s.Block, s.Session) }

// OwnerFor names the owner that runs a block. The session may be empty.
func OwnerFor(block, session string) string {
	if session != "" {
		return sessionKey(session)
	}
	return blockSandbox(block, "").ID
}

func (h *Host) owner(key string) *owner {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ownerLocked(key)
}

func (h *Host) ownerLocked(key string) *owner {
	o := h.owners[key]
	if o == nil {
		o = &owner{connecting: make(chan struct{}, 1), views: map[string]view{}, connections: map[string]backends.Sandbox{}}
		h.owners[key] = o
	}
	o.lookedUp = time.Now()
	return o
}

// with reads or changes an owner's state, under the host's mutex.
func (h *Host) with(key string, use func(*owner)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	use(h.ownerLocked(key))
}

// withEach is with for every owner.
func (h *Host) withEach(use func(key string, o *owner)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, o := range h.owners {
		use(key, o)
	}
}

// forgetOwners drops those that hold nothing, and that nobody can still have in hand.
func (h *Host) forgetOwners() {
	const longestUse = 5 * time.Minute
	h.withEach(func(key string, o *owner) {
		if len(o.requests)+len(o.connections)+o.restarts == 0 && o.used.IsZero() && time.Since(o.lookedUp) > longestUse {
			delete(h.owners, key)
		}
	})
}

// Turn is an operation that its owner is serving. Nothing else changes that owner's sandbox until it returns.
type Turn struct {
	Op
	key string
}

// submit queues a request, unless onlyIfIdle is set and the owner has one. withdraw reports false if serving has begun.
func (op Op) submit(key string, onlyIfIdle bool, serve func(Turn)) (withdraw func() bool, queued bool) {
	op.mu.Lock()
	defer op.mu.Unlock()
	o, r := op.ownerLocked(key), &request{func() { serve(Turn{op, key}) }}
	if onlyIfIdle && len(o.requests) > 0 {
		return nil, false
	}
	if o.requests = append(o.requests, r); len(o.requests) == 1 && op.Life.Err() == nil {
		op.working.Go(func() { op.serve(o) })
	} else if len(o.requests) == 1 {
		go op.serve(o) // the host is closing, and waits for nothing more
	}
	return func() bool {
		op.mu.Lock()
		defer op.mu.Unlock()
		at := slices.Index(o.requests, r)
		if at > 0 {
			o.requests = slices.Delete(o.requests, at, at+1)
		}
		return at > 0
	}, true
}

// serve is an owner's goroutine. It ends when there is nothing to do, so an idle session costs none.
func (h *Host) serve(o *owner) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for ; len(o.requests) > 0; o.requests = o.requests[1:] {
		next := o.requests[0]
		h.mu.Unlock()
		next.serve()
		h.mu.Lock()
	}
}

// Go has an owner serve a request after those that it has.
func (op Op) Go(key string, serve func(Turn)) { op.submit(key, false, serve) }

// do is Go, and waits for the answer. If ctx ends before the request's turn, it is withdrawn.
func (op Op) do(ctx context.Context, key string, serve func(Turn) error) error {
	answer := make(chan error, 1)
	withdraw, _ := op.submit(key, false, func(t Turn) { answer <- serve(t) })
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		if withdraw() {
			return context.Cause(ctx)
		}
		return <-answer
	}
}

// doIfIdle is do for a request that is not worth waiting for. If the owner is busy, it does nothing.
func (op Op) doIfIdle(key string, serve func(Turn) error) error {
	answer := make(chan error, 1)
	if _, queued := op.submit(key, true, func(t Turn) { answer <- serve(t) }); !queued {
		return nil
	}
	return <-answer
}

// Serving notes that the turn belongs to a block. Call published just before its result goes out, and saved once its files are stored.
func (t Turn) Serving(block string) (published, saved func()) {
	t.with(t.key, func(o *owner) { o.running = block })
	done := make(chan struct{})
	return func() { t.with(t.key, func(o *owner) { o.saved = done }) },
		sync.OnceFunc(func() {
			t.with(t.key, func(o *owner) { o.running, o.saved = "", nil })
			close(done)
		})
}

// runningIn returns the block that runs in a session and has no result yet, or "".
func (h *Host) runningIn(session string) (block string) {
	h.with(sessionKey(session), func(o *owner) {
		if o.saved == nil {
			block = o.running
		}
	})
	return block
}

// AwaitSaved waits for the files of an owner's block to be stored, if its result is out.
func (h *Host) AwaitSaved(ctx context.Context, key string) error {
	var saved chan struct{}
	if h.with(key, func(o *owner) { saved = o.saved }); saved == nil {
		return nil
	}
	select {
	case <-saved:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
