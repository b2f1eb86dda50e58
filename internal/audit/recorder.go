package audit

import (
	"compress/gzip"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// A listing finds most finished blocks cheaply, but it lags behind the workflows. Each look overlaps the last by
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
	// Recover asks a host what became of a block whose workflow was terminated.
	Recover func(ctx context.Context, host, block, run string, submittedAt time.Time) (payload.Result, error)
	// IsUnfinished reports whether a block is known to be, at no cost.
	IsUnfinished func(block string) bool
	// Alert raises an alert, once for each ID.
	Alert func(context.Context, signals.Alert) error
	// Recorded hears of each block once its receipt is stored.
	Recorded func(signals.Block)
	Tokens   *auth.Tokens
	// Observe returns the events that nobody reports, whether or not they have been recorded.
	Observe func(context.Context) []Event

	mu                   sync.Mutex
	access               access
	looked, lookedDeeply time.Time

	// silentSince has, for each terminated run whose host does not answer, when it was first asked.
	silentSince sync.Map
}

// Run records until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	damageAlert := "audit." + strconv.FormatInt(time.Now().Unix(), 10)
	for {
		err := errors.Join(r.listOlderBlocks(ctx), r.look(ctx), r.checkAwaited(ctx), r.Store.reindex(ctx), r.Note(ctx, r.Observe(ctx)...))
		if err != nil && ctx.Err() == nil {
			r.Log.Warn("receipts are behind, and will be tried again", zap.Error(err))
		}
		if errors.Is(err, sqlitedb.ErrDamaged) {
			_ = r.Alert(ctx, signals.Alert{ID: damageAlert, Kind: signals.AlertStorage, Message: display.Line(err.Error())}) // the next round raises it again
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
	var newest []awaited
	err := r.look(ctx)
	if err == nil {
		newest, err = r.Store.awaited(ctx, `failures = 0 ORDER BY submitted DESC LIMIT 20`)
	}
	for _, a := range slices.Backward(newest) {
		err = errors.Join(err, r.Record(ctx, a.block))
	}
	if err != nil {
		r.Log.Warn("receipts are behind, and will be tried again", zap.Error(err))
	}
}

// describe returns a workflow's latest run, or nil if there is none.
func (r *Recorder) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	request := &workflowservice.DescribeWorkflowExecutionRequest{Namespace: r.Namespace, Execution: temporal.Latest(id)}
	described, err := r.Temporal.DescribeWorkflowExecution(ctx, request)
	if apierror.IsNotFound(err) {
		return nil, nil
	}
	return described.GetWorkflowExecutionInfo(), err
}

// list returns the blocks' workflows that meet the visibility conditions.
func (r *Recorder) list(ctx context.Context, conditions ...string) (found []*workflowpb.WorkflowExecutionInfo, err error) {
	request := &workflowservice.ListWorkflowExecutionsRequest{Namespace: r.Namespace, PageSize: 1000, Query: temporal.Query(signals.BlockWorkflow, conditions...)}
	for more := true; more; more = len(request.NextPageToken) > 0 {
		page, err := r.Temporal.ListWorkflowExecutions(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("list blocks: %w", err)
		}
		found = append(found, page.GetExecutions()...)
		request.NextPageToken = page.GetNextPageToken()
	}
	return found, nil
}

// Record records one block now, if it has finished.
func (r *Recorder) Record(ctx context.Context, block string) error {
	info, err := r.describe(ctx, block)
	if err != nil || temporal.Open(info) || info.GetType().GetName() != signals.BlockWorkflow {
		return err
	}
	if err := r.recordNow(ctx, info.GetExecution()); !errors.Is(err, ErrUnfinished) {
		return err
	}
	return nil
}

// recordNow gives one closed run its receipt, unless it has one.
func (r *Recorder) recordNow(ctx context.Context, execution *commonpb.WorkflowExecution) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	runs, err := r.unrecorded(ctx, execution, map[string]bool{})
	if err != nil {
		return err
	}
	return r.store(ctx, runs)
}

func (r *Recorder) look(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.recordAccess(ctx); err != nil {
		return err
	}
	now, since := time.Now(), r.looked.Add(-shortLag)
	deep := now.Sub(r.lookedDeeply) > time.Minute
	if deep {
		var settled int64
		if err := r.Store.db.QueryRowContext(ctx, `SELECT settled FROM progress`).Scan(&settled); err != nil {
			return r.Store.explain(err)
		}
		since = time.Unix(settled, 0)
	}
	closed, err := r.list(ctx, "ExecutionStatus != 'Running'", "CloseTime > '"+since.UTC().Format(time.RFC3339Nano)+"'", beforeRunning)
	if err != nil {
		return err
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
		if err := r.Store.exec(ctx, `UPDATE progress SET settled = ?`, now.Add(-longLag).Unix()); err != nil {
			return err
		}
	}
	r.looked = now
	if deep {
		r.lookedDeeply = now
	}
	return nil
}

// record stores the closed executions that have no receipt. One that cannot be had now is left to checkAwaited,
// so that it holds up no other. The caller holds mu.
func (r *Recorder) record(ctx context.Context, executions []*commonpb.WorkflowExecution) error {
	var blocks []finished
	seen, size := map[string]bool{}, 0
	for _, execution := range executions {
		runs, err := r.unrecorded(ctx, execution, seen)
		if apierror.IsNotFound(err) {
			err = r.giveUp(ctx, execution.GetWorkflowId())
		} else if err != nil && ctx.Err() == nil {
			err = r.Store.exec(ctx, `INSERT INTO awaited (block, submitter, submitted, due, seen) VALUES (?1, '', ?2, ?2, 1)
				ON CONFLICT DO UPDATE SET seen = 1, due = iif(failures = 0, ?2, due)`, execution.GetWorkflowId(), time.Now().UnixMilli())
		}
		if err != nil {
			return err
		}
		for _, f := range runs {
			for _, event := range f.events {
				size += len(event)
			}
		}
		blocks = append(blocks, runs...)
		if len(blocks) >= batch || size > 8<<20 {
			if err := r.store(ctx, blocks); err != nil {
				return err
			}
			blocks, size = nil, 0
		}
	}
	return r.store(ctx, blocks)
}

// unrecorded fetches a run unless it has a receipt or has been seen. If the run is a reset, its first run comes before it.
func (r *Recorder) unrecorded(ctx context.Context, execution *commonpb.WorkflowExecution, seen map[string]bool) (runs []finished, err error) {
	if known, err := r.Store.has(ctx, execution.GetWorkflowId(), execution.GetRunId()); err != nil || known || seen[execution.GetRunId()] {
		return nil, err
	}
	f, err := r.fetch(ctx, execution)
	if err != nil {
		return nil, err
	}
	if f.recovered != nil {
		if err := r.Alert(ctx, terminationAlert(f.state.Block)); err != nil {
			return nil, err
		}
	}
	if f.firstRun != execution.GetRunId() {
		runs, err = r.unrecorded(ctx, &commonpb.WorkflowExecution{WorkflowId: execution.GetWorkflowId(), RunId: f.firstRun}, seen)
		if err != nil && !apierror.IsNotFound(err) {
			return nil, err
		}
	}
	seen[execution.GetRunId()] = true
	return append(runs, f), nil
}

// store signs a receipt for each block, in one transaction. The caller holds mu.
func (r *Recorder) store(ctx context.Context, blocks []finished) error {
	if len(blocks) == 0 {
		return nil
	} else if err := r.recordAccess(ctx); err != nil {
		return err
	}
	packer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	err := r.Store.transact(ctx, func(tx *sql.Tx) error {
		for _, f := range blocks {
			receipt := Receipt{Format: format, Facts: f.facts, CouldApprove: r.access.couldApprove(f.facts, f.state.Block.DecidedAt)}
			for _, event := range f.events {
				receipt.Events = append(receipt.Events, eventHash(event))
			}
			if err := appendEntry(tx, r.Signer, &receipt); err != nil {
				return err
			} else if err := insert(tx, packer, receipt, f); err != nil {
				return fmt.Errorf("store %s: %w", receipt.label(), err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, f := range blocks {
		r.Recorded(f.state.Block)
	}
	return nil
}

func (r *Recorder) fetch(ctx context.Context, execution *commonpb.WorkflowExecution) (f finished, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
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
		return f, apierror.NotFound("the history is empty")
	}
	for _, event := range history.Events {
		data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(event)
		if err != nil {
			return f, err
		}
		f.events = append(f.events, data)
	}
	s := parseHistory(history)
	f.firstRun = s.subject(r.Namespace).Run
	if s.final.Event == 0 {
		if s.recovered, err = r.recoverResult(ctx, s, execution.GetRunId()); err != nil {
			return f, err
		}
		f.recovered = temporal.Payload(s.recovered).GetData()
		s.recoveredHash = hashOf(canonical(f.recovered))
	}
	f.state, f.facts = s.state(), s.facts(r.Namespace, execution.GetRunId(), r.Keys)
	return f, nil
}
