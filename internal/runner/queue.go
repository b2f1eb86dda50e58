package runner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// What an approved block can wait for.
const (
	waitsForBlock   = "it waits for an earlier block in its session"
	waitsForSlot    = "it waits for a free sandbox, since its host is at max_sandboxes"
	waitsForSandbox = "it waits for its sandbox, which is being made, saved, restarted or given an upload"
	waitsForHost    = "it waits for its host, which was interrupted before it started the block"
)

// queue has the approved blocks that have not started. They start in the order of their approvals.
// Those that have had to wait are in the ledger too, so the order outlasts a restart.
type queue struct {
	mu     sync.Mutex
	blocks map[string]*queued
	// halted has the profiles whose blocks are held. Each was found to be halted when one of its blocks was to start.
	halted map[string]bool
}

type queued struct {
	// key names the lock and the slot that the block needs.
	key        string
	approvedAt time.Time
	// profile is empty until an activity has asked on the block's behalf.
	profile string
	// callers counts the activities that are asking on the block's behalf. lastAsked is when one last was.
	callers   int
	lastAsked time.Time
	// knowsOthers is set once the other approved blocks of its session have been looked for.
	knowsOthers atomic.Bool
}

func (r *Runner) loadQueue() error {
	blocks, err := r.Ledger.QueuedBlocks()
	r.queue.blocks, r.queue.halted = map[string]*queued{}, map[string]bool{}
	for _, b := range blocks {
		r.enqueue(b.ID, b.Session, time.Unix(0, b.Approved))
	}
	return err
}

// enqueue gives a block its place, unless it has one.
func (r *Runner) enqueue(block, session string, approvedAt time.Time) *queued {
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	place, known := r.queue.blocks[block]
	if !known {
		place = &queued{key: lockKey(ledger.Sandbox{ID: blockSandbox(block, "").ID, Session: session})}
		r.queue.blocks[block] = place
	}
	place.approvedAt, place.lastAsked = approvedAt, time.Now()
	return place
}

func (r *Runner) dequeue(block string) {
	r.queue.mu.Lock()
	delete(r.queue.blocks, block)
	r.queue.mu.Unlock()
	r.capacity.released.notify()
}

// attend keeps a block in the queue until leave is called. After that, watchQueue decides whether it stays.
func (r *Runner) attend(ctx context.Context, block, session, profile string, approvedAt time.Time) (place *queued, leave func(), err error) {
	place = r.enqueue(block, session, approvedAt)
	if session != "" && !place.knowsOthers.Load() {
		// If this fails the block still keeps its place, since later ones may have seen it there and not looked again.
		if err := r.enqueueOthers(ctx, session); err != nil {
			return nil, nil, err
		}
		place.knowsOthers.Store(true)
	}
	count := func(change int) {
		r.queue.mu.Lock()
		defer r.queue.mu.Unlock()
		place.callers, place.lastAsked, place.profile = place.callers+change, time.Now(), cmp.Or(profile, place.profile)
	}
	count(1)
	return place, func() { count(-1) }, nil
}

// enqueueOthers finds a session's blocks that were approved and have not asked for their turn yet, as happens after a restart.
func (r *Runner) enqueueOthers(ctx context.Context, session string) error {
	// Each costs a call to Temporal, so in a session with more undecided blocks than this, order may go by who asks first.
	const mostAsked = 64
	blocks, err := r.Ledger.SessionBlocks(session)
	if err != nil {
		return err
	}
	r.queue.mu.Lock()
	blocks = slices.DeleteFunc(blocks, func(b ledger.Block) bool { return r.queue.blocks[b.ID] != nil })
	r.queue.mu.Unlock()
	for _, b := range blocks[:min(len(blocks), mostAsked)] {
		if r.isClaimed(b.ID) {
			continue
		}
		approvedAt, err := r.Cluster.ApprovedAt(ctx, b.ID)
		if err != nil {
			return err
		} else if !approvedAt.IsZero() {
			r.enqueue(b.ID, session, approvedAt)
		}
	}
	return nil
}

// obstacle says what a block must wait for, or returns "".
func (r *Runner) obstacle(place *queued) string {
	running := r.isRunningIn(place.key)
	held, free := r.capacity.state()
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	if r.queue.halted[place.profile] {
		return waitsForResume(place.profile)
	} else if running {
		return waitsForBlock
	}
	aheadWithoutSlot := map[string]bool{}
	for _, other := range r.queue.blocks {
		if !other.approvedAt.Before(place.approvedAt) {
			continue
		} else if other.key == place.key {
			return waitsForBlock
		} else if held[other.key] == 0 && !r.queue.halted[other.profile] {
			aheadWithoutSlot[other.key] = true
		}
	}
	if held[place.key] == 0 && len(aheadWithoutSlot) >= free {
		return waitsForSlot
	}
	return ""
}

// hasQueued reports whether a block that was approved before a time waits for a lock.
func (r *Runner) hasQueued(key string, before time.Time) bool {
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	for _, place := range r.queue.blocks {
		if place.key == key && place.approvedAt.Before(before) {
			return true
		}
	}
	return false
}

// awaitQueued waits until the blocks that now wait in a session have started or ended. It fails if a halt holds them.
func (r *Runner) awaitQueued(ctx context.Context, s ledger.Session) error {
	for now := time.Now(); ; {
		changed := r.capacity.released.wait()
		if !r.hasQueued(sessionKey(s.Name), now) {
			return nil
		} else if held, _ := r.checkHeld(ctx, s.Profile); held != nil { // a failure is tried again
			return fmt.Errorf("%w: an approved block must go first, and %s", ErrSessionUnusable, held.Reason)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// waitingForSlots counts the sandboxes that approved blocks need, and that the host has no slot for.
func (r *Runner) waitingForSlots() int {
	held, free := r.capacity.state()
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	needed := map[string]bool{}
	for _, place := range r.queue.blocks {
		if held[place.key] == 0 && !r.queue.halted[place.profile] {
			needed[place.key] = true
		}
	}
	return max(len(needed)-max(free, 0), 0)
}

// tryTurn takes a block's slot and lock, or says what it must wait for.
func (r *Runner) tryTurn(ctx context.Context, place *queued) (release func(), obstacle string, err error) {
	if obstacle = r.obstacle(place); obstacle != "" {
		return nil, obstacle, nil
	}
	// Whoever else has the lock is usually about to give it up.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if release, err = r.turn(brief, place.key); err != nil {
		return nil, waitsForSandbox, context.Cause(ctx)
	}
	return release, "", nil
}

// AwaitTurn waits until an approved block could start, and then returns "". It returns sooner, with what the block
// waits for, if that is no longer what the caller knows. It starts nothing, so it can be repeated at will.
func (r *Runner) AwaitTurn(ctx context.Context, block string, in payload.TurnInput) (obstacle string, err error) {
	if r.isClaimed(block) || r.RestoredAfter(in.ApprovedAt) {
		return "", nil // Execute will say how it ends
	}
	if err := r.Ledger.AddBlocks(ledger.Block{ID: block, Session: in.Session, Approved: in.ApprovedAt.UnixNano()}); err != nil {
		return "", err
	}
	place, leave, err := r.attend(ctx, block, in.Session, in.Profile, in.ApprovedAt)
	if err != nil {
		return "", err
	}
	defer leave()
	for {
		changed := r.capacity.released.wait()
		release, obstacle, err := r.tryTurn(ctx, place)
		if release != nil {
			release()
		}
		if err != nil || obstacle == "" || obstacle != in.Reason {
			return obstacle, err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

// watchQueue drops the blocks for which nobody asks, once they are found to have ended or to have lost their approval.
func (r *Runner) watchQueue() {
	const interval = 500 * time.Millisecond
	for ticker := time.Tick(interval); ; {
		select {
		case <-ticker:
		case <-r.life.Done():
			return
		}
		r.releaseResumed()
		var unattended []string
		r.queue.mu.Lock()
		for block, place := range r.queue.blocks {
			if place.callers == 0 && time.Since(place.lastAsked) > interval {
				unattended = append(unattended, block)
			}
		}
		r.queue.mu.Unlock()
		for _, block := range unattended {
			status, _, err := r.Cluster.BlockStatus(r.life, block)
			if err != nil {
				break
			} else if status != signals.Approved && status != signals.Running || r.isClaimed(block) {
				r.dequeue(block)
				// If either fails, the next start finds the block ended too.
				_, _ = r.Ledger.Unqueue(block), r.Dir.MoveMarker()
			}
		}
	}
}
