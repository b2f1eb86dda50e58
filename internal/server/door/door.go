// Package door is the only way for a client to reach Temporal.
//
// Temporal's own authorisation cannot tell "may start" from "may signal", and
// workflow code cannot see who signalled. So the door authenticates each call,
// allows a short list of them, rebuilds every write from its validated parts,
// and stamps submissions and decisions with the caller's name.
package door

import (
	"context"
	"errors"
	"path"
	"slices"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/proxy"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Door is a gRPC connection to Temporal that acts only for the caller in each call's context.
type Door struct {
	Upstream  grpc.ClientConnInterface
	Namespace string
	Signer    *signature.Signer
	Secrets   *secret.Set
	Log       *zap.Logger
	// MaxPending returns the most unfinished blocks that one submitter may have.
	MaxPending func() int

	Index   Index
	Records Records
	// Tokens say whose token has been revoked.
	Tokens *auth.Tokens
	// Dir is the server's data directory, whose disk may be full.
	Dir datadir.Dir
}

// Index is a temporal.Index.
type Index interface {
	AtMost() int
	Unfinished(context.Context) (*temporal.Unfinished, error)
}

// Records is what the server knows of blocks apart from Temporal. An audit.Recorder keeps it.
type Records interface {
	// Expect notes a block that is about to be started.
	Expect(ctx context.Context, block, submitter string) error
	// Terminated returns the block of a terminated run, or an error if its result is not known yet.
	Terminated(ctx context.Context, execution *commonpb.WorkflowExecution) (payload.State, error)
	// Resumed records the lifting of a halt.
	Resumed(ctx context.Context, halt signals.Halt, by string) error
}

// Server returns a gRPC server that speaks Temporal's API through the door.
func (d *Door) Server(authenticate func(header string) (auth.Caller, error)) (*grpc.Server, error) {
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		caller, err := authenticate(append(metadata.ValueFromIncomingContext(ctx, "authorization"), "")[0])
		if err != nil {
			return nil, apierror.New(codes.Unauthenticated, "%v", err)
		}
		_ = grpc.SetHeader(ctx, metadata.Pairs(signals.CallerHeader, caller.Name)) // it fails only once the answer has begun
		return handle(auth.WithCaller(ctx, caller), request)
	}))
	service, err := proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{Client: workflowservice.NewWorkflowServiceClient(d), DisableHeaderForwarding: true})
	if err != nil {
		return nil, err
	}
	workflowservice.RegisterWorkflowServiceServer(server, service)
	operatorservice.RegisterOperatorServiceServer(server, operatorService{door: d})
	return server, nil
}

// operatorService offers the one call of its service that the Temporal UI needs.
type operatorService struct {
	operatorservice.UnimplementedOperatorServiceServer
	door *Door
}

func (s operatorService) ListSearchAttributes(ctx context.Context, r *operatorservice.ListSearchAttributesRequest) (*operatorservice.ListSearchAttributesResponse, error) {
	return operatorservice.NewOperatorServiceClient(s.door).ListSearchAttributes(ctx, r)
}

// NewStream implements grpc.ClientConnInterface. Nothing allowed is a stream.
func (d *Door) NewStream(_ context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, notAllowed(method)
}

// call is one request on its way through the door.
type call struct {
	*Door
	caller auth.Caller
	method string
	reply  any
}

// Invoke implements grpc.ClientConnInterface.
func (d *Door) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	err := d.dispatch(ctx, method, request, reply)
	s := status.Convert(err)
	// A workflow task that failed, as one does on a machine that is too busy, is tried again.
	if _, notReady := errors.AsType[*serviceerror.WorkflowNotReady](serviceerror.FromStatus(s)); notReady {
		return apierror.New(codes.Unavailable, "the workflow is not ready (%s): try again", s.Message())
	}
	if !slices.Contains([]codes.Code{codes.Unavailable, codes.Internal, codes.Unknown, codes.DeadlineExceeded}, s.Code()) {
		return err
	}
	if full := d.Dir.CheckSpace(); full != nil {
		return apierror.New(codes.Unavailable, "%v", full)
	} else if errors.Is(err, sqlitedb.ErrUnavailable) {
		return apierror.New(codes.Unavailable, "%v", err)
	} else if s.Code() == codes.Unavailable || s.Code() == codes.DeadlineExceeded {
		return apierror.New(s.Code(), "Temporal or its database does not answer (%s): try again, and see `countersign doctor` if that goes on", s.Message())
	}
	return err
}

// dispatch refuses, to every role, a call that is not listed here.
func (d *Door) dispatch(ctx context.Context, method string, request, reply any) error {
	caller, _ := auth.CallerOf(ctx)
	if !caller.Has(auth.Roles...) {
		return apierror.New(codes.Unauthenticated, "%v", auth.ErrNoToken)
	}
	if r, ok := request.(interface{ GetNamespace() string }); ok && r.GetNamespace() != d.Namespace {
		if r.GetNamespace() != "" || !setNamespace(request, d.Namespace) {
			return apierror.New(codes.PermissionDenied, "this server has one namespace: use %q", d.Namespace)
		}
	}
	c := call{d, caller, method, reply}
	switch r := request.(type) {
	case *workflowservice.GetSystemInfoRequest, *workflowservice.GetClusterInfoRequest, *operatorservice.ListSearchAttributesRequest:
		return c.forward(ctx, r)
	case *workflowservice.DescribeNamespaceRequest:
		return c.forward(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: d.Namespace})
	case *workflowservice.ListNamespacesRequest:
		return c.listNamespaces(ctx)

	case *workflowservice.DescribeWorkflowExecutionRequest:
		return c.read(ctx, r.GetExecution(), r)
	case *workflowservice.GetWorkflowExecutionHistoryRequest:
		return c.history(ctx, r)
	case *workflowservice.QueryWorkflowRequest:
		return c.query(ctx, r)
	case *workflowservice.PollWorkflowExecutionUpdateRequest:
		return c.read(ctx, r.GetUpdateRef().GetWorkflowExecution(), r)
	case *workflowservice.ListWorkflowExecutionsRequest:
		return c.list(ctx, r)
	case *workflowservice.CountWorkflowExecutionsRequest, *workflowservice.DescribeTaskQueueRequest, *workflowservice.GetWorkflowExecutionHistoryReverseRequest:
		if err := c.need("read what others submitted", auth.Readers...); err != nil {
			return err
		}
		return c.forward(ctx, r)

	case *workflowservice.ListWorkersRequest, *workflowservice.ListWorkerDeploymentsRequest, *workflowservice.ListBatchOperationsRequest,
		*workflowservice.ListSchedulesRequest, *workflowservice.CountSchedulesRequest,
		*workflowservice.ListActivityExecutionsRequest, *workflowservice.CountActivityExecutionsRequest:
		// The Temporal UI links to these lists. None of those things can be made through the door, so it shows none.
		return c.need("read what others submitted", auth.Readers...)

	case *workflowservice.StartWorkflowExecutionRequest:
		return c.start(ctx, r)
	case *workflowservice.SignalWorkflowExecutionRequest:
		return c.signal(ctx, r)
	case *workflowservice.RequestCancelWorkflowExecutionRequest:
		return c.cancel(ctx, r)
	case *workflowservice.UpdateWorkflowExecutionRequest:
		return c.update(ctx, r)
	}
	return notAllowed(method)
}

func notAllowed(method string) error {
	return apierror.New(codes.PermissionDenied, "%s is not allowed through Countersign, for any role: to stop a block, deny or cancel it", path.Base(method))
}

func (c call) forward(ctx context.Context, request any) error {
	return c.Upstream.Invoke(ctx, c.method, request, c.reply)
}

func (c call) service() workflowservice.WorkflowServiceClient {
	return workflowservice.NewWorkflowServiceClient(c.Upstream)
}

// need refuses a caller with none of the roles.
func (c call) need(action string, roles ...auth.Role) error {
	return auth.Need(c.caller, action, roles...)
}

// describe returns a workflow whoever owns it.
func (c call) describe(ctx context.Context, execution *commonpb.WorkflowExecution) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := c.service().DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Namespace: c.Namespace, Execution: execution})
	return response.GetWorkflowExecutionInfo(), err
}

// find returns a workflow that the caller may see. Another submitter's is as good as absent.
func (c call) find(ctx context.Context, execution *commonpb.WorkflowExecution) (*workflowpb.WorkflowExecutionInfo, error) {
	info, err := c.describe(ctx, execution)
	if apierror.IsNotFound(err) || err == nil && !c.caller.SeesAll() && !c.owns(info) {
		return nil, temporal.NotFound(execution.GetWorkflowId())
	}
	return info, err
}

func (c call) owns(info *workflowpb.WorkflowExecutionInfo) bool {
	kind := info.GetType().GetName()
	mayOwn := c.caller.Has(auth.Orchestrator) || c.caller.Has(auth.Uploader) && kind == signals.SessionWorkflow
	return mayOwn && temporal.Attribute(info, signals.AttrSubmitter) == c.caller.Name &&
		(kind == signals.BlockWorkflow || kind == signals.SessionWorkflow)
}
