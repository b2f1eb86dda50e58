package audit

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// closedWorkflows stands in for Temporal. Each of its blocks has one run, with the block's own ID.
type closedWorkflows struct {
	workflowservice.WorkflowServiceClient
	drafts map[string]*draft
	// listed are those that a listing shows, the newest first. The history of unreadable cannot be loaded.
	listed     []string
	unreadable string
	alerts     []string
}

func closedInfo(id string) *workflowpb.WorkflowExecutionInfo {
	return &workflowpb.WorkflowExecutionInfo{Execution: &commonpb.WorkflowExecution{WorkflowId: id, RunId: id}, Type: &commonpb.WorkflowType{Name: signals.BlockWorkflow}}
}

func (c *closedWorkflows) DescribeWorkflowExecution(_ context.Context, r *workflowservice.DescribeWorkflowExecutionRequest, _ ...grpc.CallOption) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if r.GetExecution().GetWorkflowId() == "not-a-block" {
		info := closedInfo("not-a-block")
		info.Type.Name = "Payroll"
		return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: info}, nil
	} else if c.drafts[r.GetExecution().GetWorkflowId()] == nil {
		return nil, status.Error(codes.NotFound, "")
	}
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: closedInfo(r.GetExecution().GetWorkflowId())}, nil
}

func (c *closedWorkflows) ListWorkflowExecutions(context.Context, *workflowservice.ListWorkflowExecutionsRequest, ...grpc.CallOption) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	page := &workflowservice.ListWorkflowExecutionsResponse{}
	for _, id := range c.listed {
		page.Executions = append(page.Executions, closedInfo(id))
	}
	return page, nil
}

func (c *closedWorkflows) GetWorkflowExecutionHistory(_ context.Context, r *workflowservice.GetWorkflowExecutionHistoryRequest, _ ...grpc.CallOption) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
	if r.GetExecution().GetWorkflowId() == c.unreadable {
		return nil, status.Error(codes.DataLoss, "corrupted history")
	}
	return &workflowservice.GetWorkflowExecutionHistoryResponse{History: &historypb.History{Events: c.drafts[r.GetExecution().GetWorkflowId()].events}}, nil
}

type recorderTest struct {
	*Recorder
	*closedWorkflows
	t *testing.T
}

func newRecorder(t *testing.T, drafts ...*draft) recorderTest {
	store, err := OpenStore(filepath.Join(t.TempDir(), StoreFile))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	c := &closedWorkflows{drafts: map[string]*draft{}}
	for _, d := range drafts {
		c.drafts[d.block.ID] = d
	}
	return recorderTest{&Recorder{
		Store: store, Temporal: c, Namespace: "n", Signer: signer, Keys: keys, Log: zap.NewNop(), Recorded: func(signals.Block) {},
		Tokens:       auth.OpenTokens(datadir.Dir(t.TempDir())),
		IsUnfinished: func(block string) bool { return block == "waiting" },
		Alert:        func(_ context.Context, a signals.Alert) error { c.alerts = append(c.alerts, a.ID); return nil },
	}, c, t}
}

// round is one round of Run, with every awaited block due. It returns the blocks that have receipts.
func (r recorderTest) round() (recorded []string) {
	ctx := r.t.Context()
	require.NoError(r.t, r.look(ctx))
	require.NoError(r.t, r.Store.exec(ctx, `UPDATE awaited SET due = 0`))
	require.NoError(r.t, r.checkAwaited(ctx))
	rows, err := r.Store.Log(ctx, Filter{After: new(int64), Limit: 10})
	require.NoError(r.t, err)
	for _, row := range rows {
		recorded = append(recorded, row.Receipt.ID)
	}
	return recorded
}

func TestEveryBlockGetsAReceiptOrAnAlert(t *testing.T) {
	r := newRecorder(t, honest("unreadable"), honest("later"), honest("unlisted"), honest("deleted"))
	r.listed, r.unreadable = []string{"later", "unreadable"}, "unreadable"
	for _, id := range []string{"unlisted", "deleted", "never-started"} {
		require.NoError(t, r.Expect(t.Context(), id, "agent"))
	}
	require.NoError(t, r.Store.exec(t.Context(), `UPDATE awaited SET seen = 1 WHERE block = 'deleted'`))
	delete(r.drafts, "deleted")
	for range 4 {
		assert.Equal(t, []string{"later", "unlisted"}, r.round())
	}
	assert.Equal(t, []string{"deleted.no-receipt", "unreadable.receipt"}, r.alerts)
	r.unreadable, r.listed = "", nil
	assert.Contains(t, r.round(), "unreadable")
}

func TestASubmissionWhoseIDIsTakenGetsNoReceipt(t *testing.T) {
	r := newRecorder(t, honest("b"), honest("not-a-block"))
	for range 2 {
		require.NoError(t, r.Expect(t.Context(), "not-a-block", "agent"))
		require.NoError(t, r.Expect(t.Context(), "b", "agent"))
		assert.Equal(t, []string{"b"}, r.round())
		awaited, err := r.Store.Awaited(t.Context())
		require.NoError(t, err)
		assert.Empty(t, awaited)
	}
	assert.Empty(t, r.alerts)
}

func TestEventsThatComeTogetherAreChainedOnceEach(t *testing.T) {
	r := newRecorder(t)
	var noting sync.WaitGroup
	for i := range 20 {
		noting.Go(func() { assert.NoError(t, r.Note(t.Context(), Event{ID: "same"}, Event{ID: fmt.Sprint(i)})) })
	}
	noting.Wait()
	rows, err := r.Store.Log(t.Context(), Filter{Entries: AllEntries, After: new(int64), Limit: 100})
	require.NoError(t, err)
	chain := Chain{Keys: keys}
	for _, row := range rows {
		require.NoError(t, chain.Add(row.Receipt))
	}
	assert.EqualValues(t, 21, chain.Events)
}

func TestATerminatedBlocksReceiptHasItsHostsResult(t *testing.T) {
	r := newRecorder(t, newDraft("b").approvedBy("ann").executed("true", running))
	r.listed = []string{"b"}
	answer := running
	r.Recover = func(context.Context, string, string, string, time.Time) (payload.Result, error) { return answer, nil }
	assert.Empty(t, r.round())
	answer = succeeded
	assert.Equal(t, []string{"b"}, r.round())
	assert.Equal(t, []string{"b.terminated"}, r.alerts)

	export, err := r.Store.Export(t.Context(), "b", "")
	require.NoError(t, err)
	assert.Contains(t, string(export.Receipt), `"status":"succeeded"`)
	assert.Empty(t, problems(t, export))
	export.Recovered = nil
	assert.Contains(t, problems(t, export), "recovered_sha256")
}

func TestPruningGivesTheSpaceBack(t *testing.T) {
	random := make([]byte, 2<<20)
	rand.Read(random)
	r := newRecorder(t, newDraft("b").activity("Large", random, nil).completed(""))
	require.NoError(t, r.Record(t.Context(), "b"))
	pruned, err := r.Store.Prune(t.Context(), r.drafts["b"].events[5].GetEventTime().AsTime().Add(time.Millisecond))
	require.NoError(t, err)
	assert.EqualValues(t, 1, pruned)
	for _, suffix := range []string{"", "-wal"} {
		info, err := os.Stat(r.Store.path + suffix)
		require.NoError(t, err)
		assert.Less(t, info.Size(), int64(200<<10), suffix)
	}
}
