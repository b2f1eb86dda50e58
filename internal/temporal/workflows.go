package temporal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	sdkclient "go.temporal.io/sdk/client"
	sdktemporal "go.temporal.io/sdk/temporal"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// describe returns nil if there is no such workflow. Unlike a listing, it is never stale.
func (c *Conn) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := c.SDK.DescribeWorkflowExecution(ctx, id, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up %s: %w", id, err)
	}
	return response.GetWorkflowExecutionInfo(), nil
}

// start starts a workflow unless its ID is taken.
func (c *Conn) start(ctx context.Context, options sdkclient.StartWorkflowOptions, workflowType string, input any, attributes map[string]string) error {
	var updates []sdktemporal.SearchAttributeUpdate
	for name, value := range attributes {
		if value != "" {
			updates = append(updates, sdktemporal.NewSearchAttributeKeyKeyword(name).ValueSet(value))
		}
	}
	options.TaskQueue, options.TypedSearchAttributes = signals.TaskQueue, sdktemporal.NewSearchAttributes(updates...)
	if _, err := c.SDK.ExecuteWorkflow(ctx, options, workflowType, input); err != nil {
		return fmt.Errorf("start %s: %w", options.ID, err)
	}
	return nil
}

// each visits every running workflow of a type that meets the visibility conditions.
func (c *Conn) each(ctx context.Context, workflowType string, conditions []string, visit func(*workflowpb.WorkflowExecutionInfo) error) error {
	return c.list(ctx, Query(workflowType, append(conditions, IsRunning)...), visit)
}

func (c *Conn) list(ctx context.Context, query string, visit func(*workflowpb.WorkflowExecutionInfo) error) error {
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: query}
	for {
		page, err := c.SDK.ListWorkflow(ctx, request)
		if err != nil {
			return fmt.Errorf("list workflows: %w", err)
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

// Wake has every waiting block that meets the visibility conditions check whether it can still run.
func (c *Conn) Wake(ctx context.Context, conditions ...string) error {
	return c.wake(ctx, signals.BlockWorkflow, conditions...)
}

func (c *Conn) wake(ctx context.Context, workflowType string, conditions ...string) error {
	return c.each(ctx, workflowType, conditions, func(info *workflowpb.WorkflowExecutionInfo) error {
		return c.recheck(ctx, info.GetExecution().GetWorkflowId())
	})
}

// Check reports why Temporal cannot be used now. It reaches the database, which a health check would not.
func (c *Conn) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := c.describe(ctx, payload.HostID("")); err != nil {
		return errors.New("there is no answer from Temporal")
	}
	return nil
}

func (c *Conn) recheck(ctx context.Context, id string) error {
	if err := c.SDK.SignalWorkflow(ctx, id, "", payload.RecheckSignal, nil); err != nil && !notFound(err) {
		return fmt.Errorf("signal %s: %w", id, err)
	}
	return nil
}
