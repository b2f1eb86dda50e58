package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	querypb "go.temporal.io/api/query/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	updatepb "go.temporal.io/api/update/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func (w *world) door() *grpc.ClientConn {
	conn, err := grpc.NewClient(w.server().TemporalAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) bearing(token string) context.Context {
	return metadata.AppendToOutgoingContext(w.ctx, "authorization", "Bearer "+token)
}

func TestTheDoorAllowsOnlyItsList(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	allowed := []string{
		"GetSystemInfo", "GetClusterInfo", "DescribeNamespace", "ListNamespaces", "DescribeTaskQueue",
		"DescribeWorkflowExecution", "GetWorkflowExecutionHistory", "GetWorkflowExecutionHistoryReverse", "QueryWorkflow",
		"ListWorkflowExecutions", "CountWorkflowExecutions", "PollWorkflowExecutionUpdate",
		"StartWorkflowExecution", "SignalWorkflowExecution", "RequestCancelWorkflowExecution", "UpdateWorkflowExecution",
		// The door answers these by itself, with nothing, for the Temporal UI.
		"ListSchedules", "CountSchedules", "ListWorkers", "ListWorkerDeployments", "ListBatchOperations", "ListActivityExecutions", "CountActivityExecutions",
	}
	conn, everyRole := w.door(), w.bearing(w.newToken("all", auth.Roles...))
	service := workflowservice.WorkflowService_ServiceDesc
	require.Greater(t, len(service.Methods), 100)
	for _, method := range service.Methods {
		call := func(ctx context.Context) codes.Code {
			return status.Code(conn.Invoke(ctx, "/"+service.ServiceName+"/"+method.MethodName, &emptypb.Empty{}, &emptypb.Empty{}))
		}
		assert.Equal(t, codes.Unauthenticated, call(w.ctx), "%s with no token", method.MethodName)
		assert.Equal(t, !slices.Contains(allowed, method.MethodName), call(everyRole) == codes.PermissionDenied, method.MethodName)
	}
}

func TestAnOrchestratorSeesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	token := w.newToken("other", auth.Orchestrator)
	other := w.dial(token)
	theirs, mine := w.submit("sh", "true", "s"), w.submitAs(other, one("sh", "true", ""))[0]

	for name, try := range map[string]func() error{
		"get":     func() error { _, err := other.Get(w.ctx, theirs.ID); return err },
		"wait":    func() error { _, err := other.Wait(w.ctx, theirs.ID); return err },
		"cancel":  func() error { return other.Cancel(w.ctx, theirs.ID) },
		"session": func() error { _, err := other.Session(w.ctx, "s"); return err },
		"restart": func() error { _, err := other.RestartSession(w.ctx, "s"); return err },
		"close":   func() error { _, err := other.CloseSession(w.ctx, "s"); return err },
		"files":   func() error { _, err := other.Files(w.ctx, "s"); return err },
	} {
		assert.Equal(t, codes.NotFound, status.Code(try()), name)
	}
	_, err := other.OpenSession(w.ctx, "s", "")
	assert.ErrorContains(t, err, "belongs to another")
	assert.Equal(t, signals.CauseBadSession, w.submitAs(other, one("sh", "true", "s"))[0].Cause)
	_, err = w.overseer.CloseSession(w.ctx, "s")
	assert.Equal(t, codes.PermissionDenied, status.Code(err))

	testenv.Eventually(t, "all three are listed", func() bool {
		all, _, _ := w.overseer.List(w.ctx, client.Filter{}, 10)
		return len(all) == 3
	})
	listed, _, err := other.List(w.ctx, client.Filter{Status: signals.Pending}, 10)
	require.NoError(t, err)
	assert.False(t, slices.ContainsFunc(listed, func(e signals.Entry) bool { return e.Submitter != "other" }))
	service := workflowservice.NewWorkflowServiceClient(w.door())
	_, err = service.ListWorkflowExecutions(w.bearing(token), &workflowservice.ListWorkflowExecutionsRequest{Query: "WorkflowId = 'x') OR (WorkflowId != 'x'"})
	assert.Equal(t, codes.InvalidArgument, status.Code(err))

	// A page token says which history to read, so one for another's block must not work on one's own.
	history := func(token, id string, page []byte) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
		return service.GetWorkflowExecutionHistory(w.bearing(token), &workflowservice.GetWorkflowExecutionHistoryRequest{
			Execution: &commonpb.WorkflowExecution{WorkflowId: id}, MaximumPageSize: 1, NextPageToken: page})
	}
	first, err := history(w.token(auth.Orchestrator), theirs.ID, nil)
	require.NoError(t, err)
	_, err = history(w.token(auth.Orchestrator), theirs.ID, first.GetNextPageToken())
	require.NoError(t, err)
	_, err = history(token, mine.ID, first.GetNextPageToken())
	assert.Equal(t, codes.InvalidArgument, status.Code(err))

	w.cli("token", "revoke", "other")
	_, err = other.Get(w.ctx, mine.ID)
	assert.Equal(t, codes.Unauthenticated, status.Code(err))
}

func TestGarbageCannotApproveAndCanDeny(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	service := workflowservice.NewWorkflowServiceClient(w.door())
	for _, payload := range []string{"", "null", "{}", "{not json", `"yes"`, "[1]", `{"digest": 7}`, `{"digest": "0123456789ab", "stamp": {}}`, "\xff"} {
		b := w.submit("sh", mark("n"), "")
		send := func(signal string) error {
			input := temporal.Payloads(nil)
			input.Payloads[0].Data = []byte(payload)
			_, err := service.SignalWorkflowExecution(w.bearing(w.token(auth.Overseer)), &workflowservice.SignalWorkflowExecutionRequest{
				WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: b.ID}, SignalName: signal, Input: input})
			return err
		}
		assert.Equal(t, codes.InvalidArgument, status.Code(send(signals.Approve)), payload)
		assert.Equal(t, codes.InvalidArgument, status.Code(send("aprove")), payload)
		require.NoError(t, send(signals.Deny), payload)
		w.ends(b, signals.Denied)
	}
	assert.Zero(t, w.runs("n"))
}

func TestEveryAllowedCallWithEveryRole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	callers := []string{"stranger", "auditor", "operator", "overseer", "owner"}
	token := map[string]string{
		"owner": w.token(auth.Orchestrator), "overseer": w.token(auth.Overseer), "operator": w.token(auth.Operator),
		"stranger": w.newToken("stranger", auth.Orchestrator), "auditor": w.newToken("auditor", auth.Auditor),
	}
	at := func(id string) *commonpb.WorkflowExecution { return &commonpb.WorkflowExecution{WorkflowId: id} }
	toApprove, block, toDeny, session := w.submit("sh", "true", ""), at(w.submit("sh", "true", "s").ID), at(w.submit("sh", "true", "").ID), at(signals.SessionID("s"))
	signal := func(to *commonpb.WorkflowExecution, name string, payload any) proto.Message {
		return &workflowservice.SignalWorkflowExecutionRequest{WorkflowExecution: to, SignalName: name, Input: temporal.Payloads(payload)}
	}
	start := func(id, kind string, input any) proto.Message {
		return &workflowservice.StartWorkflowExecutionRequest{WorkflowId: id, WorkflowType: &commonpb.WorkflowType{Name: kind}, Input: temporal.Payloads(input)}
	}
	const everyone, readers = "stranger auditor overseer operator owner", "auditor overseer operator"
	conn := w.door()
	for _, c := range []struct {
		request proto.Message
		allowed string
	}{
		{&workflowservice.GetSystemInfoRequest{}, everyone},
		{&workflowservice.GetClusterInfoRequest{}, everyone},
		{&workflowservice.DescribeNamespaceRequest{}, everyone},
		{&workflowservice.DescribeNamespaceRequest{Namespace: "temporal-system"}, ""},
		{&workflowservice.ListNamespacesRequest{}, everyone},
		{&workflowservice.ListWorkflowExecutionsRequest{}, everyone},
		{&workflowservice.CountWorkflowExecutionsRequest{}, readers},
		{&workflowservice.DescribeTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: signals.TaskQueue}}, readers},
		{&workflowservice.GetWorkflowExecutionHistoryReverseRequest{Execution: block}, readers},
		{&workflowservice.GetWorkflowExecutionHistoryRequest{Execution: block}, readers + " owner"},
		{&workflowservice.DescribeWorkflowExecutionRequest{Execution: block}, readers + " owner"},
		{&workflowservice.DescribeWorkflowExecutionRequest{Execution: session}, readers + " owner"},
		{&workflowservice.QueryWorkflowRequest{Execution: block, Query: &querypb.WorkflowQuery{QueryType: signals.BlockQuery}}, readers + " owner"},
		{&workflowservice.UpdateWorkflowExecutionRequest{WorkflowExecution: session, Request: &updatepb.Request{Meta: &updatepb.Meta{UpdateId: "u"}, Input: &updatepb.Input{Name: signals.SessionRestart}}}, "operator owner"},
		{&workflowservice.PollWorkflowExecutionUpdateRequest{UpdateRef: &updatepb.UpdateRef{WorkflowExecution: session, UpdateId: "u"}}, readers + " owner"},
		{start(session.GetWorkflowId(), signals.SessionWorkflow, signals.SessionRequest{}), "owner"},
		{start("new", signals.BlockWorkflow, signals.Submission{Language: "sh", Code: "true"}), "stranger"}, // whoever is first has the ID
		{start("halt:submitter:x", payload.HaltWorkflow, nil), ""},
		{signal(at(toApprove.ID), signals.Approve, signals.Decision{Digest: toApprove.Digest}), "overseer"},
		{signal(toDeny, signals.Deny, nil), "overseer"},
		{signal(session, payload.DrainSignal, nil), ""},
		{signal(session, signals.SessionClose, nil), "operator owner"},
		{&workflowservice.RequestCancelWorkflowExecutionRequest{WorkflowExecution: block}, "overseer owner"},
		{&workflowservice.RequestCancelWorkflowExecutionRequest{WorkflowExecution: session}, ""},
	} {
		method := strings.TrimSuffix(string(c.request.ProtoReflect().Descriptor().Name()), "Request")
		for _, caller := range callers {
			err := conn.Invoke(w.bearing(token[caller]), "/"+workflowservice.WorkflowService_ServiceDesc.ServiceName+"/"+method, c.request, &emptypb.Empty{})
			assert.Equal(t, slices.Contains(strings.Fields(c.allowed), caller), err == nil, "%s %v as %s: %v", method, c.request, caller, err)
		}
	}
}
