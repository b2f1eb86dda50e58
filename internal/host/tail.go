package host

import (
	"context"

	"github.com/countersign/countersign/internal/guest/outcome"
)

// Tail returns what a running block has written from the given offsets, or nothing if it is not running here.
// Secrets are not masked yet, since one may span two calls.
func (h *Host) Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk {
	r := h.running(block)
	if r == nil {
		return nil
	}
	h.mu.Lock()
	sandbox := h.attached[r.claim.Sandbox.ID]
	h.mu.Unlock()
	if sandbox == nil {
		return nil
	}
	chunks, _ := sandbox.Tail(ctx, block, from) // the result will hold the output regardless
	return chunks
}
