package workflows

import (
	"errors"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// quietAttempts is how often a cleanup may fail, over about 15 seconds, before the operator hears of it.
const quietAttempts = 7

func runCleanup(ctx workflow.Context, in payload.CleanupInput) error {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	cleanUp(ctx, in.Route, payload.Cleanup, in, signals.Alert{ID: in.Block, Block: in.Block, Profile: in.Profile})
	return nil
}

// cleanUp retries a removal until it succeeds, and raises an alert if it keeps failing.
// It gives up on a dead host, whose sweep does the same work if it returns.
func cleanUp(ctx workflow.Context, route payload.Route, activity string, input any, alert signals.Alert) {
	quiet := activityOptions(route)
	quiet.RetryPolicy.MaximumAttempts = quietAttempts
	err := call(ctx, quiet, activity, input, nil)
	if err == nil {
		return
	}
	alert.ID, alert.Kind = alert.ID+"."+string(signals.AlertCleanup), signals.AlertCleanup
	alert.Message = "a sandbox could not be removed, because its host does not answer: the host removes it when it returns"
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		alert.Message = "a sandbox could not be removed, and removal is being retried: " + failure.Message()
	}
	if raiseAlert(ctx, alert, nil); !unanswered(err) {
		_ = call(ctx, activityOptions(route), activity, input, nil)
	}
}
