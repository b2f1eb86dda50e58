package starter

import (
	"context"
	"encoding/json"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Get returns a block as it stands.
func (c *Client) Get(ctx context.Context, id string) (signals.Block, error) {
	state, err := c.temporal.State(ctx, id, enumspb.QUERY_REJECT_CONDITION_NOT_OPEN)
	if err != nil {
		return signals.Block{}, err
	} else if state == nil {
		return c.afterClose(ctx, id) // its result needs no replay
	}
	return state.Whole(), nil
}

// afterClose waits for a block's workflow to close, and returns the block.
// That may still be unfinished, if the workflow was reset, or was terminated while the block ran.
func (c *Client) afterClose(ctx context.Context, id string) (block signals.Block, err error) {
	event, err := c.temporal.AwaitClose(ctx, temporal.Latest(id))
	if err != nil {
		return block, err
	}
	if completed := event.GetWorkflowExecutionCompletedEventAttributes(); completed != nil {
		if err := json.Unmarshal(temporal.First(completed.GetResult()), &block); err != nil || !block.Abridged {
			return block, err
		}
	}
	state, err := c.temporal.State(ctx, id, enumspb.QUERY_REJECT_CONDITION_NONE)
	if err != nil {
		return block, err
	}
	return state.Whole(), nil
}

// Wait returns a block once it has finished, which may take days. It rides out
// restarts of the server. The end of ctx stops the waiting, and not the block.
func (c *Client) Wait(ctx context.Context, id string) (block signals.Block, err error) {
	if err := temporal.CheckBlockID(id); err != nil {
		return block, err
	}
	err = retry.Poll(ctx, func() (bool, error) {
		block, err = c.afterClose(ctx, id)
		return block.Status.Finished(), err
	})
	return block, err
}

// WaitFor returns a block once it has finished or, after limit, as it stands.
func (c *Client) WaitFor(ctx context.Context, id string, limit time.Duration) (signals.Block, error) {
	if limit > 0 {
		// Cancelled by a timer and not a deadline, which Temporal would want to be longer.
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		defer time.AfterFunc(limit, stop).Stop()
		if b, err := c.Wait(waiting, id); err == nil || waiting.Err() == nil {
			return b, err
		}
	}
	return c.Get(ctx, id)
}

// Cancel asks for a block to end, at whatever stage. Wait tells how it did.
func (c *Client) Cancel(ctx context.Context, id string) error {
	if err := temporal.CheckBlockID(id); err != nil {
		return err
	}
	_, err := c.temporal.RequestCancelWorkflowExecution(ctx, &workflowservice.RequestCancelWorkflowExecutionRequest{WorkflowExecution: temporal.Latest(id)})
	return err
}
