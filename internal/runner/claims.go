package runner

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// fence keeps an Execute that is still on its way from starting a block whose workflow has been told that it did not.
// It need not be stored, since such an Execute ends with the process.
type fence struct {
	attempt int
	setAt   time.Time
}

// fenceLife is far longer than an Execute outlasts its workflow's patience.
const fenceLife = 24 * time.Hour

var errFenced = errors.New("the attempt was given up")

// Started reports whether a block was ever sent to a sandbox here.
func (op Op) Started(block string) bool {
	claim, _ := op.Ledger.Claimed(block) // if that fails, so does its next claim
	return claim.Sandbox.ID != ""
}

// RestoredAfter reports whether the ledger may lack a claim that was taken after the given time.
func (op Op) RestoredAfter(since time.Time) bool { return since.Before(op.Ledger.RestoredAt) }

func (op Op) isClaimed(block string) bool {
	_, err := op.Ledger.Claimed(block) // if the ledger fails, so does the next attempt to claim
	return err == nil
}

// claim takes a block's claim and tracks its run. A claim without a sandbox only makes sure that the block never starts.
func (op Op) claim(claim ledger.Claim, attempt int) (_ *run, err error) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if claim.Sandbox.ID != "" {
		if f, fenced := op.fences[claim.Block]; fenced && attempt <= f.attempt {
			return nil, errFenced
		}
		if claim.Undelivered, err = op.Ledger.Undelivered(claim.Block); err != nil {
			return nil, err
		}
		if err := op.Dir.MoveMarker(); err != nil {
			return nil, err
		}
	}
	claim.At = time.Now()
	if err := op.Ledger.Claim(claim); err != nil {
		return nil, err
	}
	return op.track(claim), nil
}

// track notes a claim that has no result in the ledger yet. The caller holds mu.
func (c *claims) track(claim ledger.Claim) *run {
	active := &run{claim: claim, done: make(chan struct{})}
	active.killed, active.kill = context.WithCancelCause(context.Background())
	c.runs[claim.Block] = active
	return active
}

func (c *claims) running(block string) *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.runs[block]
}

// fenceUnlessClaimed reports whether a block has no claim and, if so, keeps all attempts up to the given one from taking it.
func (op Op) fenceUnlessClaimed(block string, attempt int) (bool, error) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if _, err := op.Ledger.Claimed(block); !errors.Is(err, ledger.ErrNotFound) {
		return false, err
	}
	maps.DeleteFunc(op.fences, func(_ string, f fence) bool { return time.Since(f.setAt) > fenceLife })
	op.fences[block] = fence{max(attempt, op.fences[block].attempt), time.Now()}
	return true, nil
}

// resumeClaims takes up the claims that an earlier process left without a result.
func (op Op) resumeClaims() error {
	unsettled, err := op.Ledger.Unsettled()
	inSandbox := map[string]int{}
	for _, c := range unsettled {
		inSandbox[c.Sandbox.ID]++
	}
	for _, c := range unsettled {
		op.mu.Lock()
		active := op.track(c)
		op.mu.Unlock()
		if c.Sandbox.ID == "" { // Collect's claim
			op.finishUnrun(active, neverStarted(false))
			continue
		}
		active.asked = make(chan struct{})
		op.Scheduler.Resume(requestFor(queued(c.Block, c.Sandbox.Session, c.Sandbox.Profile, c.ApprovedAt)))
		op.Go(session.OwnerOf(c.Sandbox), func(t session.Turn) {
			op.serve(t, active, func() *payload.Result { return op.resume(t, active, inSandbox[c.Sandbox.ID] == 1) })
		})
	}
	return err
}

// resume follows an earlier process's claim to its result. It returns nil if the claim is released, or the host closes.
// A sandbox remembers only its latest block, so its word that it never got one is proof only if no other can have run since.
func (op Op) resume(t session.Turn, active *run, onlyClaim bool) *payload.Result {
	result := op.follow(t, active, nil)
	lost := func(why string) *payload.Result {
		lost := payload.Lost(signals.CauseResultLost, why)
		lost.Traffic = result.Traffic
		return lost
	}
	switch {
	case result == nil || result.Cause != signals.CauseNeverStarted:
		return result
	case op.RestoredAfter(active.claim.At):
		return lost("the host's data was restored from a backup after the block was claimed")
	case !onlyClaim:
		return lost("its sandbox no longer knows the block")
	}
	op.release(active)
	return nil
}

// release puts a block back in the queue, with its approval. The last process ended between claiming it and sending its code.
func (op Op) release(active *run) {
	released := op.persist(active.claim, func() error {
		op.mu.Lock()
		defer op.mu.Unlock()
		if err := op.Ledger.Release(active.claim); err != nil {
			return err
		}
		delete(op.runs, active.claim.Block)
		return nil
	})
	if released {
		op.Scheduler.Return(active.claim.Block)
		op.publish(active, payload.Waiting(waitsForHost))
	}
}
