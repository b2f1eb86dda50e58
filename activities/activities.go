// Package activities is everything that Countersign's workflows do to the
// world: prepare a block, gate and execute it, collect its result, clean up,
// and raise alerts.
package activities

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
)

// Shared are the activities that belong to no host. All fields are required.
type Shared struct {
	Cluster *temporal.Conn
	Tokens  *auth.Tokens
	Secrets *secret.Set
	Log     *zap.Logger
}

// Register adds the activities to the worker that runs the workflows.
func (a *Shared) Register(r worker.ActivityRegistry) {
	register(r, map[string]any{
		payload.Alert:       withHeartbeat(a.alert),
		payload.Notify:      notify,
		payload.Wake:        withHeartbeat(a.wake),
		payload.CheckBatch:  withHeartbeat(a.checkBatch),
		payload.CheckTokens: a.checkTokens,
	})
}

// OnHost are the activities that only one host can do. All fields are required.
type OnHost struct {
	Host    *runner.Runner
	Cluster *temporal.Conn
	// Keys verify approvals.
	Keys auth.KeyFile
	// Route reaches the worker that they are registered with.
	Route payload.Route
}

// operation is one call of an activity. It sees the same settings from its start to its end, so what the gate has checked is what runs.
type operation struct {
	*OnHost
	host runner.Op
}

func onHost[In, Out any](a *OnHost, do func(operation, context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return withHeartbeat(func(ctx context.Context, in In) (Out, error) { return do(operation{a, a.Host.Begin()}, ctx, in) })
}

// Register adds the activities to the host's worker.
func (a *OnHost) Register(r worker.ActivityRegistry) {
	register(r, map[string]any{
		payload.Prepare:        onHost(a, operation.prepare),
		payload.Recheck:        onHost(a, operation.recheck),
		payload.AwaitTurn:      onHost(a, operation.queue),
		payload.Execute:        onHost(a, operation.execute),
		payload.Collect:        onHost(a, operation.collect),
		payload.Cleanup:        onHost(a, operation.cleanup),
		payload.OpenSession:    onHost(a, operation.openSession),
		payload.CheckSession:   onHost(a, operation.checkSession),
		payload.RestartSession: onHost(a, operation.restartSession),
		payload.CloseSession:   onHost(a, operation.closeSession),
	})
}

func register(r worker.ActivityRegistry, byName map[string]any) {
	for name, fn := range byName {
		r.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
}

// heartbeatInterval is also how long a cancellation takes to arrive, since it comes in a heartbeat's reply.
// Stopping a running block does not wait for that.
const heartbeatInterval = time.Second

// withHeartbeat makes an activity heartbeat while it runs. Its context ends with
// runner.ErrCancel if the workflow cancelled it, and with another cause if the
// worker is stopping or has lost touch with Temporal.
func withHeartbeat[In, Out any](do func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(outer context.Context, in In) (Out, error) {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(outer))
		defer cancel(nil)
		go func() {
			ticker := time.NewTicker(heartbeatInterval)
			defer ticker.Stop()
			for ctx.Err() == nil {
				select {
				case <-ticker.C:
					activity.RecordHeartbeat(outer)
				case <-ctx.Done():
				case <-outer.Done():
					cause := context.Cause(outer)
					if sdktemporal.IsCanceledError(cause) {
						cause = runner.ErrCancel
					}
					cancel(cause)
				}
			}
		}()
		return do(ctx, in)
	}
}

// none is the result of an activity that has nothing to say.
type none = *struct{}

func (a operation) cleanup(ctx context.Context, in payload.CleanupInput) (none, error) {
	return nil, a.host.Cleanup(ctx, in.Block)
}
