package workflows

import (
	"errors"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// quietAttempts is how often a cleanup may fail, over about 15 seconds, before the operator hears of it.
const quietAttempts = 7

func runCleanup(ctx workflow.Context, in wire.CleanupInput) error {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	cleanUp(ctx, in.Queue, wire.Cleanup, in, signals.Alert{ID: in.Block, Block: in.Block, Profile: in.Profile})
	return nil
}

// cleanUp retries a removal until it succeeds, and raises an alert if it keeps failing.
func cleanUp(ctx workflow.Context, queue, activity string, input any, alert signals.Alert) {
	quiet := onLiveHost(queue)
	quiet.RetryPolicy.MaximumAttempts = quietAttempts
	err := call(ctx, quiet, activity, input, nil)
	if err == nil {
		return
	}
	why := "its host does not answer"
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		why = failure.Message()
	}
	alert.ID, alert.Kind = alert.ID+"."+string(signals.AlertCleanup), signals.AlertCleanup
	alert.Message = "a sandbox could not be removed, and removal is being retried: " + why
	raiseAlert(ctx, alert, nil)
	_ = call(ctx, onQueue(queue), activity, input, nil) // it returns only on success
}
