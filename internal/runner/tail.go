package runner

import (
	"context"
	"slices"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/secret"
)

// Tail returns what a running block has written from the given offsets, or nothing if it is not running here.
func (op Op) Tail(ctx context.Context, block string, from [2]int64) []outcome.Chunk {
	active := op.running(block)
	if active == nil {
		return nil
	}
	sandbox := op.Connection(active.claim.Sandbox)
	if sandbox == nil {
		return nil
	}
	chunks, _ := sandbox.Tail(ctx, active.claim.Delivery(), from) // the result will hold the output regardless
	return maskChunks(op.Secrets, chunks, from)
}

// maskChunks masks secrets across chunks. It leaves off each end that may be the start of one, so that all it
// returns up to a gap is as it is in the stored stream.
func maskChunks(secrets *secret.Set, chunks []outcome.Chunk, from [2]int64) []outcome.Chunk {
	var masked []outcome.Chunk
	// Each stream's chunks are joined into runs with nothing dropped between them.
	type joined struct {
		offset int64
		data   []byte
	}
	var runs [2][]joined
	chunks = slices.DeleteFunc(chunks, func(c outcome.Chunk) bool { return c.Stream != outcome.Stdout && c.Stream != outcome.Stderr })
	runOf := make([]int, len(chunks))
	for i, c := range chunks {
		own := runs[c.Stream]
		if last := len(own) - 1; last < 0 || own[last].offset+int64(len(own[last].data)) != c.Offset {
			own = append(own, joined{offset: c.Offset})
		}
		runOf[i] = len(own) - 1
		own[runOf[i]].data = append(own[runOf[i]].data, c.Data...)
		runs[c.Stream] = own
	}
	for stream, own := range runs {
		for i, run := range own {
			if secrets.Mask(run.data); i > 0 || run.offset > from[stream] {
				secrets.MaskCut(nil, run.data)
			}
			own[i].data = run.data[:len(run.data)-secrets.Unfinished(run.data)]
		}
	}
	for i, c := range chunks {
		run := runs[c.Stream][runOf[i]]
		if start := int(c.Offset - run.offset); start < len(run.data) {
			c.Data = run.data[start:min(start+len(c.Data), len(run.data))]
			masked = append(masked, c)
		}
	}
	return masked
}
