package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/runner/ledger"
)

// capacity bounds the sandboxes on a host. A slot belongs to a lock's key, so a
// session keeps its own through a restart, and is shared by all who hold it.
// Take the slot before the lock, so that waiting for a slot never holds up a close.
type capacity struct {
	limit int

	mu sync.Mutex
	// slots counts the holders of each slot.
	slots map[string]int
	// queue has the keys that wait for a slot, the earliest first.
	queue []*waiter
	// released is notified when any holder gives up a slot.
	released broadcast
}

// waiter is one key's place in the queue.
type waiter struct {
	key     string
	holders int
	granted chan struct{}
}

func newCapacity(limit int) *capacity { return &capacity{limit: limit, slots: map[string]int{}} }

// take waits for a key's slot.
func (c *capacity) take(ctx context.Context, key string) (leave func(), err error) {
	c.mu.Lock()
	if c.slots[key] > 0 || len(c.slots) < c.limit {
		defer c.mu.Unlock()
		return c.hold(key), nil
	}
	at := slices.IndexFunc(c.queue, func(t *waiter) bool { return t.key == key })
	if at < 0 {
		at, c.queue = len(c.queue), append(c.queue, &waiter{key: key, granted: make(chan struct{})})
	}
	t := c.queue[at]
	t.holders++
	c.mu.Unlock()

	select {
	case <-t.granted:
	case <-ctx.Done():
		if c.withdraw(t) {
			return nil, context.Cause(ctx)
		}
	}
	return c.releaseFunc(key), nil
}

// withdraw takes one holder off a waiter, and reports false if it was given its slot first.
func (c *capacity) withdraw(t *waiter) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.Index(c.queue, t)
	if at >= 0 {
		if t.holders--; t.holders == 0 {
			c.queue = slices.Delete(c.queue, at, at+1)
		}
	}
	return at >= 0
}

// force gives a slot to a sandbox that exists, even beyond the limit.
func (c *capacity) force(key string) (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hold(key)
}

func (c *capacity) hold(key string) (leave func()) {
	c.slots[key]++
	return c.releaseFunc(key)
}

func (c *capacity) releaseFunc(key string) func() {
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.slots[key]--; c.slots[key] == 0 {
			delete(c.slots, key)
		}
		c.released.notify()
		for len(c.queue) > 0 && len(c.slots) < c.limit {
			next := c.queue[0]
			c.queue = c.queue[1:]
			c.slots[next.key] += next.holders
			close(next.granted)
		}
	})
}

// state returns the keys that have a slot, and how many slots are free.
func (c *capacity) state() (held map[string]int, free int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.slots), c.limit - len(c.slots)
}

func (c *capacity) count() (used, waiting int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.slots), len(c.queue)
}

// turn waits for a slot and then for its lock, as whoever may make a sandbox must.
func (r *Runner) turn(ctx context.Context, key string) (done func(), err error) {
	leave, err := r.capacity.take(ctx, key)
	if err != nil {
		return nil, err
	}
	unlock, err := r.locks.take(ctx, key)
	if err != nil {
		leave()
		return nil, err
	}
	return func() { unlock(); leave() }, nil
}

// holdSlot holds a sandbox's slot until the sandbox is removed.
func (r *Runner) holdSlot(s ledger.Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.slotReleases[s.ID] == nil {
		r.slotReleases[s.ID] = r.capacity.force(lockKey(s))
	}
}

func (r *Runner) releaseSlot(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if leave := r.slotReleases[id]; leave != nil {
		delete(r.slotReleases, id)
		leave()
	}
}

// Load is how much a host holds.
type Load struct {
	Sandboxes int `json:"sandboxes"`
	// Waiting counts the sandboxes that wait for room.
	Waiting  int `json:"waiting"`
	Sessions int `json:"sessions"`
	// Idle counts the sandboxes that would be given up if their room were needed.
	Idle            int   `json:"idle,omitempty"`
	CheckpointBytes int64 `json:"checkpoint_bytes,omitempty"`
	CheckpointQuota int64 `json:"checkpoint_quota,omitempty"`
}

// Load returns the host's load now.
func (r *Runner) Load() (Load, error) {
	open, err := r.Ledger.CountOpenSessions()
	awake, awakeErr := r.Ledger.AwakeSessions()
	load := Load{Sessions: open, CheckpointBytes: r.Store.Used(), CheckpointQuota: r.Config.CheckpointQuota.Bytes}
	for _, s := range awake {
		if canSleep(s) && !r.isRunningIn(sessionKey(s.Name)) {
			load.Idle++
		}
	}
	load.Sandboxes, load.Waiting = r.capacity.count()
	load.Waiting += r.waitingForSlots()
	return load, cmp.Or(err, awakeErr)
}
