package api

import (
	"context"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/door"
)

func mayAudit(r request) error {
	return door.Need(r.caller, "read receipts", auth.Auditor, auth.Operator, auth.Overseer)
}

func (a *API) listReceipts(ctx context.Context, r request) (any, error) {
	if err := mayAudit(r); err != nil {
		return nil, err
	}
	filter, err := audit.ParseFilter(r.URL.Query())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	// Only for a first page: the later ones go on from it.
	if filter.Before == 0 && (filter.After == nil || *filter.After == 0) {
		a.Recorder.CatchUp(ctx)
	}
	rows, err := a.Recorder.Store.Log(ctx, filter)
	return receiptList{rows}, err
}

func (a *API) exportBlock(ctx context.Context, r request) (any, error) {
	if err := mayAudit(r); err != nil {
		return nil, err
	} else if err := a.Recorder.Record(ctx, r.PathValue("id")); err != nil && status.Code(err) != codes.InvalidArgument {
		return nil, err
	}
	return a.Recorder.Store.Export(ctx, r.PathValue("id"), r.URL.Query().Get("run"))
}

func (a *API) pruneHistories(ctx context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "prune histories", auth.Operator); err != nil {
		return nil, err
	}
	before, err := audit.ParseTime(r.URL.Query().Get("until"))
	if err != nil || before.IsZero() {
		return nil, status.Error(codes.InvalidArgument, "until must be a time, such as 2026-03-01")
	}
	count, err := a.Recorder.Store.Prune(ctx, before)
	a.Log.Info("histories pruned", zap.Int64("count", count), zap.Time("until", before), zap.String("by", r.caller.Name))
	return pruned{count}, err
}

// newLogin returns the path of a link that signs a browser in as the caller, once.
func (a *API) newLogin(_ context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "use the console", auth.Overseer, auth.Operator, auth.Auditor); err != nil {
		return nil, err
	}
	path := a.Logins.Link(auth.Fingerprint(r.Header.Get("Authorization")))
	return login{Path: path, URL: a.Logins.Base(r.Request) + path}, nil
}
