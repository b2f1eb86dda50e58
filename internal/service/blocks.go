package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Block returns a block as it stands. Once Temporal has deleted its history, those who may read receipts get it from the record.
func (s *Service) Block(ctx context.Context, id string) (signals.Block, error) {
	return s.AwaitBlock(ctx, id, 0)
}

// AwaitBlock is Block, after waiting up to limit for it to finish.
func (s *Service) AwaitBlock(ctx context.Context, id string, limit time.Duration) (signals.Block, error) {
	b, err := s.WaitFor(ctx, id, limit)
	if apierror.IsNotFound(err) && callerOf(ctx).SeesAll() {
		if export, exportErr := s.recorder.Store.Export(ctx, id, ""); exportErr == nil {
			state, err := export.State()
			return state.Whole(), err
		}
	}
	return b, err
}

// Blocks returns the whole block for each entry.
func (s *Service) Blocks(ctx context.Context, entries []signals.Entry) ([]signals.Block, error) {
	blocks := make([]signals.Block, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, entry := range entries {
		group.Go(func() (err error) {
			blocks[i], err = s.Block(ctx, entry.ID)
			return err
		})
	}
	return blocks, group.Wait()
}

// Approve lets a block run, and returns it once its workflow has read the approval.
func (s *Service) Approve(ctx context.Context, id string, d signals.Decision) (signals.Block, error) {
	return s.decide(ctx, id, signals.Approve, d, 0)
}

// Deny refuses a block, or stops it if it has started. It is an error if the block turns out to have run to its end first.
// The denial stands all the same. If it turns out only later to have been too late, an alert says so.
func (s *Service) Deny(ctx context.Context, id, reason string) (signals.Block, error) {
	b, err := s.decide(ctx, id, signals.Deny, signals.Decision{Reason: reason}, 5*time.Second)
	if b.LateDenial != "" {
		err = apierror.Conflict("too late: the block %s had started, and ended as %s before it could be stopped; the denial is recorded, and an alert is raised", id, b.Status)
	}
	return b, err
}

func (s *Service) decide(ctx context.Context, id, signal string, d signals.Decision, wait time.Duration) (b signals.Block, err error) {
	if err := temporal.CheckBlockID(id); err != nil {
		return b, err
	} else if err := s.temporal.Signal(ctx, temporal.Latest(id), signal, d); err != nil {
		return b, err
	}
	defer s.index.Touch(id) // so that the caller's next look at the inbox has the outcome
	// The decision is made, so a passing failure to read the block must not be taken for a refusal.
	err = retry.For(ctx, time.Minute, func() error {
		b, err = s.WaitFor(ctx, id, wait)
		return err
	})
	return b, err
}

// Filter selects blocks. An empty field selects all.
type Filter struct {
	Status    signals.Status
	Session   string
	Submitter string
	Profile   string
	// ActiveSince selects blocks that are unfinished, or that finished after it.
	ActiveSince time.Time
}

func (f Filter) query() (string, error) {
	var conditions []string
	switch {
	case f.Status == "":
	case !slices.Contains(signals.Statuses(), f.Status):
		return "", apierror.Invalid("%.40q is not a status: use one of %s", f.Status, strings.Trim(fmt.Sprint(signals.Statuses()), "[]"))
	case f.Status.Finished(): // a terminated workflow's attribute does not say how its block ended
		conditions = append(conditions, "("+temporal.Equals(signals.AttrStatus, string(f.Status))+" OR ExecutionStatus = 'Terminated')")
	default:
		conditions = append(conditions, temporal.Equals(signals.AttrStatus, string(f.Status)), temporal.IsRunning)
	}
	for _, field := range [][3]string{{"session name", signals.AttrSession, f.Session}, {"submitter", signals.AttrSubmitter, f.Submitter}, {"profile name", signals.AttrProfile, f.Profile}} {
		if field[2] == "" {
			continue
		} else if err := signals.CheckName(field[0], field[2]); err != nil {
			return "", apierror.Invalid("%v", err)
		}
		conditions = append(conditions, temporal.Equals(field[1], field[2]))
	}
	if !f.ActiveSince.IsZero() {
		conditions = append(conditions, "("+temporal.IsRunning+" OR CloseTime > '"+f.ActiveSince.UTC().Format(time.RFC3339Nano)+"')")
	}
	return temporal.Query(signals.BlockWorkflow, conditions...), nil
}

// Entries lists blocks, unfinished ones first and then the latest. It may lag a moment behind them.
func (s *Service) Entries(ctx context.Context, f Filter, page Page) (entries []signals.Entry, next string, err error) {
	query, err := f.query()
	if err != nil {
		return nil, "", err
	}
	return list(ctx, s, query, page, func(info *workflowpb.WorkflowExecutionInfo) (signals.Entry, bool) {
		entry := temporal.Entry(info)
		if entry.Status == signals.Unknown && info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED {
			if b, err := s.Get(ctx, entry.ID); err == nil {
				entry.Status = b.Status
			}
		}
		return entry, f.Status == "" || entry.Status == f.Status
	})
}

// Unfinished lists the unfinished blocks of a filter, the oldest first. Unlike Entries, it does not lag.
func (s *Service) Unfinished(ctx context.Context, f Filter) (entries []signals.Entry, err error) {
	if err := need(ctx, "read what others submitted", auth.Readers...); err != nil {
		return nil, err
	}
	all, err := s.index.Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range all.Blocks {
		if cmp.Or(f.Status, b.Status) == b.Status && cmp.Or(f.Session, b.Session) == b.Session && cmp.Or(f.Submitter, b.Submitter) == b.Submitter && cmp.Or(f.Profile, b.Profile) == b.Profile {
			entries = append(entries, b.Entry)
		}
	}
	return entries, nil
}

// BlockOfRun returns the ID of the block that a workflow run belongs to.
func (s *Service) BlockOfRun(ctx context.Context, run string) (string, error) {
	entries, _, err := list(ctx, s, temporal.Query(signals.BlockWorkflow, temporal.Equals("RunId", run)), Page{Size: 1}, anyEntry)
	if len(entries) == 0 {
		return "", cmp.Or(err, apierror.NotFound("the link names no block that Temporal still has: search the history"))
	}
	return entries[0].ID, nil
}

func anyEntry(info *workflowpb.WorkflowExecutionInfo) (signals.Entry, bool) {
	return temporal.Entry(info), true
}
