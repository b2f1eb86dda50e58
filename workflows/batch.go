package workflows

import (
	"encoding/json"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// batchPatience is how long the blocks of a batch wait for its last one to be submitted.
const batchPatience = time.Minute

func (b *block) batchID(position int) string {
	return signals.BatchID(signals.FirstInBatch(b.ID, b.Position), position)
}

// awaitBatch returns nil once the block's whole batch has been submitted, and the blocks before it have been prepared.
// The last block tells the first that the batch is whole, and each then tells the next.
func (b *block) awaitBatch(ctx workflow.Context) *payload.Result {
	if b.BatchSize < 2 {
		return nil
	}
	if b.Position == b.BatchSize {
		b.notify(ctx, 1, true)
	}
	b.Reason = "it waits for the rest of its batch to arrive"
	defer func() { b.Reason = "" }()
	incomplete := payload.Unrun(signals.Invalid, signals.CauseBatchIncomplete, "its batch of %d blocks did not arrive whole or was cancelled, so nobody was asked: submit the batch again, with a new key if it had one", b.BatchSize)
	notices := workflow.GetSignalChannel(ctx, payload.BatchSignal)
	for {
		notified, err := workflow.AwaitWithTimeout(ctx, batchPatience, func() bool { return notices.Len() > 0 })
		if err != nil {
			return payload.Cancelled()
		} else if !notified {
			break
		}
		var notice payload.BatchNotice
		data, _ := receiveRaw(notices)
		if json.Unmarshal(data, &notice) != nil || notice.Submitter != b.SubmittedBy {
			continue
		} else if !notice.Whole {
			return incomplete
		}
		return nil
	}
	// The notice may only be late, or its sender may have been terminated.
	var whole bool
	in := payload.BatchInput{Last: b.batchID(b.BatchSize), Submitter: b.SubmittedBy}
	if call(ctx, activityOptions(sharedQueue), payload.CheckBatch, in, &whole) != nil {
		return payload.Cancelled()
	} else if !whole {
		return incomplete
	}
	return nil
}

// notifyNextInBatch lets the next block go on. It finds out by itself if this one has ended for a reason of its own.
func (b *block) notifyNextInBatch(ctx workflow.Context, result *payload.Result) {
	if b.Position < b.BatchSize {
		b.notify(ctx, b.Position+1, result == nil || result.Cause != signals.CauseBatchIncomplete && result.Status != signals.Cancelled)
	}
}

func (b *block) notify(ctx workflow.Context, position int, whole bool) {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	notice := payload.BatchNotice{Submitter: b.SubmittedBy, Whole: whole}
	_ = workflow.SignalExternalWorkflow(ctx, b.batchID(position), "", payload.BatchSignal, notice).Get(ctx, nil) // it may have ended, or never have come
}
