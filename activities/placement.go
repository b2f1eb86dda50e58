package activities

import (
	"cmp"
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/countersign/countersign/internal/cluster"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/source"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// Placement takes the place of a host on the shared queue, and sends each block and session on to one.
type Placement struct {
	Cluster *cluster.Cluster
	Fleet   *fleet.Fleet
}

// Register adds the activities to the worker that runs the workflows.
func (a *Placement) Register(r worker.ActivityRegistry) {
	register(r, map[string]any{wire.Prepare: beating(a.prepare), wire.OpenSession: beating(a.openSession)})
}

func (a *Placement) prepare(ctx context.Context, in wire.PrepareInput) (plan wire.Plan, err error) {
	plan.Profile, plan.Language = cmp.Or(in.Submission.Profile, signals.DefaultProfile), source.Language(in.Submission.Language)
	// Another host's ledger knows nothing of the first run.
	if err := checkCaller(activity.GetInfo(ctx), in.Run); err != nil {
		plan.Stop = wire.Lost(signals.CauseGateRefused, err.Error())
		return plan, nil //nolint:nilerr // a refusal is a result
	}
	if plan.Stop, err = screen(ctx, a.Cluster, in); plan.Stop != nil || err != nil {
		return plan, err
	}
	place := func() (stop *wire.Result, err error) {
		plan.Route, stop, err = a.Fleet.PlaceBlock(ctx, plan.Profile)
		return stop, err
	}
	if in.Submission.Session == "" {
		plan.Stop, err = place()
	} else {
		var session wire.SessionInput
		if session, plan.Stop, err = findSession(ctx, a.Cluster, in, place); plan.Stop == nil && err == nil {
			plan.Route, plan.Stop = session.Route, a.Fleet.Unknown(ctx, session.Session.Profile) // it may no longer be offered
		}
	}
	plan.Redirect = plan.Stop == nil
	return plan, err
}

func (a *Placement) openSession(ctx context.Context, in wire.SessionInput) (wire.SessionReport, error) {
	route, stop, err := a.Fleet.PlaceSession(ctx, in.Session.Profile)
	if stop != nil {
		return wire.SessionReport{Status: signals.SessionClosed, Reason: stop.Reason}, nil
	}
	return wire.SessionReport{Redirect: true, Route: route}, err
}
