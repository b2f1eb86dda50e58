package fake

import (
	"context"
	"encoding/json"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	querypb "go.temporal.io/api/query/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Temporal is a server with no workflow code. A block is pending as soon as it is started, and ends at its decision.
// A denial's alert closes at once. Its listings hold nothing but what a test puts in Listed, as if they lagged for ever.
type Temporal struct {
	workflowservice.UnimplementedWorkflowServiceServer
	Address string

	mu     sync.Mutex
	latest map[string]*workflowpb.WorkflowExecutionInfo
	blocks map[string]signals.Block
	listed []*workflowpb.WorkflowExecutionInfo
}

// StartTemporal serves on loopback until the test ends.
func StartTemporal(t testing.TB) *Temporal {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &Temporal{Address: listener.Addr().String(), latest: map[string]*workflowpb.WorkflowExecutionInfo{}, blocks: map[string]signals.Block{}}
	server := grpc.NewServer()
	workflowservice.RegisterWorkflowServiceServer(server, f)
	go server.Serve(listener) //nolint:errcheck // Stop ends it
	t.Cleanup(server.Stop)
	return f
}

func encode(value any) *commonpb.Payload {
	data, _ := json.Marshal(value) // only plain values are given
	return &commonpb.Payload{Data: data}
}

// List has every later listing show a workflow as it is now.
func (f *Temporal) List(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listed = append(f.listed, proto.CloneOf(f.latest[id]))
}

// Terminate ends a workflow behind the server's back.
func (f *Temporal) Terminate(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest[id].Status = enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED
}

func (f *Temporal) setBlock(b signals.Block) {
	info := f.latest[b.ID]
	f.blocks[b.ID] = b
	info.SearchAttributes.IndexedFields[signals.AttrStatus], info.SearchAttributes.IndexedFields[signals.AttrDigest] = encode(b.Status), encode(b.Digest)
	if b.Status.Finished() {
		info.Status = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED
	}
}

// GetSystemInfo implements Temporal's API, as do the methods below.
func (f *Temporal) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (f *Temporal) DescribeNamespace(context.Context, *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	return &workflowservice.DescribeNamespaceResponse{}, nil
}

func (f *Temporal) StartWorkflowExecution(_ context.Context, r *workflowservice.StartWorkflowExecutionRequest) (*workflowservice.StartWorkflowExecutionResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	id := r.GetWorkflowId()
	if f.latest[id] != nil && r.GetWorkflowIdReusePolicy() == enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE {
		return nil, status.Error(codes.AlreadyExists, "")
	}
	run := r.GetRequestId()
	f.latest[id] = &workflowpb.WorkflowExecutionInfo{
		Execution: &commonpb.WorkflowExecution{WorkflowId: id, RunId: run}, FirstRunId: run, Type: r.GetWorkflowType(),
		Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, StartTime: timestamppb.Now(), Memo: r.GetMemo(), SearchAttributes: r.GetSearchAttributes(),
	}
	var s payload.Submission
	if strings.HasSuffix(id, "."+string(signals.AlertDenied)) {
		f.latest[id].Status = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED
	} else if r.GetWorkflowType().GetName() == signals.BlockWorkflow && json.Unmarshal(r.GetInput().GetPayloads()[0].GetData(), &s) == nil {
		b := signals.Block{ID: id, Status: signals.Pending, Code: s.Code, Session: s.Session, After: s.After, Position: s.Position, BatchSize: s.BatchSize, SubmittedBy: s.Signature.Name}
		b.Digest = signals.Digest(b)
		f.setBlock(b)
	}
	return &workflowservice.StartWorkflowExecutionResponse{RunId: run}, nil
}

func (f *Temporal) DescribeWorkflowExecution(_ context.Context, r *workflowservice.DescribeWorkflowExecutionRequest) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	info := f.latest[r.GetExecution().GetWorkflowId()]
	if info == nil {
		return nil, status.Error(codes.NotFound, "")
	}
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: proto.CloneOf(info)}, nil
}

func (f *Temporal) SignalWorkflowExecution(_ context.Context, r *workflowservice.SignalWorkflowExecutionRequest) (*workflowservice.SignalWorkflowExecutionResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	id := r.GetWorkflowExecution().GetWorkflowId()
	if f.latest[id].GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil, status.Error(codes.NotFound, "")
	} else if b, isBlock := f.blocks[id]; isBlock {
		b.Status = map[string]signals.Status{signals.Approve: signals.Succeeded, signals.Deny: signals.Denied}[r.GetSignalName()]
		f.setBlock(b)
	}
	return &workflowservice.SignalWorkflowExecutionResponse{}, nil
}

func (f *Temporal) QueryWorkflow(_ context.Context, r *workflowservice.QueryWorkflowRequest) (*workflowservice.QueryWorkflowResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b, known := f.blocks[r.GetExecution().GetWorkflowId()]
	if !known {
		return nil, status.Error(codes.NotFound, "")
	} else if b.Status.Finished() && r.GetQueryRejectCondition() == enumspb.QUERY_REJECT_CONDITION_NOT_OPEN {
		return &workflowservice.QueryWorkflowResponse{QueryRejected: &querypb.QueryRejected{}}, nil
	}
	return &workflowservice.QueryWorkflowResponse{QueryResult: &commonpb.Payloads{Payloads: []*commonpb.Payload{encode(payload.State{Block: b, Code: []byte(b.Code)})}}}, nil
}

func (f *Temporal) GetWorkflowExecutionHistory(_ context.Context, r *workflowservice.GetWorkflowExecutionHistoryRequest) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	history := &historypb.History{}
	if b := f.blocks[r.GetExecution().GetWorkflowId()]; b.Status.Finished() {
		completed := &historypb.WorkflowExecutionCompletedEventAttributes{Result: &commonpb.Payloads{Payloads: []*commonpb.Payload{encode(b)}}}
		history.Events = append(history.Events, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_WorkflowExecutionCompletedEventAttributes{WorkflowExecutionCompletedEventAttributes: completed}})
	}
	return &workflowservice.GetWorkflowExecutionHistoryResponse{History: history}, nil
}

func (f *Temporal) ListWorkflowExecutions(context.Context, *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &workflowservice.ListWorkflowExecutionsResponse{Executions: f.listed}, nil
}
