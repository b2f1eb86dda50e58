package runner

import (
	"context"
	"errors"

	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// Unfinished counts the blocks of a session that have not finished.
func (r *Runner) Unfinished(ctx context.Context, session string) (int, error) {
	blocks, err := r.Ledger.SessionBlocks(session)
	if err != nil {
		return 0, err
	}
	return r.checkBlocks(ctx, blocks)
}

// CheckBlocks looks at up to limit of the host's blocks, and counts those that have not finished.
func (r *Runner) CheckBlocks(ctx context.Context, limit int) (int, error) {
	blocks, err := r.Ledger.BlocksToCheck(limit)
	if err != nil {
		return 0, err
	}
	return r.checkBlocks(ctx, blocks)
}

// checkBlocks asks each block's own workflow, since listings lag, and drops from the ledger those that ended without running.
// If one does not answer in time, the answers so far are kept, so that the next check goes on from there.
func (r *Runner) checkBlocks(ctx context.Context, blocks []ledger.Block) (int, error) {
	var ended, unfinished []string
	var unanswered error
	for _, b := range blocks {
		status, endedAt, err := r.Cluster.BlockStatus(ctx, b.ID)
		if err != nil {
			unanswered = err
			break
		} else if !status.Finished() {
			unfinished = append(unfinished, b.ID)
			continue
		}
		ended = append(ended, b.ID)
		if session, err := r.Ledger.Session(b.Session); err == nil && session.Status != signals.SessionClosed {
			r.usedAt(b.Session, endedAt)
		}
	}
	r.forgetViews(ended...)
	return len(unfinished), errors.Join(unanswered, r.Ledger.CheckedBlocks(ended, unfinished))
}
