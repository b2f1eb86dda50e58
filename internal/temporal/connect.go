// Package temporal is the connection to the Temporal server behind the door, and the queries for the
// state that is kept there: blocks, sessions, halts, alerts and the list of hosts.
package temporal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	sdkclient "go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/signals"
)

// Conn is an open connection to a namespace.
type Conn struct {
	Namespace string
	// NamespaceID tells the namespace from any other of its name.
	NamespaceID string
	// GRPC passes calls on as they are, for the door and the recorder.
	GRPC *grpc.ClientConn
	SDK  sdkclient.Client
	Log  *zap.Logger
	// VisibilityCalls counts the lists and counts that were asked for, which Temporal Cloud limits.
	VisibilityCalls atomic.Int64
	// Index is of use only in the process that runs the workflows.
	Index *Index
}

// listingsPerSecond leaves some of the 30 that Temporal Cloud allows a namespace to the other processes, which list only as they start.
const listingsPerSecond = 20

// observe paces the listings, and tells the index of each workflow whose state this process has changed.
func (c *Conn) observe() grpc.UnaryClientInterceptor {
	listings := rate.NewLimiter(listingsPerSecond, listingsPerSecond/2)
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		switch r := request.(type) {
		case *workflowservice.ListWorkflowExecutionsRequest, *workflowservice.CountWorkflowExecutionsRequest:
			if c.VisibilityCalls.Add(1); listings.Wait(ctx) != nil {
				return status.Error(codes.DeadlineExceeded, "too many listings are waiting")
			}
		case *workflowservice.StartWorkflowExecutionRequest:
			defer c.Index.Touch(r.GetWorkflowId())
		case *workflowservice.RespondWorkflowTaskCompletedRequest:
			defer c.Index.Touch(strings.TrimPrefix(r.GetResourceId(), "workflow:"))
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
}

// Dial connects, and checks that the namespace can be used.
func Dial(ctx context.Context, t Target, log *zap.Logger) (*Conn, error) {
	host, _, _ := net.SplitHostPort(t.Address)
	near := config.IsLoopback(host)
	security := insecure.NewCredentials()
	if t.TLS != nil {
		security = credentials.NewTLS(t.TLS)
	} else if !near {
		log.Warn("code and output cross the network to Temporal in the clear: set TEMPORAL_TLS=true unless that network is private", zap.String("temporal_address", t.Address))
	}
	sent := metadata.New(t.Headers)
	sent.Set("temporal-namespace", t.Namespace) // by which Temporal Cloud routes a call
	reconnect := grpc.WithConnectParams(grpc.ConnectParams{Backoff: grpcbackoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 2 * time.Second}, MinConnectTimeout: 10 * time.Second})
	// A fixed window spares a ping with each answer, by which gRPC would size it.
	window := grpc.WithStaticStreamWindowSize(4 << 20)
	whole := grpc.WithStaticConnWindowSize(16 << 20)
	// gRPC's own resolver also asks for SRV and TXT records, and on a closed network waits for those until the start fails.
	target := t.Address
	if !strings.Contains(target, "://") {
		target = "passthrough:///" + target
	}
	c := &Conn{Namespace: t.Namespace, Log: log}
	c.Index = newIndex(c)
	observing := grpc.WithChainUnaryInterceptor(c.observe())
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(security), grpc.WithAuthority(t.Authority), reconnect, window, whole, observing,
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 15 * time.Second}),
		grpc.WithUnaryInterceptor(interceptor(sent)))
	if err != nil {
		return nil, fmt.Errorf("connect to Temporal at %s: %w", t.Address, err)
	}
	options := sdkclient.ConnectionOptions{TLS: t.TLS, Authority: t.Authority, DialOptions: []grpc.DialOption{reconnect, window, whole, observing}}
	if near {
		options.GrpcCompression = &sdkclient.GrpcCompressionNone{}
	}
	c.GRPC = conn
	if err = c.check(ctx, t); err == nil {
		c.SDK, err = sdkclient.DialContext(ctx, sdkclient.Options{
			HostPort: target, Namespace: t.Namespace, Identity: "countersign", Logger: logging.SDK(log), HeadersProvider: t.Headers, WorkerHeartbeatInterval: -1,
			ConnectionOptions: options,
		})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return c, nil
}

// interceptor sends the headers with each call, and repeats for a few seconds a call that failed for a passing reason.
func interceptor(sent metadata.MD) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		ctx = metadata.NewOutgoingContext(ctx, sent)
		var err error
		_, _ = backoff.Retry(ctx, func() (any, error) { // err keeps the last attempt's status, even if ctx ends
			err = invoke(ctx, method, request, reply, conn, options...)
			// Every write through the door has a request ID, so Temporal applies it once.
			if code := status.Code(err); code == codes.ResourceExhausted || code == codes.Unavailable || overtaken(request, err) {
				return nil, err
			}
			return nil, nil
		}, backoff.WithBackOff(retry.Pauses(50*time.Millisecond, time.Second)), backoff.WithMaxElapsedTime(6*time.Second))
		if s := status.Convert(err); s.Code() == codes.Unauthenticated || s.Code() == codes.PermissionDenied {
			// Passed on as it is, this would be taken for a refusal of the caller's own token.
			return status.Errorf(codes.Unavailable, "the cluster refused the server's credentials (%s)", s.Message())
		}
		return err
	}
}

// overtaken reports whether a query may have failed only because its workflow moved on. A worker that does not have the workflow
// cached replays the newer history against the older query, and takes the difference for nondeterminism. The workflow is unharmed.
// See https://github.com/temporalio/sdk-go/issues/755.
func overtaken(request any, err error) bool {
	query, _ := request.(*workflowservice.QueryWorkflowRequest)
	_, failed := errors.AsType[*serviceerror.QueryFailed](serviceerror.FromStatus(status.Convert(err)))
	// The handlers of these two queries never fail by themselves.
	name := query.GetQuery().GetQueryType()
	return failed && (name == signals.BlockQuery || name == payload.StateQuery)
}

// Close closes the connection.
func (c *Conn) Close() error {
	c.SDK.Close()
	return c.GRPC.Close()
}

// Service is Temporal's API on the connection.
func (c *Conn) Service() workflowservice.WorkflowServiceClient {
	return workflowservice.NewWorkflowServiceClient(c.GRPC)
}

func (c *Conn) check(ctx context.Context, t Target) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	namespace, err := c.Service().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: t.Namespace})
	c.NamespaceID = cmp.Or(namespace.GetNamespaceInfo().GetId(), t.Namespace)
	if status.Code(err) == codes.NotFound {
		return fmt.Errorf("the cluster at %s has no namespace %q: set TEMPORAL_NAMESPACE, or make it with `temporal operator namespace create`", t.Address, t.Namespace)
	} else if err != nil {
		return fmt.Errorf("connect to Temporal at %s: %s: check the address, TEMPORAL_API_KEY and the TEMPORAL_TLS_* variables", t.Address, status.Convert(err).Message())
	}
	return nil
}

// KeepHistories sets how long the namespace keeps a closed workflow.
func (c *Conn) KeepHistories(ctx context.Context, retention time.Duration) error {
	namespace, err := c.Service().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: c.Namespace})
	if err == nil && namespace.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration() != retention {
		_, err = c.Service().UpdateNamespace(ctx, &workflowservice.UpdateNamespaceRequest{
			Namespace: c.Namespace, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(retention)},
		})
	}
	if err != nil {
		return fmt.Errorf("set how long Temporal keeps histories: %w", err)
	}
	return nil
}

// Join connects to the cluster that Temporal's usual settings name, and prepares its namespace. A non-empty address replaces theirs.
func Join(ctx context.Context, address string, secrets *secret.Set, log *zap.Logger) (*Conn, error) {
	target, err := LoadTarget(address, secrets)
	if err != nil {
		return nil, err
	}
	c, err := Dial(ctx, target, log)
	if err != nil {
		return nil, err
	}
	if err := c.ensureAttributes(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}
