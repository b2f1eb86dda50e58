package audit

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// A listing lags behind the workflows. Each look overlaps the last by
// shortLag, and a look every minute goes over everything not yet longLag old.
const (
	interval = 2 * time.Second
	shortLag = 3 * time.Second
	longLag  = 5 * time.Minute
	// batch is how many receipts share a transaction.
	batch = 50
)

// beforeRunning keeps a look from reading every waiting block, which SQL stores index as closing in the year 9999.
const beforeRunning = "CloseTime < '2200-01-01T00:00:00Z'"

// Recorder gives each block's closed workflow a receipt.
//
// It follows Temporal from outside, and is no step of the workflow. So it sees
// each history whole, covers workflows that were terminated, and costs a block no time.
type Recorder struct {
	Store *Store
	// Temporal is reached behind the door.
	Temporal  workflowservice.WorkflowServiceClient
	Namespace string
	Signer    *signature.Signer
	Keys      signature.Keys
	Log       *zap.Logger
	// Recorded hears of each block once its receipt is stored.
	Recorded func(signals.Block)

	mu                   sync.Mutex
	looked, lookedDeeply time.Time
}

// Run records until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	for {
		if err := r.look(ctx); err != nil && ctx.Err() == nil {
			r.Log.Warn("receipts are behind, and will be tried again", zap.Error(err))
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// CatchUp records everything that has finished, the newest blocks too, which a listing may still call running.
// A failure is only logged, since it must not keep anyone from the receipts that there are.
func (r *Recorder) CatchUp(ctx context.Context) {
	if err := r.catchUp(ctx); err != nil {
		r.Log.Warn("receipts are behind, and will be tried again", zap.Error(err))
	}
}

func (r *Recorder) catchUp(ctx context.Context) error {
	page, err := r.Temporal.ListWorkflowExecutions(ctx, &workflowservice.ListWorkflowExecutionsRequest{Namespace: r.Namespace, PageSize: 20, Query: temporal.Query(signals.BlockWorkflow, temporal.IsRunning)})
	if err != nil {
		return err
	}
	if err := r.look(ctx); err != nil {
		return err
	}
	for _, info := range page.GetExecutions() {
		if err := r.Record(ctx, info.GetExecution().GetWorkflowId()); err != nil {
			return err
		}
	}
	return nil
}

// Record records one block now, if it has finished.
func (r *Recorder) Record(ctx context.Context, block string) error {
	described, err := r.Temporal.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Namespace: r.Namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: block}})
	info := described.GetWorkflowExecutionInfo()
	if status.Code(err) == codes.NotFound || err == nil && (temporal.Open(info) || info.GetType().GetName() != signals.BlockWorkflow) {
		return nil
	} else if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A reset block's first run comes first.
	first := &commonpb.WorkflowExecution{WorkflowId: block, RunId: info.GetFirstRunId()}
	return r.record(ctx, slices.CompactFunc([]*commonpb.WorkflowExecution{first, info.GetExecution()}, func(a, b *commonpb.WorkflowExecution) bool { return a.GetRunId() == b.GetRunId() }))
}

func (r *Recorder) look(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, since := time.Now(), r.looked.Add(-shortLag)
	deep := now.Sub(r.lookedDeeply) > time.Minute
	if deep {
		var settled int64
		if err := r.Store.db.QueryRowContext(ctx, `SELECT settled FROM progress`).Scan(&settled); err != nil {
			return err
		}
		since = time.Unix(settled, 0)
	}
	request := &workflowservice.ListWorkflowExecutionsRequest{
		Namespace: r.Namespace, PageSize: 1000,
		Query: temporal.Query(signals.BlockWorkflow, "ExecutionStatus != 'Running'", "CloseTime > '"+since.UTC().Format(time.RFC3339Nano)+"'", beforeRunning),
	}
	var closed []*workflowpb.WorkflowExecutionInfo
	for more := true; more; more = len(request.NextPageToken) > 0 {
		page, err := r.Temporal.ListWorkflowExecutions(ctx, request)
		if err != nil {
			return fmt.Errorf("list finished blocks: %w", err)
		}
		closed, request.NextPageToken = append(closed, page.GetExecutions()...), page.GetNextPageToken()
	}
	var executions []*commonpb.WorkflowExecution
	for _, info := range slices.Backward(closed) { // the oldest first
		executions = append(executions, info.GetExecution())
	}
	if err := r.record(ctx, executions); err != nil {
		return err
	}
	// Not on the first look, when the listing may still lack what closed just before a crash.
	if deep && !r.lookedDeeply.IsZero() {
		if _, err := r.Store.db.ExecContext(ctx, `UPDATE progress SET settled = ?`, now.Add(-longLag).Unix()); err != nil {
			return err
		}
	}
	if r.looked = now; deep {
		r.lookedDeeply = now
	}
	return nil
}

// record stores the closed executions that have no receipt. The caller holds mu.
func (r *Recorder) record(ctx context.Context, executions []*commonpb.WorkflowExecution) error {
	var blocks []finished
	seen, size := map[string]bool{}, 0
	for _, execution := range executions {
		if known, err := r.Store.has(ctx, execution.GetWorkflowId(), execution.GetRunId()); err != nil {
			return err
		} else if known || seen[execution.GetRunId()] {
			continue
		}
		seen[execution.GetRunId()] = true
		f, err := r.fetch(ctx, execution)
		if status.Code(err) == codes.NotFound {
			r.Log.Error("a history was deleted before it had a receipt", zap.String("block", execution.GetWorkflowId()))
			continue
		} else if err != nil {
			return fmt.Errorf("read the history of %s: %w", execution.GetWorkflowId(), err)
		}
		for _, event := range f.events {
			size += len(event)
		}
		if blocks = append(blocks, f); len(blocks) == batch || size > 8<<20 {
			if err := r.store(ctx, blocks); err != nil {
				return err
			}
			blocks, size = nil, 0
		}
	}
	if len(blocks) == 0 {
		return nil
	}
	return r.store(ctx, blocks)
}

func (r *Recorder) store(ctx context.Context, blocks []finished) error {
	if err := r.Store.add(ctx, r.Signer, blocks); err != nil {
		return err
	}
	for _, f := range blocks {
		f.block.Status = f.facts.Status
		r.Recorded(f.block)
	}
	return nil
}

func (r *Recorder) fetch(ctx context.Context, execution *commonpb.WorkflowExecution) (f finished, err error) {
	history := &historypb.History{}
	request := &workflowservice.GetWorkflowExecutionHistoryRequest{Namespace: r.Namespace, Execution: execution, SkipArchival: true}
	for more := true; more; more = len(request.NextPageToken) > 0 {
		page, err := r.Temporal.GetWorkflowExecutionHistory(ctx, request)
		if err != nil {
			return f, err
		}
		history.Events, request.NextPageToken = append(history.Events, page.GetHistory().GetEvents()...), page.GetNextPageToken()
	}
	if len(history.Events) == 0 {
		return f, status.Error(codes.NotFound, "the history is empty")
	}
	for _, event := range history.Events {
		data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(event)
		if err != nil {
			return f, err
		}
		f.events = append(f.events, data)
	}
	s := parseHistory(history)
	f.facts, f.block = s.facts(r.Namespace, execution.GetRunId(), r.Keys), s.block()
	return f, nil
}
