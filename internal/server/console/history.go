package console

import (
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/signals"
)

func (c *Console) showHistory(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	filter, err := audit.ParseFilter(query)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if len(query.Get("until")) == len(time.DateOnly) { // the form's last day is included
		filter.Until = filter.Until.AddDate(0, 0, 1)
	}
	filter.Limit = listSize
	filter.After = nil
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
