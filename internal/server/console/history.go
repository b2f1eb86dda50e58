package console

import (
	"net/http"
	"strconv"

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
		"Rows": rows, "Text": query.Get("q"), "Status": filter.Status, "Session": filter.Session, "Statuses": signals.Statuses(), "Older": older,
	})
}
