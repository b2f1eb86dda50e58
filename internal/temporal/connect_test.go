package temporal

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	querypb "go.temporal.io/api/query/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/payload"
)

func TestOnlyAFailureThatPassesIsRepeated(t *testing.T) {
	failed := func(message string) error { return serviceerror.ToStatus(serviceerror.NewQueryFailed(message)).Err() }
	query, signal := &workflowservice.QueryWorkflowRequest{Query: &querypb.WorkflowQuery{QueryType: payload.StateQuery}}, &workflowservice.SignalWorkflowExecutionRequest{}
	timer := failed("[TMPRL1100] invalid state transition: attempt to handleInitiatedEvent, CommandType: Timer, ID: 14, state=Created")
	limit := status.Error(codes.ResourceExhausted, "namespace rate limit exceeded")
	for name, c := range map[string]struct {
		request         any
		err             error
		failures, calls int
		want            codes.Code
	}{
		"a query overtaken by a timer":     {query, timer, 2, 3, codes.OK},
		"a query overtaken by an activity": {query, failed("[TMPRL1100] lookup failed for scheduledEventID to activityID"), 1, 2, codes.OK},
		"a workflow that never replays":    {query, timer, 100, 12, codes.InvalidArgument},
		"an unknown query":                 {&workflowservice.QueryWorkflowRequest{Query: &querypb.WorkflowQuery{QueryType: "x"}}, failed("unknown queryType x"), 1, 1, codes.InvalidArgument},
		"a call that is no query":          {signal, timer, 1, 1, codes.InvalidArgument},
		"a rate limit that lifts":          {signal, limit, 2, 3, codes.OK},
		"a rate limit that stays":          {signal, limit, 100, 12, codes.ResourceExhausted},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := interceptor(nil)(t.Context(), "", c.request, nil, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
				if calls++; calls <= c.failures {
					return c.err
				}
				return nil
			})
			assert.Equal(t, []any{c.want, c.calls}, []any{status.Code(err), calls}, name)
		})
	}
}
