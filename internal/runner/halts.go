package runner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// CheckHalt returns the result of a block that is submitted under a halt, or nil.
func (r *Runner) CheckHalt(ctx context.Context, scope signals.HaltScope, name string) (*payload.Result, error) {
	halt, err := r.Cluster.Halted(ctx, scope, name)
	if halt == nil || !halt.Covers(r.ID()) {
		return nil, err
	}
	return payload.Halted(*halt), nil
}

// checkHeld returns the answer for an approved block whose profile is halted on this host, or nil. Such a block keeps its place.
func (r *Runner) checkHeld(ctx context.Context, profile string) (*payload.Result, error) {
	halted, err := r.CheckHalt(ctx, signals.HaltProfile, profile)
	if halted == nil {
		return nil, err
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	r.queue.halted[profile] = true
	return new(payload.Waiting(waitsForResume(profile))), nil
}

func waitsForResume(profile string) string {
	return "it waits because its profile is halted, until an operator runs `countersign resume --profile " + profile + "`"
}

// checkHalts asks about both halts at once, since it lies between an approval and its result.
func (r *Runner) checkHalts(ctx context.Context, submitter, profile string) (*payload.Result, error) {
	var byProfile *payload.Result
	var profileErr error
	var asking sync.WaitGroup
	asking.Go(func() { byProfile, profileErr = r.checkHeld(ctx, profile) })
	bySubmitter, err := r.CheckHalt(ctx, signals.HaltSubmitter, submitter)
	asking.Wait()
	return cmp.Or(bySubmitter, byProfile), errors.Join(err, profileErr)
}

// releaseResumed lets the blocks go on whose profile is no longer halted.
func (r *Runner) releaseResumed() {
	r.queue.mu.Lock()
	profiles := slices.Collect(maps.Keys(r.queue.halted))
	r.queue.mu.Unlock()
	for _, profile := range profiles {
		if halted, err := r.CheckHalt(r.life, signals.HaltProfile, profile); halted == nil && err == nil {
			r.queue.mu.Lock()
			delete(r.queue.halted, profile)
			r.queue.mu.Unlock()
			r.capacity.released.notify()
		}
	}
}
