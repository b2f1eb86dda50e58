package runner

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/guest/remote"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// maxPreparing is how many of a host's sandboxes may hold imports, or a kernel, for blocks that have not been approved.
const maxPreparing = 16

// expectation lists the blocks that are likely to run next in a sandbox, in order. It is only ever a hint.
type expectation struct {
	blocks []protocol.Start
	since  time.Time
}

// expect has a waiting block's sandbox prepare for it, now or once it is made. A block that follows another in a batch
// is prepared for after that one. Any other takes the place of those that were expected, which may have been denied.
func (r *Runner) expect(ctx context.Context, s ledger.Sandbox, run backends.Run, follows bool) {
	start, err := remote.Describe(r.Config.Profiles[s.Profile], run)
	if err != nil {
		return
	}
	r.mu.Lock()
	maps.DeleteFunc(r.expected, func(id string, e expectation) bool {
		return time.Since(e.since) > protocol.ExpectationLife || r.attached[id] == nil && r.warm[id] == nil
	})
	earlier, known := r.expected[s.ID]
	if !follows {
		earlier.blocks = nil
	}
	blocks := append(earlier.blocks, start)
	if known || start.Prepares() && len(r.expected) < maxPreparing {
		r.expected[s.ID] = expectation{blocks[:min(len(blocks), signals.MaxBatch)], time.Now()}
	}
	r.mu.Unlock()
	if len(blocks) == 1 {
		r.sendExpected(ctx, s.ID)
	}
}

// expectAfter moves a sandbox's expectation on, past a block that has just started in it.
func (r *Runner) expectAfter(id, block string) {
	r.mu.Lock()
	e := r.expected[id]
	e.blocks = e.blocks[slices.IndexFunc(e.blocks, func(s protocol.Start) bool { return s.Block == block })+1:]
	if r.expected[id] = e; len(e.blocks) == 0 {
		delete(r.expected, id)
	}
	r.mu.Unlock()
	r.sendExpected(r.life, id)
}

// sendExpected tells a sandbox of its next block, if it has one and can prepare for it.
func (r *Runner) sendExpected(ctx context.Context, id string) {
	r.mu.Lock()
	sandbox, canPrepare := r.attached[id].(*remote.Sandbox)
	blocks := r.expected[id].blocks
	r.mu.Unlock()
	if !canPrepare || len(blocks) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := sandbox.Expect(ctx, blocks[0]); err != nil {
		r.Log.Debug("a sandbox could not prepare for a block", zap.String("sandbox", id), zap.Error(err)) // an older guest cannot
	}
}
