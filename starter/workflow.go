package starter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// The activities behind Execute. Callers' histories hold these names.
const (
	submitActivity = "CountersignSubmit"
	resultActivity = "CountersignResult"
	cancelActivity = "CountersignCancel"
)

const (
	// pollTime is how long one attempt waits for a result.
	pollTime = 10 * time.Second
	// withdrawTime is how long a cancellation is tried for, if the server is away.
	withdrawTime = time.Hour
)

// Register adds the activities that [Execute] needs to your own worker, on any Temporal cluster.
// They act with this client's token, which never enters a history.
func (c *Client) Register(w worker.ActivityRegistry) {
	w.RegisterActivityWithOptions(c.submit, activity.RegisterOptions{Name: submitActivity})
	w.RegisterActivityWithOptions(c.result, activity.RegisterOptions{Name: resultActivity})
	w.RegisterActivityWithOptions(c.withdraw, activity.RegisterOptions{Name: cancelActivity})
}

// Execute submits a request from inside your own workflow, and returns its finished blocks.
//
// It submits once, however often its activity is retried. It then asks for each
// result in short attempts, between which Temporal holds the retry, so days of
// waiting keep no activity running and add nothing to your history. Cancelling
// ctx cancels the blocks, as does any failure, and they are returned with the error. A block too large
// for a payload comes back abridged.
func Execute(ctx workflow.Context, r Request) ([]signals.Block, error) {
	if r.ID != "" {
		return nil, errors.New("a workflow's request takes a Key, and no ID")
	}
	ownKey := r.Key == ""
	if ownKey {
		if err := workflow.SideEffect(ctx, func(workflow.Context) any { return rand.Text() }).Get(&r.Key); err != nil { //workflowcheck:ignore
			return nil, err
		}
	}
	retry := &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 15 * time.Second}
	// A cancellation waits for an attempt in progress, which could otherwise submit after the blocks were withdrawn.
	submitting := workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute, RetryPolicy: retry, WaitForCancellation: true})
	var ids []string
	var blocks []signals.Block
	err := workflow.ExecuteActivity(submitting, submitActivity, r).Get(ctx, &ids)
	if err == nil {
		blocks, err = results(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: 2 * pollTime, RetryPolicy: retry}), ids)
	}
	// A caller's key that was refused may be that of other blocks, which are not ours to cancel.
	if err == nil || ctx.Err() == nil && !ownKey && ids == nil {
		return blocks, err
	}
	uncancellable, _ := workflow.NewDisconnectedContext(ctx)
	uncancellable = workflow.WithActivityOptions(uncancellable, workflow.ActivityOptions{StartToCloseTimeout: time.Minute, ScheduleToCloseTimeout: withdrawTime, RetryPolicy: retry})
	if withdrawErr := workflow.ExecuteActivity(uncancellable, cancelActivity, r.Key, len(r.Blocks)).Get(uncancellable, &ids); withdrawErr != nil {
		return blocks, fmt.Errorf("the blocks could not be cancelled, and may still run: %w", withdrawErr)
	}
	blocks, _ = results(uncancellable, ids) // err says why they ended
	return blocks, cmp.Or(ctx.Err(), err)
}

func results(ctx workflow.Context, ids []string) (blocks []signals.Block, err error) {
	for _, id := range ids {
		var b signals.Block
		if err := workflow.ExecuteActivity(ctx, resultActivity, id).Get(ctx, &b); err != nil {
			return blocks, err
		}
		blocks = append(blocks, b)
	}
	return blocks, nil
}

func (c *Client) submit(ctx context.Context, r Request) (ids []string, err error) {
	blocks, err := c.Submit(ctx, r)
	for _, b := range blocks {
		ids = append(ids, b.ID)
	}
	return ids, final(err)
}

// withdraw cancels as many of a key's blocks as were accepted, and returns their IDs.
func (c *Client) withdraw(ctx context.Context, key string, count int) (ids []string, err error) {
	first, err := c.firstID(ctx, Request{Key: key})
	for i := 0; i < count && err == nil; i++ {
		if err = c.Cancel(ctx, signals.BatchID(first, i+1)); err == nil {
			ids = append(ids, signals.BatchID(first, i+1))
		}
	}
	if status.Code(err) == codes.NotFound {
		return ids, nil
	}
	return ids, final(err)
}

func (c *Client) result(ctx context.Context, id string) (signals.Block, error) {
	b, err := c.WaitFor(ctx, id, pollTime)
	if err == nil && !b.Status.Finished() {
		return signals.Block{}, temporal.NewApplicationErrorWithOptions("the block "+id+" is "+string(b.Status), "Unfinished",
			temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
	}
	return payload.Abridge(b), final(err)
}

// final stops the retries of a refusal. A token that has stopped working is retried, since a new one may be on its way.
func final(err error) error {
	if code := status.Code(err); err == nil || apierror.IsTransient(err) || code == codes.Unknown || code == codes.Unauthenticated {
		return err
	}
	return temporal.NewNonRetryableApplicationError(err.Error(), "Refused", nil)
}
