package api

import (
	"context"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
)

func (a *API) listReceipts(ctx context.Context, r request) (any, error) {
	filter, err := audit.ParseFilter(r.URL.Query())
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	isFirstPage := filter.Before == 0 && (filter.After == nil || *filter.After == 0)
	rows, err := a.Service.Receipts(ctx, filter, isFirstPage)
	return receiptList{rows}, err
}

func (a *API) exportBlock(ctx context.Context, r request) (any, error) {
	return a.Service.Export(ctx, r.PathValue("id"), r.query("run"))
}

func (a *API) pruneHistories(ctx context.Context, r request) (any, error) {
	before, _ := audit.ParseTime(r.query("until")) // the zero time is refused
	count, err := a.Service.PruneHistories(ctx, before)
	return pruned{count}, err
}

// newLogin returns the path of a link that signs a browser in as the caller, once.
func (a *API) newLogin(_ context.Context, r request) (any, error) {
	if err := auth.Need(r.caller, "use the console", auth.Overseer, auth.Operator, auth.Auditor); err != nil {
		return nil, err
	}
	path := a.Logins.Link(auth.Fingerprint(r.Header.Get("Authorization")))
	return login{Path: path, URL: a.Logins.Base(r.Request) + path}, nil
}
