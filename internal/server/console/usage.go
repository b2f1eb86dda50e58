package console

import (
	"net/http"
	"net/url"
	"time"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/display"
)

func (c *Console) showUsage(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if !query.Has("since") {
		query.Set("since", time.Now().UTC().AddDate(0, 0, -30).Format(time.DateOnly))
	}
	filter, err := formFilter(query)
	if err != nil {
		return err
	}
	agents, err := c.Service.Usage(r.Context(), filter)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, agent := range agents {
		rows = append(rows, display.AgentUsage(agent))
	}
	return c.render(w, r, "usage", "Usage", map[string]any{"Rows": rows, "Query": query})
}

// formFilter reads a form's filter, whose last day is included.
func formFilter(query url.Values) (audit.Filter, error) {
	filter, err := audit.ParseFilter(query)
	if len(query.Get("until")) == len(time.DateOnly) {
		filter.Until = filter.Until.AddDate(0, 0, 1)
	}
	return filter, err
}
