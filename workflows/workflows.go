// Package workflows is Countersign's deterministic workflow code. It reaches
// no backend and does no I/O.
//
// Waiting workflows and stored histories outlive releases. Any change to what
// a workflow does goes behind workflow.GetVersion, and the histories in
// testdata must go on replaying.
package workflows

import (
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// registry is a worker, a replayer or a test environment.
type registry interface {
	RegisterWorkflowWithOptions(w any, options workflow.RegisterOptions)
}

// Register adds the workflows to r. A replayer needs no keys, since each
// verdict on a stamp is in the history.
func Register(r registry, keys signature.Keys) {
	r.RegisterWorkflowWithOptions(blocks{keys}.run, workflow.RegisterOptions{Name: signals.BlockWorkflow})
	r.RegisterWorkflowWithOptions(runSession, workflow.RegisterOptions{Name: signals.SessionWorkflow})
	r.RegisterWorkflowWithOptions(runCleanup, workflow.RegisterOptions{Name: payload.CleanupWorkflow})
	r.RegisterWorkflowWithOptions(runAlert, workflow.RegisterOptions{Name: payload.AlertWorkflow})
	r.RegisterWorkflowWithOptions(runHalt, workflow.RegisterOptions{Name: payload.HaltWorkflow})
	r.RegisterWorkflowWithOptions(runHost, workflow.RegisterOptions{Name: payload.HostWorkflow})
}

// runHost is a host's registration, which stands while this workflow runs.
func runHost(ctx workflow.Context) error { return workflow.Sleep(ctx, payload.RegistrationLife) }

const (
	// heartbeatTimeout is how soon a dead worker is noticed.
	heartbeatTimeout = 8 * time.Second
	// quickPrepare is how long Prepare may hold up a workflow task.
	quickPrepare = 2 * time.Second
	// longestPrepare bounds all tries to prepare a block: a pull, a wait for a host with a free slot, and any failures.
	longestPrepare = time.Hour
	// lastChance is how long a host that seems dead is given to take one more activity.
	lastChance = 20 * time.Second
	// longest only has to exceed every wait for a turn, pull or run. Heartbeats find the failures.
	longest = 400 * 24 * time.Hour
)

// sharedQueue is the route to whichever process runs the workflows.
var sharedQueue = payload.Route{Queue: signals.TaskQueue}

// activityOptions returns options for an activity that is retried until it succeeds, or its host stops taking activities.
func activityOptions(route payload.Route) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		TaskQueue: route.Queue, ScheduleToStartTimeout: route.HostTimeout, StartToCloseTimeout: longest, HeartbeatTimeout: heartbeatTimeout,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 250 * time.Millisecond, MaximumInterval: 30 * time.Second},
	}
}

// unanswered reports whether an activity failed because no worker took its last attempt.
func unanswered(err error) bool {
	timeout, ok := errors.AsType[*temporal.TimeoutError](err)
	return ok && timeout.TimeoutType() == enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START
}

// call runs an activity. If the host takes none in time, it asks once more: Temporal itself may have been away or suspended.
func call(ctx workflow.Context, options workflow.ActivityOptions, activity string, input, result any) error {
	err := workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity, input).Get(ctx, result)
	if unanswered(err) && ctx.Err() == nil && workflow.GetVersion(ctx, "ask-once-more", workflow.DefaultVersion, 1) == 1 {
		options.ScheduleToStartTimeout = min(options.ScheduleToStartTimeout, lastChance)
		err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity, input).Get(ctx, result)
	}
	return err
}

// begin is call in the background, for an activity that answers with a result.
func begin(ctx workflow.Context, options workflow.ActivityOptions, activity string, input any) workflow.Future {
	future, settable := workflow.NewFuture(ctx)
	workflow.Go(ctx, func(ctx workflow.Context) {
		var answer payload.Result
		err := call(ctx, options, activity, input, &answer)
		settable.Set(answer, err)
	})
	return future
}

// keyword sets a search attribute.
func keyword(name, value string) temporal.SearchAttributeUpdate {
	return temporal.NewSearchAttributeKeyKeyword(name).ValueSet(value)
}

// receiveRaw takes a signal without decoding it. A typed receive would drop a
// malformed one and go on blocking, so that no timer could fire.
func receiveRaw(channel workflow.ReceiveChannel) (data []byte, ok bool) {
	var raw converter.RawValue
	ok = channel.ReceiveAsync(&raw)
	return raw.Payload().GetData(), ok
}

// drain empties a channel whose signals carry nothing, and reports whether it held any.
func drain(channel workflow.ReceiveChannel) (held bool) {
	for {
		if _, ok := receiveRaw(channel); !ok {
			return held
		}
		held = true
	}
}
