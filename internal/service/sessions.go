package service

import (
	"context"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Session returns a session as it stands.
func (s *Service) Session(ctx context.Context, name string) (signals.Session, error) {
	return s.temporal.Session(ctx, name)
}

// Open opens a session for the caller or, if that is an operator, for the agent that the request names.
func (s *Service) Open(ctx context.Context, name string, request signals.SessionRequest) (signals.Session, error) {
	if request.For == "" && !request.AllowDownloads {
		return s.OpenSession(ctx, name, request.Profile)
	} else if err := need(ctx, "hand a session to an agent", auth.Operator); err != nil {
		return signals.Session{}, err
	}
	agent, err := s.agent(request.For)
	if err != nil {
		return signals.Session{}, err
	} else if agent.Expired() {
		return signals.Session{}, apierror.Invalid("the token of %s has expired: see `countersign token rotate`", agent.Name)
	} else if err := signals.CheckName("session name", name); err != nil {
		return signals.Session{}, apierror.Invalid("%v", err)
	}
	request.For = ""
	asOwner := auth.WithCaller(ctx, auth.Caller{Name: agent.Name, Roles: []auth.Role{auth.Orchestrator, auth.Operator}})
	if !request.AllowDownloads {
		return s.temporal.OpenSession(asOwner, name, request)
	}
	var opened signals.Session
	err = s.recordAct(ctx, "handover", audit.Event{Kind: "downloads_allowed", Session: name, Name: agent.Name}, func() (_ string, err error) {
		opened, err = s.temporal.OpenSession(asOwner, name, request)
		return "", err
	})
	return opened, err
}

// Sessions lists the sessions that have not closed and, with all, the closed ones after them. With a name, it lists each opening of that.
func (s *Service) Sessions(ctx context.Context, name string, all bool, page Page) (sessions []signals.Session, next string, err error) {
	conditions := []string{temporal.IsRunning}
	if all {
		conditions[0] = "ExecutionStatus != 'ContinuedAsNew'"
	}
	if name != "" {
		conditions = append(conditions, temporal.Equals(signals.AttrSession, name))
	}
	return list(ctx, s, temporal.Query(signals.SessionWorkflow, conditions...), page, func(info *workflowpb.WorkflowExecutionInfo) (signals.Session, bool) {
		return temporal.Session(info).Session, true
	})
}

// IdleSessions lists the sessions that have been unused for that long, and have no unfinished block.
func (s *Service) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	if err := need(ctx, "list idle sessions", auth.Operator); err != nil {
		return nil, err
	}
	return s.fleet.IdleSessions(ctx, idle)
}
