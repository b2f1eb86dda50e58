package workflows

import (
	"cmp"
	"errors"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

func raiseAlert(ctx workflow.Context, alert signals.Alert, halt *signals.Halt) {
	alert.RaisedAt = now(ctx)
	_ = call(ctx, on(shared), wire.Alert, wire.AlertInput{Alert: alert, Halt: halt}, nil) // it returns only on success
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

// runAlert is an alert, which is open until an operator acknowledges it.
func runAlert(ctx workflow.Context, in wire.AlertInput) (signals.Alert, error) {
	var posted workflow.Future
	if in.Webhook {
		options := on(shared)
		options.ScheduleToCloseTimeout, options.RetryPolicy.MaximumInterval = 24*time.Hour, 10*time.Minute
		posted = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), wire.Notify, in.Alert)
	}
	in.Alert.AcknowledgedBy = awaitOperator(ctx, wire.AckSignal)
	err := errors.Join(
		workflow.UpsertMemo(ctx, map[string]any{wire.MemoKey: in.Alert}),
		workflow.UpsertTypedSearchAttributes(ctx, keyword(signals.AttrStatus, wire.AlertAcknowledged)))
	if posted != nil {
		_ = posted.Get(ctx, nil) // each failure is in the log
	}
	return in.Alert, err
}

// runHalt is a halt, which applies for as long as this workflow runs. It returns who lifted it.
func runHalt(ctx workflow.Context, halt signals.Halt) (wire.By, error) {
	workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, on(shared)), wire.Wake, halt)
	return wire.By{Name: awaitOperator(ctx, wire.ResumeSignal)}, nil
}
