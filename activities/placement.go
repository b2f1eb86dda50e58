package activities

import (
	"cmp"
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Placement takes the place of a host on the shared queue, and sends each block and session on to one.
type Placement struct {
	Cluster *temporal.Conn
	Fleet   Fleet
}

// Fleet is the hosts of a cluster. Each method's result, if it is not nil, ends the block.
type Fleet interface {
	// Unknown checks that some host offers a profile.
	Unknown(ctx context.Context, profile string) *payload.Result
	// OtherRelease checks that a host's worker can work with this server.
	OtherRelease(host string) *payload.Result
	// PlaceBlock and PlaceSession wait for a host that has room.
	PlaceBlock(ctx context.Context, profile string) (payload.Route, *payload.Result, error)
	PlaceSession(ctx context.Context, profile, preferredHost string) (payload.Route, *payload.Result, error)
}

// Register adds the activities to the worker that runs the workflows.
func (a *Placement) Register(r worker.ActivityRegistry) {
	register(r, map[string]any{payload.Prepare: withHeartbeat(a.prepare), payload.OpenSession: withHeartbeat(a.openSession)})
}

func (a *Placement) prepare(ctx context.Context, in payload.PrepareInput) (plan payload.Plan, err error) {
	plan.Profile, plan.Language = cmp.Or(in.Submission.Profile, signals.DefaultProfile), code.Language(in.Submission.Language)
	// Another host's ledger knows nothing of the first run.
	if err := checkCaller(activity.GetInfo(ctx), in.Run); err != nil {
		plan.Stop = payload.Lost(signals.CauseGateRefused, err.Error())
		return plan, nil //nolint:nilerr // a refusal is a result
	}
	if plan.Stop, err = checkSubmission(ctx, a.Cluster, in); plan.Stop != nil || err != nil {
		return plan, err
	}
	place := func() (stop *payload.Result, err error) {
		plan.Route, stop, err = a.Fleet.PlaceBlock(ctx, plan.Profile)
		return stop, err
	}
	if in.Submission.Session == "" {
		plan.Stop, err = place()
	} else {
		var session payload.SessionInput
		if session, plan.Stop, err = findSession(ctx, a.Cluster, in, place); plan.Stop == nil && err == nil {
			plan.Route, plan.Stop = session.Route, cmp.Or(a.Fleet.OtherRelease(session.Session.Host), a.Fleet.Unknown(ctx, session.Session.Profile))
		}
	}
	plan.Redirect = plan.Stop == nil
	return plan, err
}

func (a *Placement) openSession(ctx context.Context, in payload.SessionInput) (payload.SessionReport, error) {
	route, stop, err := a.Fleet.PlaceSession(ctx, in.Session.Profile, in.LastHost)
	if stop != nil {
		return payload.SessionReport{Status: signals.SessionClosed, Reason: stop.Reason}, nil
	}
	return payload.SessionReport{Redirect: true, Route: route}, err
}
