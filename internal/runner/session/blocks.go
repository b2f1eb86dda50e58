package session

import (
	"context"
	"errors"

	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// Unfinished counts the blocks of a session that have not finished.
func (op Op) Unfinished(ctx context.Context, session string) (int, error) {
	blocks, err := op.Ledger.SessionBlocks(session)
	if err != nil {
		return 0, err
	}
	return op.checkBlocks(ctx, blocks)
}

// tellChanged has a session, and the blocks that wait in it, look again. A block that it misses finds out at the gate.
func (h *Host) tellChanged(session string) {
	blocks, _ := h.Ledger.SessionBlocks(session)
	var ids []string
	for _, b := range blocks {
		ids = append(ids, b.ID)
	}
	go h.Cluster.Recheck(h.Life, append(ids, signals.SessionID(session)))
}

// CheckBlocks looks at up to limit of the host's blocks, and counts those that have not finished.
func (op Op) CheckBlocks(ctx context.Context, limit int) (int, error) {
	blocks, err := op.Ledger.BlocksToCheck(limit)
	if err != nil {
		return 0, err
	}
	return op.checkBlocks(ctx, blocks)
}

// checkBlocks asks each block's own workflow, since listings lag, and drops from the ledger those that ended without running.
// If one does not answer in time, the answers so far are kept, so that the next check goes on from there.
func (op Op) checkBlocks(ctx context.Context, blocks []ledger.Block) (int, error) {
	var ended, unfinished []string
	var unanswered error
	for _, b := range blocks {
		status, endedAt, err := op.Cluster.BlockStatus(ctx, b.ID)
		if err != nil {
			unanswered = err
			break
		} else if !status.Finished() {
			unfinished = append(unfinished, b.ID)
			continue
		}
		ended = append(ended, b.ID)
		op.Scheduler.Withdraw(b.ID)
		op.forgetView(b.Session, b.ID)
		if session, err := op.Ledger.Session(b.Session); err == nil && session.Status != signals.SessionClosed {
			op.usedAt(b.Session, endedAt)
		}
	}
	return len(unfinished), errors.Join(unanswered, op.Ledger.CheckedBlocks(ended, unfinished))
}
