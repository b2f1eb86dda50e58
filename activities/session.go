package activities

import (
	"context"
	"errors"
	"time"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

func (a operation) openSession(_ context.Context, in payload.SessionInput) (payload.SessionReport, error) {
	if _, stop := a.profile(in.Session.Profile, in.Session.Owner); stop != nil {
		return payload.SessionReport{Status: signals.SessionClosed, Reason: stop.Reason}, nil
	}
	s, err := a.host.Open(ledger.Session{Name: in.Session.Name, Owner: in.Session.Owner, Profile: in.Session.Profile, Opening: in.Opening})
	return payload.SessionReport{Status: s.Status, Reason: s.Reason, Host: a.host.ID(), Route: a.Route, IdleIn: a.idleIn(s, time.Now()), HostPatience: hostPatience}, err
}

// checkSession works out how long a session has left. Blocks never report to
// the session's workflow, which keeps that off their path and its history short.
func (a operation) checkSession(ctx context.Context, in payload.SessionInput) (payload.SessionReport, error) {
	s, err := a.host.Ledger.Session(in.Session.Name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && s.Opening != in.Opening {
		return payload.SessionReport{Status: signals.SessionClosed, Reason: "its host no longer knows it"}, nil
	} else if err != nil {
		return payload.SessionReport{}, err
	}
	unfinished, err := a.host.Unfinished(ctx, s.Name)
	busy, used := unfinished > 0, a.host.IdleSince(s)
	if busy {
		used = time.Now()
	}
	return payload.SessionReport{Status: s.Status, Reason: s.Reason, Profile: s.Profile, Busy: busy, IdleIn: a.idleIn(s, used), HostPatience: hostPatience}, err
}

// hostPatience has a session wait for its host for good.
const hostPatience = 100 * 365 * 24 * time.Hour

// idleIn is how long a session may stay unused. One that has no limit asks daily, in case the operator has set one.
func (a operation) idleIn(s ledger.Session, used time.Time) time.Duration {
	if limit := a.host.IdleLimit(s); limit > 0 {
		return time.Until(used.Add(limit))
	}
	return 24 * time.Hour
}

func (a operation) restartSession(ctx context.Context, in payload.SessionInput) (none, error) {
	if err := a.host.Restart(ctx, in.Session.Name, in.Generation); err != nil {
		return nil, errors.New(a.host.Secrets.String(err.Error()))
	}
	return nil, nil
}

func (a operation) closeSession(ctx context.Context, in payload.SessionInput) (none, error) {
	return nil, a.host.CloseSession(ctx, in.Session.Name, in.Opening, in.Session.Reason)
}
