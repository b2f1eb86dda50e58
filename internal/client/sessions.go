package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	updatepb "go.temporal.io/api/update/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// OpenSession opens a session, or returns the caller's open one of that name.
func (c *Client) OpenSession(ctx context.Context, name, profile string) (s signals.Session, err error) {
	if err := signals.CheckName("session name", name); err != nil {
		return s, errorf(codes.InvalidArgument, "%v", err)
	}
	_, err = c.service.StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
		WorkflowId: signals.SessionID(name), WorkflowType: &commonpb.WorkflowType{Name: signals.SessionWorkflow}, Input: temporal.Payloads(signals.SessionRequest{Profile: profile}),
	})
	if err != nil {
		return s, err
	}
	err = poll(ctx, func() (bool, error) {
		s, err = c.Session(ctx, name)
		return s.Status != signals.SessionOpening, err
	})
	if err == nil && s.Status == signals.SessionClosed {
		err = errorf(codes.FailedPrecondition, "the session %s could not be opened: %s", name, s.Reason)
	}
	return s, err
}

// Session returns a session's current state.
func (c *Client) Session(ctx context.Context, name string) (signals.Session, error) {
	info, err := c.describe(ctx, signals.SessionID(name))
	if err != nil {
		return signals.Session{}, err
	}
	return temporal.Session(info).Session, nil
}

func (c *Client) sessions(ctx context.Context, all bool) pager[signals.Session] {
	condition := temporal.IsRunning
	if all {
		condition = "ExecutionStatus != 'ContinuedAsNew'"
	}
	return rows(ctx, c, temporal.Query(signals.SessionWorkflow, condition), func(info *workflowpb.WorkflowExecutionInfo) signals.Session { return temporal.Session(info).Session })
}

// Sessions lists up to limit sessions: those not closed or, with all, closed ones after them.
func (c *Client) Sessions(ctx context.Context, all bool, limit int) ([]signals.Session, error) {
	return c.sessions(ctx, all).upTo(limit)
}

// IdleSessions lists the sessions that have been unused for that long, and have no unfinished block.
func (c *Client) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	list, err := Fetch[struct{ Sessions []signals.IdleSession }](ctx, c, http.MethodGet, "/v1/idle-sessions", url.Values{"for": {idle.String()}})
	return list.Sessions, err
}

// Openings lists the sessions that have had a name, the latest first.
func (c *Client) Openings(ctx context.Context, name string) ([]signals.Session, error) {
	query := temporal.Query(signals.SessionWorkflow, temporal.Equals(signals.AttrSession, name), "ExecutionStatus != 'ContinuedAsNew'")
	return rows(ctx, c, query, func(info *workflowpb.WorkflowExecutionInfo) signals.Session { return temporal.Session(info).Session }).upTo(maxPage)
}

// SessionPage is one page of Sessions, with the token of the next.
func (c *Client) SessionPage(ctx context.Context, all bool, size int, token []byte) ([]signals.Session, []byte, error) {
	return c.sessions(ctx, all)(size, token)
}

// RestartSession clears a session, once any running block has ended. Its waiting blocks are skipped.
func (c *Client) RestartSession(ctx context.Context, name string) (s signals.Session, err error) {
	request := &workflowservice.UpdateWorkflowExecutionRequest{
		WorkflowExecution: execution(signals.SessionID(name)),
		WaitPolicy:        &updatepb.WaitPolicy{LifecycleStage: enumspb.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED},
		Request:           &updatepb.Request{Meta: &updatepb.Meta{UpdateId: rand.Text()}, Input: &updatepb.Input{Name: signals.SessionRestart}},
	}
	for { // repeating the request with the same update ID polls the same restart
		response, err := c.service.UpdateWorkflowExecution(ctx, request)
		if err != nil {
			return s, err
		}
		if failure := response.GetOutcome().GetFailure(); failure != nil {
			for failure.GetCause() != nil {
				failure = failure.GetCause()
			}
			return s, errorf(codes.FailedPrecondition, "the session %s could not be restarted: %s", name, failure.GetMessage())
		}
		if success := response.GetOutcome().GetSuccess(); success != nil {
			err := json.Unmarshal(temporal.First(success), &s)
			return s, err
		}
	}
}

// CloseSession closes a session, and returns once any running block has ended and the sandbox is gone.
func (c *Client) CloseSession(ctx context.Context, name string) (signals.Session, error) {
	if err := c.signal(ctx, signals.SessionID(name), signals.SessionClose, nil); err != nil {
		return signals.Session{}, err
	}
	// Follow this run alone, since the name may be opened again as soon as it ends.
	var info *workflowpb.WorkflowExecutionInfo
	err := poll(ctx, func() (_ bool, err error) {
		info, err = c.describe(ctx, signals.SessionID(name))
		return err == nil, err
	})
	if err != nil {
		return signals.Session{}, err
	}
	if _, err := c.lastEvent(ctx, info.GetExecution()); err != nil {
		return signals.Session{}, err
	}
	if info, err = c.describeRun(ctx, info.GetExecution()); err != nil {
		return signals.Session{}, err
	}
	return temporal.Session(info).Session, nil
}
