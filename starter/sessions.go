package starter

import (
	"context"
	"crypto/rand"
	"encoding/json"

	enumspb "go.temporal.io/api/enums/v1"
	updatepb "go.temporal.io/api/update/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// OpenSession opens a session, or returns the caller's open one of that name.
// Unlike Submit it also opens anew, empty, a session that has closed.
func (c *Client) OpenSession(ctx context.Context, name, profile string) (s signals.Session, err error) {
	if err := signals.CheckName("session name", name); err != nil {
		return s, apierror.Invalid("%v", err)
	}
	return c.temporal.OpenSession(ctx, name, signals.SessionRequest{Profile: profile})
}

// RestartSession clears a session, once any running block has ended. Its waiting blocks are skipped.
func (c *Client) RestartSession(ctx context.Context, name string) (s signals.Session, err error) {
	request := &workflowservice.UpdateWorkflowExecutionRequest{
		WorkflowExecution: temporal.Latest(signals.SessionID(name)),
		WaitPolicy:        &updatepb.WaitPolicy{LifecycleStage: enumspb.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED},
		Request:           &updatepb.Request{Meta: &updatepb.Meta{UpdateId: rand.Text()}, Input: &updatepb.Input{Name: signals.SessionRestart}},
	}
	for { // repeating the request with the same update ID polls the same restart
		response, err := c.temporal.UpdateWorkflowExecution(ctx, request)
		if err != nil {
			return s, err
		}
		if failure := response.GetOutcome().GetFailure(); failure != nil {
			for failure.GetCause() != nil {
				failure = failure.GetCause()
			}
			return s, apierror.Conflict("the session %s could not be restarted: %s", name, failure.GetMessage())
		}
		if success := response.GetOutcome().GetSuccess(); success != nil {
			err := json.Unmarshal(temporal.First(success), &s)
			return s, err
		}
	}
}

// CloseSession closes a session, and returns once any running block has ended and the sandbox is gone.
func (c *Client) CloseSession(ctx context.Context, name string) (signals.Session, error) {
	if err := c.temporal.Signal(ctx, temporal.Latest(signals.SessionID(name)), signals.SessionClose, nil); err != nil {
		return signals.Session{}, err
	}
	// Follow this run alone, since the name may be opened again as soon as it ends.
	var info *workflowpb.WorkflowExecutionInfo
	err := retry.Poll(ctx, func() (_ bool, err error) {
		info, err = c.temporal.Describe(ctx, temporal.Latest(signals.SessionID(name)))
		return err == nil, err
	})
	if err != nil {
		return signals.Session{}, err
	}
	if _, err := c.temporal.AwaitClose(ctx, info.GetExecution()); err != nil {
		return signals.Session{}, err
	}
	if info, err = c.temporal.Describe(ctx, info.GetExecution()); err != nil {
		return signals.Session{}, err
	}
	return temporal.Session(info).Session, nil
}
