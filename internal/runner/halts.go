package runner

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// CheckHalt returns the result of a block that is submitted under a halt, or nil.
func (op Op) CheckHalt(ctx context.Context, scope signals.HaltScope, name string) (*payload.Result, error) {
	halt, err := op.Cluster.Halted(ctx, scope, name)
	if halt == nil || !halt.Covers(op.ID()) {
		return nil, err
	}
	return payload.Halted(*halt), nil
}

// checkHeld returns the answer for an approved block whose profile is halted on this host, or nil. Such a block keeps its place.
func (op Op) checkHeld(ctx context.Context, profile string) (*payload.Result, error) {
	halted, err := op.CheckHalt(ctx, signals.HaltProfile, profile)
	if halted == nil {
		return nil, err
	}
	op.Scheduler.SetHalted(profile, true)
	return new(payload.Waiting(waitsForResume(profile))), nil
}

// checkHalts asks about both halts at once, since it lies between an approval and its result.
func (op Op) checkHalts(ctx context.Context, submitter, profile string) (*payload.Result, error) {
	var byProfile *payload.Result
	var profileErr error
	var asking sync.WaitGroup
	asking.Go(func() { byProfile, profileErr = op.checkHeld(ctx, profile) })
	bySubmitter, err := op.CheckHalt(ctx, signals.HaltSubmitter, submitter)
	asking.Wait()
	return cmp.Or(bySubmitter, byProfile), errors.Join(err, profileErr)
}

// releaseResumed lets the blocks go on whose profile is no longer halted.
func (op Op) releaseResumed(profiles []string) {
	for _, profile := range profiles {
		if halted, err := op.CheckHalt(op.Life, signals.HaltProfile, profile); halted == nil && err == nil {
			op.Scheduler.SetHalted(profile, false)
		}
	}
}
