package starter

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// The activities behind Execute. Callers' histories hold these names.
const (
	submitActivity = "CountersignSubmit"
	resultActivity = "CountersignResult"
	cancelActivity = "CountersignCancel"
)

// pollTime is how long one attempt waits for a result.
const pollTime = 10 * time.Second

// Register adds the activities that [Execute] needs to your own worker, on any Temporal cluster.
// They act with this client's token, which never enters a history.
func (c *Client) Register(w worker.ActivityRegistry) {
	w.RegisterActivityWithOptions(c.submitOnce, activity.RegisterOptions{Name: submitActivity})
	w.RegisterActivityWithOptions(c.result, activity.RegisterOptions{Name: resultActivity})
	w.RegisterActivityWithOptions(func(ctx context.Context, id string) error { return final(c.Cancel(ctx, id)) }, activity.RegisterOptions{Name: cancelActivity})
}

// Execute submits a request from inside your own workflow, and returns its finished blocks.
//
// It submits once, however often its activity is retried. It then asks for each
// result in short attempts, between which Temporal holds the retry, so days of
// waiting keep no activity running and add nothing to your history. Cancelling
// ctx cancels the blocks, which are returned with ctx's error. A block too large
// for a payload comes back abridged.
func Execute(ctx workflow.Context, r Request) ([]signals.Block, error) {
	lasting, _ := workflow.NewDisconnectedContext(ctx)
	call := func(ctx workflow.Context, limit time.Duration, name string, input, result any) error {
		options := workflow.ActivityOptions{StartToCloseTimeout: limit, RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 15 * time.Second}}
		return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), name, input).Get(ctx, result)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// A cancellation waits for the IDs, without which it could not be passed on.
	var ids []string
	if err := call(lasting, time.Minute, submitActivity, r, &ids); err != nil {
		return nil, err
	}
	blocks := make([]signals.Block, len(ids))
	for i, waiting := 0, ctx; i < len(ids); {
		err := call(waiting, 2*pollTime, resultActivity, ids[i], &blocks[i])
		if err == nil {
			i++
			continue
		} else if waiting.Err() == nil {
			return blocks[:i], err
		}
		waiting = lasting
		for _, id := range ids[i:] {
			if err := call(lasting, time.Minute, cancelActivity, id, nil); err != nil {
				return blocks[:i], err
			}
		}
	}
	return blocks, ctx.Err()
}

func (c *Client) submitOnce(ctx context.Context, r Request) (ids []string, err error) {
	if info := activity.GetInfo(ctx); r.Key == "" {
		r.Key = "workflow " + info.WorkflowExecution.RunID + " " + info.ActivityID
	}
	blocks, err := c.Submit(ctx, r)
	for _, b := range blocks {
		ids = append(ids, b.ID)
	}
	return ids, final(err)
}

func (c *Client) result(ctx context.Context, id string) (signals.Block, error) {
	b, err := c.inner.WaitFor(ctx, id, pollTime)
	if err == nil && !b.Status.Finished() {
		return signals.Block{}, temporal.NewApplicationErrorWithOptions("the block "+id+" is "+string(b.Status), "Unfinished",
			temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
	}
	return wire.Abridge(b), final(err)
}

// final stops the retries of a refusal. A token that has stopped working is retried, since a new one may be on its way.
func final(err error) error {
	if code := status.Code(err); err == nil || client.Passing(err) || code == codes.Unknown || code == codes.Unauthenticated {
		return err
	}
	return temporal.NewNonRetryableApplicationError(err.Error(), "Refused", nil)
}
