package host

import (
	"context"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/ledger"
)

// room bounds the sandboxes on a host. A seat belongs to a lock's key, so a
// session keeps its own through a restart, and is shared by all who hold it.
// Take the seat before the lock, so that waiting for room never holds up a close.
type room struct {
	capacity int

	mu sync.Mutex
	// seats counts the holders of each seat.
	seats map[string]int
	// queue has the keys that wait for a seat, the earliest first.
	queue []*ticket
}

// ticket is one key's place in the queue.
type ticket struct {
	key     string
	holders int
	seated  chan struct{}
}

func newRoom(capacity int) *room { return &room{capacity: capacity, seats: map[string]int{}} }

// take waits for a key's seat.
func (r *room) take(ctx context.Context, key string) (leave func(), err error) {
	r.mu.Lock()
	if r.seats[key] > 0 || len(r.seats) < r.capacity {
		defer r.mu.Unlock()
		return r.hold(key), nil
	}
	at := slices.IndexFunc(r.queue, func(t *ticket) bool { return t.key == key })
	if at < 0 {
		at, r.queue = len(r.queue), append(r.queue, &ticket{key: key, seated: make(chan struct{})})
	}
	t := r.queue[at]
	t.holders++
	r.mu.Unlock()

	select {
	case <-t.seated:
	case <-ctx.Done():
		if r.withdraw(t) {
			return nil, context.Cause(ctx)
		}
	}
	return r.leaver(key), nil
}

// withdraw takes one holder off a ticket, and reports false if it was seated first.
func (r *room) withdraw(t *ticket) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := slices.Index(r.queue, t)
	if at >= 0 {
		if t.holders--; t.holders == 0 {
			r.queue = slices.Delete(r.queue, at, at+1)
		}
	}
	return at >= 0
}

// force seats a sandbox that exists, whether or not there is room.
func (r *room) force(key string) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hold(key)
}

func (r *room) hold(key string) (leave func()) {
	r.seats[key]++
	return r.leaver(key)
}

func (r *room) leaver(key string) func() {
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.seats[key]--; r.seats[key] == 0 {
			delete(r.seats, key)
		}
		for len(r.queue) > 0 && len(r.seats) < r.capacity {
			next := r.queue[0]
			r.queue = r.queue[1:]
			r.seats[next.key] += next.holders
			close(next.seated)
		}
	})
}

func (r *room) count() (seated, waiting int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.seats), len(r.queue)
}

// turn waits for a seat and then for its lock, as whoever may make a sandbox must.
func (h *Host) turn(ctx context.Context, key string) (done func(), err error) {
	leave, err := h.room.take(ctx, key)
	if err != nil {
		return nil, err
	}
	unlock, err := h.locks.take(ctx, key)
	if err != nil {
		leave()
		return nil, err
	}
	return func() { unlock(); leave() }, nil
}

// seat holds a sandbox's seat until the sandbox is removed.
func (h *Host) seat(s ledger.Sandbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.seated[s.ID] == nil {
		h.seated[s.ID] = h.room.force(lockKey(s))
	}
}

func (h *Host) unseat(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if leave := h.seated[id]; leave != nil {
		delete(h.seated, id)
		leave()
	}
}

// Load is how much a host holds.
type Load struct {
	Sandboxes int `json:"sandboxes"`
	// Waiting counts the sandboxes that wait for room.
	Waiting  int `json:"waiting"`
	Sessions int `json:"sessions"`
}

// Load returns the host's load now.
func (h *Host) Load() (Load, error) {
	sessions, err := h.Ledger.OpenSessions()
	load := Load{Sessions: len(sessions)}
	load.Sandboxes, load.Waiting = h.room.count()
	return load, err
}
