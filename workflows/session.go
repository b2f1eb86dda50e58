package workflows

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// sessionHistory is the length of history at which a session continues as new.
const sessionHistory = 1000

// session is one session's workflow. It owns the sandbox's life and hears nothing of the blocks that run in it.
type session struct {
	payload.SessionInput
	closes, drains, rechecks workflow.ReceiveChannel
	// restarted prompts a check after a restart.
	restarted bool
}

func runSession(ctx workflow.Context, in payload.SessionInput) (signals.Session, error) {
	s := &session{
		SessionInput: in,
		closes:       workflow.GetSignalChannelWithOptions(ctx, signals.SessionClose, workflow.SignalChannelOptions{Description: "Close the session and remove its sandbox."}),
		drains:       workflow.GetSignalChannel(ctx, payload.DrainSignal),
		rechecks:     workflow.GetSignalChannel(ctx, payload.RecheckSignal),
	}
	if workflow.GetInfo(ctx).WorkflowExecution.ID != signals.SessionID(in.Session.Name) {
		return signals.Session{}, errors.New("a session must be started at the server's address, with an orchestrator's token")
	}
	if err := workflow.SetUpdateHandlerWithOptions(ctx, signals.SessionRestart, s.restart, workflow.UpdateHandlerOptions{Description: "Clear the session's files and state."}); err != nil {
		return signals.Session{}, err
	}
	uncancellable, _ := workflow.NewDisconnectedContext(ctx)
	report := payload.SessionReport{Status: in.Session.Status}
	if s.Opening == "" {
		s.Opening = shortHash(workflow.GetInfo(ctx).OriginalRunID)
		report = s.open(ctx)
		s.Session.Host, s.Route, s.HostPatience = report.Host, report.Route, report.HostPatience
		s.record(ctx, report.Status, report.Reason)
	}
	reason := report.Reason
	if report.Status != signals.SessionClosed {
		if reason = s.serve(ctx, report.IdleIn); reason == "" {
			return signals.Session{}, workflow.NewContinueAsNewError(ctx, signals.SessionWorkflow, s.SessionInput)
		}
	}
	s.Session.ClosedAt = new(now(ctx))
	s.record(uncancellable, signals.SessionClosed, reason)
	if s.Queue != "" {
		alert := signals.Alert{ID: s.Session.Name + "." + s.Opening, Session: s.Session.Name, Submitter: s.Session.Owner, Profile: s.Session.Profile}
		cleanUp(uncancellable, s.Route, payload.CloseSession, s.SessionInput, alert)
	}
	err := workflow.Await(uncancellable, func() bool { return workflow.AllHandlersFinished(ctx) })
	for _, late := range []workflow.ReceiveChannel{s.closes, s.drains, s.rechecks} {
		drain(late)
	}
	return s.Session, err
}

// open finds the session a host. That may wait for room, so a close ends it too.
// A host that opened the session unheard closes it in its sweep.
func (s *session) open(ctx workflow.Context) payload.SessionReport {
	opening, cancel := workflow.WithCancel(ctx)
	defer cancel()
	report := payload.SessionReport{Route: sharedQueue, Redirect: true}
	for report.Redirect {
		answer := workflow.ExecuteActivity(workflow.WithActivityOptions(opening, activityOptions(report.Route)), payload.OpenSession, s.SessionInput)
		report = payload.SessionReport{}
		if workflow.Await(ctx, func() bool { return answer.IsReady() || s.closes.Len() > 0 }) != nil || ctx.Err() != nil {
			return payload.SessionReport{Status: signals.SessionClosed, Reason: sessionCancelled}
		} else if !answer.IsReady() {
			by, _ := receiveBy(s.closes)
			return payload.SessionReport{Status: signals.SessionClosed, Reason: payload.ClosedBy(by)}
		} else if answer.Get(ctx, &report) != nil {
			return payload.SessionReport{Status: signals.SessionClosed, Reason: hostSilent}
		}
	}
	return report
}

// Reasons for a close.
const (
	sessionCancelled = "its workflow was cancelled"
	hostSilent       = "its host does not answer"
)

// serve returns why the session must close, or "" if it should continue as new.
func (s *session) serve(ctx workflow.Context, wait time.Duration) string {
	signalled := func() bool { return s.closes.Len()+s.drains.Len()+s.rechecks.Len() > 0 || s.restarted }
	for pause := 50 * time.Millisecond; ; {
		if wait > 0 {
			_, _ = workflow.AwaitWithTimeout(ctx, wait, signalled) // a cancellation is seen below
		}
		if ctx.Err() != nil {
			return sessionCancelled
		} else if by, ok := receiveBy(s.closes); ok {
			return payload.ClosedBy(by)
		}
		for s.drains.Len() > 0 {
			by, _ := receiveBy(s.drains)
			s.Draining = s.Draining || by == s.Session.Owner
		}
		drain(s.rechecks)
		s.restarted = false

		var report payload.SessionReport
		err := call(ctx, activityOptions(s.Route), payload.CheckSession, s.SessionInput, &report)
		switch wait = report.IdleIn; {
		case ctx.Err() != nil || s.restarted:
			wait = 0
			continue
		case err != nil:
			// Hourly, so that a return is noticed and a later silence counts anew.
			if wait = min(s.patienceLeft(ctx), time.Hour); wait <= 0 {
				return hostSilent
			}
			report = payload.SessionReport{Status: s.Session.Status, HostPatience: s.HostPatience}
		case report.Status == signals.SessionClosed:
			return report.Reason
		case s.Draining && !report.Busy:
			return payload.ClosedBatch
		case report.IdleIn <= 0:
			return payload.ClosedIdle
		case s.Draining:
			wait, pause = min(wait, pause), min(2*pause, time.Hour)
		}
		if s.HostPatience = report.HostPatience; err == nil {
			s.HostSilentSince = time.Time{}
		}
		moved := report.Profile != "" && report.Profile != s.Session.Profile && workflow.GetVersion(ctx, "session-move", workflow.DefaultVersion, 1) == 1
		if moved {
			s.Session.Profile = report.Profile
			if err := workflow.UpsertTypedSearchAttributes(ctx, keyword(signals.AttrProfile, report.Profile)); err != nil {
				workflow.GetLogger(ctx).Error("the session's profile is not searchable", "error", err)
			}
		}
		if moved || report.Status != s.Session.Status {
			s.record(ctx, report.Status, report.Reason)
		}
		if info := workflow.GetInfo(ctx); (info.GetCurrentHistoryLength() > sessionHistory || info.GetContinueAsNewSuggested()) && !signalled() && workflow.AllHandlersFinished(ctx) {
			return ""
		}
	}
}

// patienceLeft is how much longer the session waits for a host that does not answer.
func (s *session) patienceLeft(ctx workflow.Context) time.Duration {
	if s.Draining && workflow.GetVersion(ctx, "wait-for-host", workflow.DefaultVersion, 1) != 1 {
		return 0
	} else if s.HostSilentSince.IsZero() {
		s.HostSilentSince = now(ctx)
	}
	return s.HostSilentSince.Add(s.HostPatience).Sub(now(ctx))
}

func (s *session) restart(ctx workflow.Context) (signals.Session, error) {
	if err := workflow.Await(ctx, func() bool { return s.Session.Status != signals.SessionOpening }); err != nil {
		return s.Session, err
	}
	if s.Session.Status != signals.SessionClosed {
		in := s.SessionInput
		in.Generation = shortHash(s.Opening + workflow.GetCurrentUpdateInfo(ctx).ID)
		options := activityOptions(s.Route)
		options.RetryPolicy.MaximumAttempts = 4
		if err := call(ctx, options, payload.RestartSession, in, nil); err != nil {
			return s.Session, err
		}
	}
	if s.Session.Status == signals.SessionClosed {
		return s.Session, temporal.NewApplicationError("the session is closed: open it again", "Closed")
	}
	s.Session.Restarts, s.Session.RestartedAt = s.Session.Restarts+1, now(ctx)
	s.restarted = true
	s.record(ctx, signals.SessionOpen, "")
	return s.Session, nil
}

// record puts the session where clients and other hosts read it without a query.
func (s *session) record(ctx workflow.Context, status signals.SessionStatus, reason string) {
	s.Session.Status, s.Session.Reason = status, reason
	err := errors.Join(
		workflow.UpsertMemo(ctx, map[string]any{payload.MemoKey: s.SessionInput}),
		workflow.UpsertTypedSearchAttributes(ctx, keyword(signals.AttrStatus, string(status)), keyword(signals.AttrHost, s.Session.Host)))
	if err != nil {
		workflow.GetLogger(ctx).Error("the session's status is not recorded", "error", err)
	}
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// receiveBy takes a signal that names its sender, if there is one.
func receiveBy(channel workflow.ReceiveChannel) (name string, ok bool) {
	data, ok := receiveRaw(channel)
	var by payload.By
	_ = json.Unmarshal(data, &by)
	return by.Name, ok
}
