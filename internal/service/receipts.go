package service

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
)

// Receipts lists receipts. With catchUp, it first records the blocks that have only just finished.
func (s *Service) Receipts(ctx context.Context, filter audit.Filter, catchUp bool) ([]audit.Row, error) {
	if err := need(ctx, "read receipts", auth.Readers...); err != nil {
		return nil, err
	} else if catchUp {
		s.recorder.CatchUp(ctx)
	}
	return s.recorder.Store.Log(ctx, filter)
}

// Export returns a finished block's history and receipt. An empty run means its first.
func (s *Service) Export(ctx context.Context, id, run string) (audit.Export, error) {
	if err := need(ctx, "read receipts", auth.Readers...); err != nil {
		return audit.Export{}, err
	} else if err := s.recorder.Record(ctx, id); err != nil && status.Code(err) != codes.InvalidArgument {
		return audit.Export{}, err
	}
	return s.recorder.Store.Export(ctx, id, run)
}

// PruneHistories removes the kept code and output of the blocks that finished before a time, and counts them.
func (s *Service) PruneHistories(ctx context.Context, before time.Time) (count int64, err error) {
	if err := need(ctx, "prune histories", auth.Operator); err != nil {
		return 0, err
	} else if before.IsZero() {
		return 0, apierror.Invalid("until must be a time, such as 2026-03-01")
	}
	event := audit.Event{Kind: "histories_pruned", Detail: "from before " + before.UTC().Format(time.RFC3339)}
	err = s.recordAct(ctx, "prune", event, func() (_ string, err error) {
		count, err = s.recorder.Store.Prune(ctx, before)
		return audit.Pruning(count, before).Detail, err
	})
	return count, err
}
