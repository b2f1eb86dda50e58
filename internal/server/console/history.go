package console

import (
	"net/http"
	"strconv"

	"github.com/countersign/countersign/signals"
)

func (c *Console) showHistory(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	filter, err := formFilter(query)
	if err != nil {
		return err
	}
	filter.Entries, filter.After, filter.Limit = "", nil, listSize
	rows, err := c.Service.Receipts(r.Context(), filter, !isRefresh(r))
	if err != nil {
		return err
	}
	older := ""
	if len(rows) == listSize {
		query.Set("before", strconv.FormatInt(rows[listSize-1].Receipt.Seq, 10))
		older = withQuery("/console/history", query)
	}
	return c.render(w, r, "history", "History", map[string]any{
		"Rows": rows, "Query": query, "Status": filter.Status, "Session": filter.Session, "Statuses": signals.Statuses(), "Older": older,
	})
}
