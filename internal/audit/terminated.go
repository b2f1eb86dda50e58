package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// ErrUnfinished means that a block's workflow was terminated, and that the block still runs or its host has yet to answer.
var ErrUnfinished = errors.New("the block has not finished")

// recoverResult finds the true result of a block whose workflow was terminated.
func (r *Recorder) recoverResult(ctx context.Context, s blockHistory, run string) (*payload.Result, error) {
	subject, plan := s.subject(r.Namespace), s.plan.Value
	isReset := subject.Run != run
	if s.result.Event != 0 && !isReset {
		return &s.result.Value, nil
	}
	mayHaveStarted := isReset || slices.ContainsFunc(s.executions, func(e execution) bool { return !e.unstarted })
	unreachable := payload.Lost(signals.CauseTerminated, "its workflow was terminated and its host does not answer")
	if !mayHaveStarted {
		unreachable = payload.Terminated()
	}
	if plan.Host == "" {
		return unreachable, nil
	}
	result, err := r.Recover(ctx, plan.Host, subject.Block, subject.Run, s.first.GetEventTime().AsTime())
	switch {
	case err == nil && !result.Status.Finished():
		return nil, ErrUnfinished
	case err == nil:
		r.silentSince.Delete(run)
		return &result, nil
	case !mayHaveStarted:
		return unreachable, nil
	}
	since, _ := r.silentSince.LoadOrStore(run, time.Now())
	if time.Since(since.(time.Time)) < cmp.Or(plan.HostTimeout, longLag) {
		return nil, ErrUnfinished
	}
	return unreachable, nil
}

func terminationAlert(b signals.Block) signals.Alert {
	return signals.Alert{
		ID: b.ID + "." + string(signals.AlertTerminated), Kind: signals.AlertTerminated, Block: b.ID, Session: b.Session, Submitter: b.SubmittedBy, Profile: b.Profile,
		Message: fmt.Sprintf("the block's workflow was terminated or reset by hand; the block ended as %s (ran: %s)", b.Status, b.Ran),
	}
}

// Terminated returns the block of a run that was terminated, with its true result, or ErrUnfinished.
func (r *Recorder) Terminated(ctx context.Context, execution *commonpb.WorkflowExecution) (payload.State, error) {
	if export, err := r.Store.Export(ctx, execution.GetWorkflowId(), execution.GetRunId()); err == nil {
		return export.State()
	}
	f, err := r.fetch(ctx, execution)
	return f.state, err
}
