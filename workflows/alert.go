package workflows

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func raiseAlert(ctx workflow.Context, alert signals.Alert, halt *signals.Halt) {
	alert.RaisedAt = now(ctx)
	_ = call(ctx, activityOptions(sharedQueue), payload.Alert, payload.AlertInput{Alert: alert, Halt: halt}, nil) // it returns only on success
}

// awaitOperator waits for a signal that names its sender. A cancellation is no substitute for it.
func awaitOperator(ctx workflow.Context, signal string) string {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	channel := workflow.GetSignalChannel(ctx, signal)
	_ = workflow.Await(ctx, func() bool { return channel.Len() > 0 })
	name, _ := receiveBy(channel)
	drain(channel)
	return cmp.Or(name, "someone behind the door")
}

// runAlert is an alert, which is open until an operator acknowledges it. Denials are many and are seldom acknowledged, so
// the workflow of one ends at once. Its acknowledgement is a second run, which the door starts.
func runAlert(ctx workflow.Context, in payload.AlertInput) (signals.Alert, error) {
	var posted workflow.Future
	if in.Webhook {
		options := activityOptions(sharedQueue)
		options.ScheduleToCloseTimeout, options.RetryPolicy.MaximumInterval = 24*time.Hour, 10*time.Minute
		posted = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), payload.Notify, in.Alert)
	}
	if in.Alert.Kind == signals.AlertDenied && workflow.GetVersion(ctx, "closed-denials", workflow.DefaultVersion, 1) == 1 {
		acknowledgements := workflow.GetSignalChannel(ctx, payload.AckSignal)
		_ = workflow.Await(ctx, func() bool { return posted == nil || posted.IsReady() || acknowledgements.Len() > 0 })
		if acknowledgements.Len() == 0 {
			return in.Alert, nil
		}
	}
	in.Alert.AcknowledgedBy = awaitOperator(ctx, payload.AckSignal)
	err := errors.Join(
		workflow.UpsertMemo(ctx, map[string]any{payload.MemoKey: in.Alert}),
		workflow.UpsertTypedSearchAttributes(ctx, keyword(signals.AttrStatus, payload.AlertAcknowledged)))
	if posted != nil {
		_ = posted.Get(ctx, nil) // each failure is in the log
	}
	return in.Alert, err
}

// runHalt is a halt, which applies for as long as this workflow runs. It returns who lifted it.
func runHalt(ctx workflow.Context, halt signals.Halt) (payload.By, error) {
	workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, activityOptions(sharedQueue)), payload.Wake, halt)
	// Only a halt that names its hosts is ever sent this signal.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	hosts, resumes := workflow.GetSignalChannel(ctx, payload.HostSignal), workflow.GetSignalChannel(ctx, payload.ResumeSignal)
	for resumes.Len() == 0 {
		_ = workflow.Await(ctx, func() bool { return hosts.Len()+resumes.Len() > 0 })
		var host string
		if data, ok := receiveRaw(hosts); ok && json.Unmarshal(data, &host) == nil && !halt.Covers(host) {
			halt.Hosts = append(halt.Hosts, host)
			if err := workflow.UpsertMemo(ctx, map[string]any{payload.MemoKey: halt}); err != nil {
				workflow.GetLogger(ctx).Error("the halt's hosts are not recorded", "error", err)
			}
		}
	}
	drain(hosts)
	return payload.By{Name: awaitOperator(ctx, payload.ResumeSignal)}, nil
}
