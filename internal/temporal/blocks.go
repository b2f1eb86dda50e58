package temporal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	querypb "go.temporal.io/api/query/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Block returns another block's entry. It is the zero value if there is no such block.
func (c *Conn) Block(ctx context.Context, id string) (signals.Entry, error) {
	info, err := c.describe(ctx, id)
	if info == nil {
		return signals.Entry{}, err
	}
	return Entry(info), nil
}

// WholeBlock asks a block's workflow for the block.
func (c *Conn) WholeBlock(ctx context.Context, id string) (signals.Block, error) {
	var state payload.State
	answer, err := c.SDK.QueryWorkflow(ctx, id, "", payload.StateQuery)
	if err == nil {
		err = answer.Get(&state)
	}
	return state.Whole(), err
}

// Unfinished lists the unfinished blocks that meet the visibility conditions.
func (c *Conn) Unfinished(ctx context.Context, conditions ...string) (blocks []signals.Entry, err error) {
	err = c.each(ctx, signals.BlockWorkflow, conditions, func(info *workflowpb.WorkflowExecutionInfo) error {
		blocks = append(blocks, Entry(info))
		return nil
	})
	return blocks, err
}

// BlockStatus implements session.Cluster.
func (c *Conn) BlockStatus(ctx context.Context, id string) (signals.Status, time.Time, error) {
	info, err := c.describe(ctx, id)
	if info == nil {
		return signals.Unknown, time.Time{}, err
	} else if Open(info) {
		return Entry(info).Status, time.Now(), nil
	}
	return Entry(info).Status, info.GetCloseTime().AsTime(), nil
}

// ApprovedAt implements session.Cluster. If an approval has arrived, it waits until the workflow has read it.
func (c *Conn) ApprovedAt(ctx context.Context, id string) (time.Time, error) {
	var state payload.State
	var failure error
	interrupted := retry.Poll(ctx, func() (bool, error) {
		state, failure = c.stateUnlessUndecided(ctx, id)
		return !state.UnreadApproval || state.Block.Status != signals.Pending, nil
	})
	if b, err := state.Block, cmp.Or(interrupted, failure); err != nil {
		return time.Time{}, fmt.Errorf("ask %s whether it is approved: %w", id, err)
	} else if b.DecidedAt != nil && b.After == "" && !b.Status.Finished() {
		return *b.DecidedAt, nil
	}
	return time.Time{}, nil
}

// stateUnlessUndecided returns the zero value, and saves a query, for a block that has ended or can have no approval.
func (c *Conn) stateUnlessUndecided(ctx context.Context, id string) (state payload.State, err error) {
	described, err := c.SDK.DescribeWorkflowExecution(ctx, id, "")
	if notFound(err) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	// The status lags behind an approval while the workflow has a task to do, or waits for an activity. A query waits for the task.
	status, idle := Entry(described.GetWorkflowExecutionInfo()).Status, described.GetPendingWorkflowTask() == nil && len(described.GetPendingActivities()) == 0
	if status.Finished() || status == signals.Preparing || status == signals.Pending && idle {
		return state, nil
	}
	answer, err := c.Service().QueryWorkflow(ctx, &workflowservice.QueryWorkflowRequest{
		Namespace: c.Namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: id}, Query: &querypb.WorkflowQuery{QueryType: payload.StateQuery},
	})
	err = cmp.Or(err, json.Unmarshal(First(answer.GetQueryResult()), &state))
	return state, err
}

// WakeWhere has each waiting block that is chosen check whether it can still run.
func (c *Conn) WakeWhere(ctx context.Context, chosen func(signals.Entry) bool, conditions ...string) error {
	return c.each(ctx, signals.BlockWorkflow, append(conditions, IsWaiting), func(info *workflowpb.WorkflowExecutionInfo) error {
		if entry := Entry(info); chosen(entry) {
			return c.recheck(ctx, entry.ID)
		}
		return nil
	})
}

// Recheck implements session.Cluster. A block that cannot be told now is shown as it was, and is checked again before it starts.
func (c *Conn) Recheck(ctx context.Context, ids []string) {
	for _, id := range ids {
		_ = c.recheck(ctx, id)
	}
}

// TellTurn implements session.Cluster.
func (c *Conn) TellTurn(ctx context.Context, block, reason string) (exists bool, err error) {
	if err = c.SDK.SignalWorkflow(ctx, block, "", payload.TurnSignal, reason); notFound(err) {
		return false, nil
	}
	return true, err
}
