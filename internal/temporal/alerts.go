package temporal

import (
	"context"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	sdkclient "go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Alert raises an alert, unless one with its ID was raised before.
func (c *Conn) Alert(ctx context.Context, in payload.AlertInput) error {
	a := in.Alert
	options := sdkclient.StartWorkflowOptions{ID: payload.AlertID(a.ID), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, Memo: map[string]any{payload.MemoKey: a}}
	return c.start(ctx, options, payload.AlertWorkflow, in, AlertAttributes(a))
}

// AlertAttributes are the search attributes that an alert's workflow starts with.
func AlertAttributes(a signals.Alert) map[string]string {
	state := payload.AlertOpen
	if a.AcknowledgedBy != "" {
		state = payload.AlertAcknowledged
	}
	return map[string]string{signals.AttrStatus: state, signals.AttrSubmitter: a.Submitter, signals.AttrProfile: a.Profile}
}

// IsOpenAlert reports whether a workflow is an alert that nobody has acknowledged. That of a denial need not be running.
func IsOpenAlert(info *workflowpb.WorkflowExecutionInfo) bool {
	return info.GetType().GetName() == payload.AlertWorkflow && Attribute(info, signals.AttrStatus) == payload.AlertOpen &&
		(Open(info) || info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED)
}

// RaiseAlert logs and raises an alert that comes from no workflow. Its message must hold no untrusted text.
func (c *Conn) RaiseAlert(ctx context.Context, alert signals.Alert) error {
	alert.RaisedAt = time.Now().UTC()
	if err := c.Alert(ctx, payload.AlertInput{Alert: alert}); err != nil {
		return err
	}
	c.LogAlert(alert)
	return nil
}

// LogAlert writes an alert to the log.
func (c *Conn) LogAlert(alert signals.Alert) {
	c.Log.Warn("alert", zap.String("id", alert.ID), zap.String("kind", string(alert.Kind)), zap.String("message", alert.Message),
		zap.String("block", alert.Block), zap.String("session", alert.Session), zap.String("submitter", alert.Submitter), zap.String("profile", alert.Profile))
}
