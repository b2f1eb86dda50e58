package service

import (
	"context"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Session returns a session as it stands.
func (s *Service) Session(ctx context.Context, name string) (signals.Session, error) {
	return s.temporal.Session(ctx, name)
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
	if err := auth.Need(callerOf(ctx), "list idle sessions", auth.Operator); err != nil {
		return nil, err
	}
	return s.fleet.IdleSessions(ctx, idle)
}
