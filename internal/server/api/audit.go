package api

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
)

func (a *API) readChain(ctx context.Context, r request, entries string) ([]audit.Row, error) {
	query := r.URL.Query()
	query.Set("entries", entries)
	filter, err := audit.ParseFilter(query)
	if err != nil {
		return nil, err
	}
	isFirstPage := filter.Before == 0 && (filter.After == nil || *filter.After == 0)
	return a.Service.Receipts(ctx, filter, isFirstPage)
}

func (a *API) listReceipts(ctx context.Context, r request) (any, error) {
	rows, err := a.readChain(ctx, r, "")
	return receiptList{rows}, err
}

func (a *API) listChain(ctx context.Context, r request) (any, error) {
	var page chainPage
	rows, err := a.readChain(ctx, r, cmp.Or(r.query("entries"), audit.AllEntries))
	for _, row := range rows {
		entry, _ := json.Marshal(row.Receipt) // it was stored as JSON
		page.Entries = append(page.Entries, entry)
	}
	return page, err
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
	if err := auth.Need(r.caller, "use the console", auth.Readers...); err != nil {
		return nil, err
	}
	path := a.Logins.Link(auth.Fingerprint(r.Header.Get("Authorization")))
	return login{Path: path, URL: a.Logins.Base(r.Request) + path}, nil
}
