// Package cluster is a worker's view of the state that all hosts share, which
// lives in Temporal: other blocks, sessions, halts and alerts.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// Cluster reaches Temporal directly, behind the door.
type Cluster struct {
	Client client.Client
	Log    *zap.Logger
	// Alone means that no other process raises halts.
	Alone bool

	// unhalted has the halts that a process which is alone found not to apply. Raising one excludes looking.
	unhalted sync.Map
	raising  sync.RWMutex
}

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// describe returns nil if there is no such workflow. Unlike a listing, it is never stale.
func (c *Cluster) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := c.Client.DescribeWorkflowExecution(ctx, id, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up %s: %w", id, err)
	}
	return response.GetWorkflowExecutionInfo(), nil
}

// start starts a workflow unless its ID is taken.
func (c *Cluster) start(ctx context.Context, options client.StartWorkflowOptions, workflowType string, input any, attributes map[string]string) error {
	var updates []temporal.SearchAttributeUpdate
	for name, value := range attributes {
		if value != "" {
			updates = append(updates, temporal.NewSearchAttributeKeyKeyword(name).ValueSet(value))
		}
	}
	options.TaskQueue, options.TypedSearchAttributes = signals.TaskQueue, temporal.NewSearchAttributes(updates...)
	if _, err := c.Client.ExecuteWorkflow(ctx, options, workflowType, input); err != nil {
		return fmt.Errorf("start %s: %w", options.ID, err)
	}
	return nil
}

// Block returns another block's entry. It is the zero value if there is no such block.
func (c *Cluster) Block(ctx context.Context, id string) (signals.Entry, error) {
	info, err := c.describe(ctx, id)
	if info == nil {
		return signals.Entry{}, err
	}
	return wire.Entry(info), nil
}

// each visits every running workflow of a type that meets the visibility conditions.
func (c *Cluster) each(ctx context.Context, workflowType string, conditions []string, visit func(*workflowpb.WorkflowExecutionInfo) error) error {
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: wire.Query(workflowType, append(conditions, wire.IsRunning)...)}
	for {
		page, err := c.Client.ListWorkflow(ctx, request)
		if err != nil {
			return fmt.Errorf("list each %s: %w", workflowType, err)
		}
		for _, info := range page.GetExecutions() {
			if err := visit(info); err != nil {
				return err
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return nil
		}
	}
}

// Unfinished lists the unfinished blocks that meet the visibility conditions.
func (c *Cluster) Unfinished(ctx context.Context, conditions ...string) (blocks []signals.Entry, err error) {
	err = c.each(ctx, signals.BlockWorkflow, conditions, func(info *workflowpb.WorkflowExecutionInfo) error {
		blocks = append(blocks, wire.Entry(info))
		return nil
	})
	return blocks, err
}

// Count counts the running workflows of a type that meet the visibility conditions.
func (c *Cluster) Count(ctx context.Context, workflowType string, conditions ...string) (int, error) {
	count, err := c.Client.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: wire.Query(workflowType, append(conditions, wire.IsRunning)...)})
	return int(count.GetCount()), err
}

// Wake has every waiting block that meets the visibility conditions check whether it can still run.
func (c *Cluster) Wake(ctx context.Context, conditions ...string) error {
	return c.wake(ctx, signals.BlockWorkflow, conditions...)
}

func (c *Cluster) wake(ctx context.Context, workflowType string, conditions ...string) error {
	return c.each(ctx, workflowType, conditions, func(info *workflowpb.WorkflowExecutionInfo) error {
		return c.recheck(ctx, info.GetExecution().GetWorkflowId())
	})
}

// Check reports why Temporal cannot be used now. It reaches the database, which a health check would not.
func (c *Cluster) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := c.describe(ctx, wire.HostID("")); err != nil {
		return errors.New("there is no answer from Temporal")
	}
	return nil
}

func (c *Cluster) recheck(ctx context.Context, id string) error {
	if err := c.Client.SignalWorkflow(ctx, id, "", wire.RecheckSignal, nil); err != nil && !notFound(err) {
		return fmt.Errorf("signal %s: %w", id, err)
	}
	return nil
}

// Alert raises an alert, unless one with its ID was raised before.
func (c *Cluster) Alert(ctx context.Context, in wire.AlertInput) error {
	a := in.Alert
	options := client.StartWorkflowOptions{ID: wire.AlertID(a.ID), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, Memo: map[string]any{wire.MemoKey: a}}
	return c.start(ctx, options, wire.AlertWorkflow, in, map[string]string{signals.AttrStatus: wire.AlertOpen, signals.AttrSubmitter: a.Submitter, signals.AttrProfile: a.Profile})
}
