package temporal

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	querypb "go.temporal.io/api/query/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Caller is Temporal's API as a token's holder has it, through the door. Its requests name no namespace, since the door fills that in.
type Caller struct {
	workflowservice.WorkflowServiceClient
}

// Through returns a caller that uses a connection to the door.
func Through(door grpc.ClientConnInterface) Caller {
	return Caller{workflowservice.NewWorkflowServiceClient(plainErrors{door})}
}

// plainErrors leaves gRPC's prefix off each error's text.
type plainErrors struct{ grpc.ClientConnInterface }

func (c plainErrors) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	err := c.ClientConnInterface.Invoke(ctx, method, request, reply, options...)
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return apierror.New(status.Code(err), "%s", status.Convert(err).Message())
}

// Latest names the latest run of a workflow.
func Latest(id string) *commonpb.WorkflowExecution {
	return &commonpb.WorkflowExecution{WorkflowId: strings.ToValidUTF8(id, "\ufffd")}
}

// Describe reads a run of a workflow. Unlike a listing, that never lags.
func (c Caller) Describe(ctx context.Context, run *commonpb.WorkflowExecution) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := c.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Execution: run})
	return response.GetWorkflowExecutionInfo(), err
}

// Signal sends a signal to a run of a workflow.
func (c Caller) Signal(ctx context.Context, run *commonpb.WorkflowExecution, name string, content any) error {
	_, err := c.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{WorkflowExecution: run, SignalName: name, Input: Payloads(content)})
	return err
}

// AwaitClose waits for a run of a workflow to close, through restarts of the server, and returns its last event.
func (c Caller) AwaitClose(ctx context.Context, run *commonpb.WorkflowExecution) (event *historypb.HistoryEvent, err error) {
	err = retry.Poll(ctx, func() (bool, error) {
		response, err := c.GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
			Execution: run, WaitNewEvent: true, HistoryEventFilterType: enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT, SkipArchival: true,
		})
		if events := response.GetHistory().GetEvents(); len(events) > 0 {
			event = events[len(events)-1]
		}
		return event != nil, err
	})
	return event, err
}

// State asks a block's workflow for the block, with its output as bytes. It returns nil if the workflow's status meets reject.
func (c Caller) State(ctx context.Context, id string, reject enumspb.QueryRejectCondition) (*payload.State, error) {
	if err := CheckBlockID(id); err != nil {
		return nil, err
	}
	response, err := c.QueryWorkflow(ctx, &workflowservice.QueryWorkflowRequest{
		Execution: Latest(id), Query: &querypb.WorkflowQuery{QueryType: payload.StateQuery}, QueryRejectCondition: reject,
	})
	if err != nil || response.GetQueryRejected() != nil {
		return nil, err
	}
	var state payload.State
	if err := json.Unmarshal(First(response.GetQueryResult()), &state); err != nil {
		return nil, fmt.Errorf("read the block %s: %w", id, err)
	}
	return &state, nil
}

// CheckBlockID refuses what cannot be a block's ID, and so may be another kind of workflow's.
func CheckBlockID(id string) error {
	if signals.CheckName("", id) != nil {
		return apierror.NotFound("there is no block %.80q: see `countersign list`", id)
	}
	return nil
}

// Session returns a session as it stands.
func (c Caller) Session(ctx context.Context, name string) (signals.Session, error) {
	info, err := c.Describe(ctx, Latest(signals.SessionID(name)))
	if err != nil {
		return signals.Session{}, err
	}
	return Session(info).Session, nil
}

// OpenSession opens a session, and waits until it is open.
func (c Caller) OpenSession(ctx context.Context, name string, request signals.SessionRequest) (s signals.Session, err error) {
	_, err = c.StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
		WorkflowId: signals.SessionID(name), WorkflowType: &commonpb.WorkflowType{Name: signals.SessionWorkflow}, Input: Payloads(request),
	})
	if err != nil {
		return s, err
	}
	err = retry.Poll(ctx, func() (bool, error) {
		s, err = c.Session(ctx, name)
		return s.Status != signals.SessionOpening, err
	})
	if err == nil && s.Status == signals.SessionClosed {
		err = apierror.Conflict("the session %s could not be opened: %s", name, s.Reason)
	}
	return s, err
}
