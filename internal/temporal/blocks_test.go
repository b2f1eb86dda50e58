package temporal

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// pendingBlock describes every workflow as a pending block's, with that work still to do.
type pendingBlock struct {
	client.Client
	task       *workflowpb.PendingWorkflowTaskInfo
	activities []*workflowpb.PendingActivityInfo
}

func (b pendingBlock) DescribeWorkflowExecution(context.Context, string, string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	status := &commonpb.SearchAttributes{IndexedFields: map[string]*commonpb.Payload{signals.AttrStatus: {Data: []byte(`"pending"`)}}}
	return &workflowservice.DescribeWorkflowExecutionResponse{
		WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, SearchAttributes: status},
		PendingWorkflowTask:   b.task, PendingActivities: b.activities,
	}, nil
}

func TestAnApprovalCountsBeforeTheStatusShowsIt(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	undecided := payload.State{Block: signals.Block{Status: signals.Pending}}
	unread, read := undecided, undecided
	unread.UnreadApproval, read.Block.DecidedAt = true, &at
	inActivity := pendingBlock{activities: []*workflowpb.PendingActivityInfo{{}}}
	for name, c := range map[string]struct {
		block   pendingBlock
		answers []payload.State
		want    time.Time
	}{
		"idle":                         {},
		"with a task to do":            {pendingBlock{task: &workflowpb.PendingWorkflowTaskInfo{}}, []payload.State{read}, at},
		"read before an activity":      {inActivity, []payload.State{read}, at},
		"arrived during an activity":   {inActivity, []payload.State{unread, unread, read}, at},
		"arrived, and was not valid":   {inActivity, []payload.State{unread, undecided}, time.Time{}},
		"undecided during an activity": {inActivity, []payload.State{undecided}, time.Time{}},
	} {
		t.Run(name, func(t *testing.T) {
			answer := func(_ context.Context, _ string, _, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
				require.NotEmpty(t, c.answers, "one query too many")
				data, err := json.Marshal(c.answers[0])
				c.answers = c.answers[1:]
				reply.(*workflowservice.QueryWorkflowResponse).QueryResult = &commonpb.Payloads{Payloads: []*commonpb.Payload{{Data: data}}}
				return err
			}
			neverDialled, err := grpc.NewClient("passthrough:///temporal.test", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(answer))
			require.NoError(t, err)
			defer neverDialled.Close()
			got, err := (&Conn{SDK: c.block, GRPC: neverDialled}).ApprovedAt(t.Context(), "b")
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
			assert.Empty(t, c.answers)
		})
	}
}
