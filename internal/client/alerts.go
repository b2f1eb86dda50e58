package client

import (
	"context"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// AlertFilter selects alerts. The zero value selects every open one.
type AlertFilter struct {
	// All includes those that were acknowledged.
	All       bool
	Submitter string
}

func (c *Client) alerts(ctx context.Context, f AlertFilter) pager[signals.Alert] {
	var conditions []string
	if !f.All {
		conditions = append(conditions, temporal.IsRunning, temporal.Equals(signals.AttrStatus, payload.AlertOpen))
	}
	if f.Submitter != "" {
		conditions = append(conditions, temporal.Equals(signals.AttrSubmitter, f.Submitter))
	}
	return rows(ctx, c, temporal.Query(payload.AlertWorkflow, conditions...), temporal.Memo[signals.Alert])
}

// Alerts lists up to limit alerts: open ones first, and the newest first.
func (c *Client) Alerts(ctx context.Context, f AlertFilter, limit int) ([]signals.Alert, error) {
	return c.alerts(ctx, f).upTo(limit)
}

// AlertPage is one page of Alerts, with the token of the next.
func (c *Client) AlertPage(ctx context.Context, f AlertFilter, size int, token []byte) ([]signals.Alert, []byte, error) {
	return c.alerts(ctx, f)(size, token)
}

// Acknowledge closes an alert.
func (c *Client) Acknowledge(ctx context.Context, id string) error {
	if err := c.signal(ctx, payload.AlertID(id), payload.AckSignal, nil); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		info, err := c.describe(ctx, payload.AlertID(id))
		return temporal.Attribute(info, signals.AttrStatus) != payload.AlertOpen || !temporal.Open(info), err
	})
}

// maxHalts is far more than there can be submitters and profiles.
const maxHalts = 100_000

// Halts lists the halts that apply.
func (c *Client) Halts(ctx context.Context) ([]signals.Halt, error) {
	return rows(ctx, c, temporal.Query(payload.HaltWorkflow, temporal.IsRunning), temporal.Memo[signals.Halt]).upTo(maxHalts)
}

// Resume lifts a halt, and returns once it no longer applies.
func (c *Client) Resume(ctx context.Context, scope signals.HaltScope, name string) error {
	id := payload.HaltID(scope, name)
	halt, err := c.describe(ctx, id)
	if err != nil && IsTransient(err) {
		return err
	}
	if err := c.signal(ctx, id, payload.ResumeSignal, nil); err != nil {
		return err
	}
	return c.awaitLifted(ctx, halt)
}

func (c *Client) awaitLifted(ctx context.Context, halt *workflowpb.WorkflowExecutionInfo) error {
	return poll(ctx, func() (bool, error) {
		now, err := c.describe(ctx, halt.GetExecution().GetWorkflowId())
		return !temporal.Open(now) || now.GetExecution().GetRunId() != halt.GetExecution().GetRunId(), err
	})
}

// ResumeShown is Resume for the very halt that a person was shown. It succeeds if that has been lifted already,
// and refuses if another halt has taken its place.
func (c *Client) ResumeShown(ctx context.Context, shown signals.Halt) error {
	id := payload.HaltID(shown.Scope, shown.Name)
	info, err := c.describe(ctx, id)
	if err != nil || !temporal.Open(info) {
		return err
	}
	if now := temporal.Memo[signals.Halt](info); !now.Since.Equal(shown.Since) {
		return errorf(codes.FailedPrecondition, "nothing was resumed: the halt that you saw was lifted, and the %s %s is halted again, because %s", now.Scope, now.Name, now.Reason)
	}
	_, err = c.service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{WorkflowExecution: info.GetExecution(), SignalName: payload.ResumeSignal})
	if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	return c.awaitLifted(ctx, info)
}

// Trouble is the halts that apply, and the open alerts, the newest first.
type Trouble struct {
	Halts  []signals.Halt
	Alerts []signals.Alert
}

// Trouble lists up to limit halts and open alerts, with one call for every 500.
func (c *Client) Trouble(ctx context.Context, limit int) (t Trouble, err error) {
	query := "(" + temporal.Query(payload.HaltWorkflow) + " OR " + temporal.Query(payload.AlertWorkflow, temporal.Equals(signals.AttrStatus, payload.AlertOpen)) + ") AND " + temporal.IsRunning
	infos, err := rows(ctx, c, query, func(info *workflowpb.WorkflowExecutionInfo) *workflowpb.WorkflowExecutionInfo { return info }).upTo(limit)
	for _, info := range infos {
		if info.GetType().GetName() == payload.HaltWorkflow {
			t.Halts = append(t.Halts, temporal.Memo[signals.Halt](info))
		} else {
			t.Alerts = append(t.Alerts, temporal.Memo[signals.Alert](info))
		}
	}
	return t, err
}
