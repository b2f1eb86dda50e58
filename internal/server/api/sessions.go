package api

import (
	"cmp"
	"context"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/signals"
)

// The routes for sessions, alerts and halts.

func onSession(do func(context.Context, string) (signals.Session, error)) func(context.Context, request) (any, error) {
	return func(ctx context.Context, r request) (any, error) { return do(ctx, r.PathValue("name")) }
}

func (a *API) putSession(ctx context.Context, r request) (any, error) {
	var body signals.SessionRequest
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	return a.Client.OpenSession(ctx, r.PathValue("name"), body.Profile)
}

func (a *API) listSessions(ctx context.Context, r request) (any, error) {
	size, token, err := r.page()
	if err != nil {
		return nil, err
	}
	sessions, next, err := a.Client.SessionPage(ctx, r.URL.Query().Get("all") == "true", size, token)
	return sessionPage{sessions, nextPage(next)}, err
}

func (a *API) listIdleSessions(ctx context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "list idle sessions", auth.Operator); err != nil {
		return nil, err
	}
	idle, err := config.ParseDuration(cmp.Or(r.URL.Query().Get("for"), "1s"))
	if err != nil {
		return nil, invalid("for: %v", err)
	}
	sessions, err := a.Fleet.IdleSessions(ctx, idle)
	return idleList{sessions}, err
}

func (a *API) listAlerts(ctx context.Context, r request) (any, error) {
	size, token, err := r.page()
	if err != nil {
		return nil, err
	}
	alerts, next, err := a.Client.AlertPage(ctx, client.AlertFilter{All: r.URL.Query().Get("all") == "true"}, size, token)
	return alertPage{alerts, nextPage(next)}, err
}

func (a *API) acknowledge(ctx context.Context, r request) (any, error) {
	return done{}, a.Client.Acknowledge(ctx, r.PathValue("id"))
}

func (a *API) listHalts(ctx context.Context, _ request) (any, error) {
	halts, err := a.Client.Halts(ctx)
	return haltList{halts}, err
}

func (a *API) resume(ctx context.Context, r request) (any, error) {
	return done{}, a.Client.Resume(ctx, signals.HaltScope(r.PathValue("scope")), r.PathValue("name"))
}
