package runner

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// outputPause is how long a block runs before its output is asked for, and how long a slow stream is left to gather more.
const outputPause = 50 * time.Millisecond

// streamCopier moves one long stream of a block from its sandbox to the store, and masks it on the way.
// A short stream needs none of this, since the block's outcome holds all of it.
type streamCopier struct {
	op     Op
	claim  ledger.Claim
	stream int
	// recording is nil until there is something to store, and next is the offset of the first byte that is not stored.
	recording *workspace.Recording
	next      int64
	// failure is why the rest of the stream cannot be stored.
	failure error
}

func (op Op) maxOutput(profile string) int64 {
	if p := op.Config.Profiles[profile]; p != nil {
		return p.MaxOutput.Bytes
	}
	return 0
}

// copyPiece stores the stream's next piece, and returns its size. total is the stream's size, or negative while that is
// not known. The error is the sandbox's.
func (c *streamCopier) copyPiece(ctx context.Context, source backends.OutputSource, total int64) (int, error) {
	limit, from := c.op.maxOutput(c.claim.Sandbox.Profile), c.next
	if c.failure != nil || from >= limit {
		from = math.MaxInt64 // so that the block does not wait for a reader
	}
	offset, data, err := source.Output(ctx, c.claim.Delivery(), c.stream, from)
	isShort := total < 0 && offset+int64(len(data)) <= 2*outcome.Keep // it has ended, and the outcome is on its way
	if err != nil || offset >= limit || offset < from || isShort {
		return 0, err
	}
	data = data[:min(int64(len(data)), limit-offset)]
	c.op.Secrets.Mask(data)
	if offset+int64(len(data)) != total {
		data = data[:len(data)-c.op.Secrets.Unfinished(data)] // the next piece starts with those
	}
	if offset+int64(len(data)) == c.next {
		return 0, nil
	}
	if c.recording == nil {
		c.recording, c.failure = c.op.Store.Record(c.claim.Block, c.stream, c.op.displaysKeptFor(c.claim))
	}
	if c.failure == nil {
		c.failure = c.recording.Write(offset, data)
	}
	if c.failure == nil {
		c.next = offset + int64(len(data))
	}
	return len(data), nil
}

// copyWhileRunning returns when ctx ends.
func (c *streamCopier) copyWhileRunning(ctx context.Context, source backends.OutputSource) {
	for copied := 0; ctx.Err() == nil; copied, _ = c.copyPiece(ctx, source, -1) { // waiting for the block meets the same failures
		if copied < outcome.Keep {
			select {
			case <-time.After(outputPause):
			case <-ctx.Done():
				return
			}
		}
	}
}

// finish stores the rest of a stream, and records in it what was stored.
func (c *streamCopier) finish(ctx context.Context, source backends.OutputSource, s *outcome.Stream) error {
	for failures := 0; c.failure == nil && c.next < s.Size(); {
		before := c.next
		if _, err := c.copyPiece(ctx, source, s.Size()); err == nil && c.next == before {
			break
		} else if err == nil {
			continue
		} else if failures++; failures == 3 || ctx.Err() != nil {
			return err
		}
		if sandbox, err := c.op.Reach(ctx, c.claim.Sandbox); err == nil {
			source = sandbox.(backends.OutputSource)
		}
	}
	if c.recording == nil {
		return c.failure
	}
	stored, ends, err := c.recording.Finish(outcome.Keep)
	if err != nil {
		return err
	}
	if s.Stored = &stored; s.StoredWhole() {
		s.Data, s.SHA256 = ends, stored.SHA256
	}
	return c.failure
}

// waitAndStoreOutput waits for a block's outcome, and stores its long streams meanwhile.
func (op Op) waitAndStoreOutput(ctx context.Context, c ledger.Claim, sandbox backends.Sandbox) (outcome.Outcome, error) {
	source, canStore := sandbox.(backends.OutputSource)
	running, ended := context.WithCancel(ctx)
	defer ended()
	var copying sync.WaitGroup
	copiers := [2]*streamCopier{{op: op, claim: c, stream: outcome.Stdout}, {op: op, claim: c, stream: outcome.Stderr}}
	for _, copier := range copiers {
		if canStore {
			copying.Go(func() { copier.copyWhileRunning(running, source) })
		}
	}
	o, err := sandbox.Wait(ctx, c.Delivery())
	ended()
	copying.Wait()
	storing, cancel := awake.WithTimeout(op.Life, session.SaveTimeout)
	defer cancel()
	for i, copier := range copiers {
		s := &o.Output.Streams[i]
		if s.Stored = nil; err == nil && canStore && s.Dropped > 0 { // on some backends a block can forge its outcome
			if failure := copier.finish(storing, source, s); op.Life.Err() != nil {
				err = context.Cause(op.Life) // the next process goes on with it
			} else if failure != nil {
				op.AlertUnsaved(c.Block, failure, signals.Alert{
					Block: c.Block, Session: c.Sandbox.Session, Submitter: c.Submitter, Profile: c.Sandbox.Profile, Message: "the block's output could not all be kept",
				})
			}
		}
		if copier.recording != nil {
			copier.recording.Close()
		}
	}
	return o, err
}

// outputNote says which of a block's streams are not kept whole, and why.
func (op Op) outputNote(profile string, o outcome.Output) string {
	var notes []string
	for i, s := range o.Streams {
		why := "its host could not store it"
		if limit := op.maxOutput(profile); s.Size() > limit {
			why = "the profile's max_output is " + display.Bytes(limit) + ", so write long output to a file"
		}
		if s.Dropped > 0 && !s.StoredWhole() {
			notes = append(notes, fmt.Sprintf("the block's %s is %s and is not kept whole: %s", outcome.StreamNames[i], display.Bytes(s.Size()), why))
		}
	}
	return strings.Join(notes, "; ")
}
