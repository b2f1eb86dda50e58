package api

import (
	"cmp"
	"context"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// The routes for sessions, alerts and halts.

func (a *API) getSession(ctx context.Context, r request) (any, error) {
	return a.Service.Session(ctx, r.PathValue("name"))
}

func (a *API) putSession(ctx context.Context, r request, body signals.SessionRequest) (any, error) {
	return a.Service.Open(ctx, r.PathValue("name"), body)
}

func (a *API) listSessions(ctx context.Context, r request) (any, error) {
	page, err := r.page(service.MaxPage)
	if err != nil {
		return nil, err
	}
	sessions, next, err := a.Service.Sessions(ctx, "", r.query("all") == "true", page)
	return sessionPage{sessions, next}, err
}

func (a *API) listIdleSessions(ctx context.Context, r request) (any, error) {
	idle, err := config.ParseDuration(cmp.Or(r.query("for"), "1s"))
	if err != nil {
		return nil, apierror.Invalid("for: %v", err)
	}
	sessions, err := a.Service.IdleSessions(ctx, idle)
	return idleList{sessions}, err
}

func (a *API) listAlerts(ctx context.Context, r request) (any, error) {
	page, err := r.page(service.MaxPage)
	if err != nil {
		return nil, err
	}
	alerts, next, err := a.Service.Alerts(ctx, r.query("submitter"), r.query("all") == "true", page)
	return alertPage{alerts, next}, err
}

func (a *API) acknowledge(ctx context.Context, r request) (any, error) {
	return done{}, a.Service.Acknowledge(ctx, r.PathValue("id"))
}

func (a *API) listHalts(ctx context.Context, _ request) (any, error) {
	halts, _, err := a.Service.Trouble(ctx)
	return haltList{halts}, err
}

func (a *API) resume(ctx context.Context, r request) (any, error) {
	return done{}, a.Service.Resume(ctx, signals.HaltScope(r.PathValue("scope")), r.PathValue("name"), time.Time{})
}
