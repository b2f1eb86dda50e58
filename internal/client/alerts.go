package client

import (
	"context"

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
	return poll(ctx, func() (bool, error) {
		now, err := c.describe(ctx, id)
		return !temporal.Open(now) || now.GetExecution().GetRunId() != halt.GetExecution().GetRunId(), err
	})
}
