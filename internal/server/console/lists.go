package console

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/signals"
)

// listSize is the most rows on a page.
const listSize = 100

func (c *Console) showInbox(w http.ResponseWriter, r *http.Request) error {
	pending, total, err := c.inbox.Oldest(r.Context(), c.Client)
	if err != nil {
		return err
	}
	pending = pending[:min(len(pending), client.InboxSize)]
	running, _, err := c.Client.Page(r.Context(), client.Filter{Status: signals.Running}, listSize, nil)
	if err != nil {
		return err
	}
	return c.render(w, r, "inbox", "Inbox", map[string]any{
		"Pending": pending, "More": total - len(pending), "Running": running, "Decided": decided(r),
	})
}

// decision is what the person has just decided.
type decision struct{ Done, ID string }

func decided(r *http.Request) *decision {
	for _, done := range []string{"approved", "denied"} {
		if id := r.URL.Query().Get(done); signals.CheckName("", id) == nil {
			return &decision{done, id}
		}
	}
	return nil
}

// serveCounts is polled by every page, to update its counts and to notify the person of new blocks.
func (c *Console) serveCounts(w http.ResponseWriter, r *http.Request) error {
	newest, _, err := c.Client.Page(r.Context(), client.Filter{Status: signals.Pending}, 1, nil)
	if err != nil {
		return err
	}
	pending, alerts, err := c.Client.Counts(r.Context())
	if err != nil {
		return err
	}
	counts := map[string]any{"pending": pending, "alerts": alerts}
	if len(newest) > 0 {
		counts["newest"] = map[string]any{"at": newest[0].SubmittedAt.UnixMicro(), "by": newest[0].Submitter}
	}
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(counts)
}

// next redirects to the oldest pending block submitted after the time in the "after" parameter, so that a skipped
// block does not come back.
func (c *Console) next(w http.ResponseWriter, r *http.Request) error {
	pending, _, err := c.inbox.Oldest(r.Context(), c.Client)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	after, _ := strconv.ParseInt(query.Get("after"), 10, 64)
	query.Del("after")
	target := url.URL{Path: "/console/", RawQuery: query.Encode()}
	for _, e := range pending {
		if e.SubmittedAt.UnixMicro() <= after {
			continue
		}
		// A listing lags, and may still hold what was just decided.
		if b, err := c.Client.Get(r.Context(), e.ID); err == nil && b.Status == signals.Pending && b.SubmittedAt.UnixMicro() > after {
			target.Path += "blocks/" + e.ID
			break
		}
	}
	http.Redirect(w, r, target.String(), http.StatusSeeOther)
	return nil
}

func (c *Console) showSessions(w http.ResponseWriter, r *http.Request) error {
	sessions, err := c.Client.Sessions(r.Context(), true, listSize)
	if err != nil {
		return err
	}
	return c.render(w, r, "sessions", "Sessions", sessions)
}

func (c *Console) showAlerts(w http.ResponseWriter, r *http.Request) error {
	halts, err := c.Client.Halts(r.Context())
	if err != nil {
		return err
	}
	alerts, err := c.Client.Alerts(r.Context(), client.AlertFilter{}, listSize)
	if err != nil {
		return err
	}
	return c.render(w, r, "alerts", "Alerts", map[string]any{"Halts": halts, "Alerts": alerts})
}

func (c *Console) acknowledge(w http.ResponseWriter, r *http.Request) error {
	return backToAlerts(w, r, c.Client.Acknowledge(r.Context(), r.PostFormValue("id")))
}

func (c *Console) resume(w http.ResponseWriter, r *http.Request) error {
	return backToAlerts(w, r, c.Client.Resume(r.Context(), signals.HaltScope(r.PostFormValue("scope")), r.PostFormValue("name")))
}

func backToAlerts(w http.ResponseWriter, r *http.Request, err error) error {
	if err == nil {
		http.Redirect(w, r, "/console/alerts", http.StatusSeeOther)
	}
	return err
}

func (c *Console) showHistory(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	filter, err := audit.ParseFilter(query)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	c.Recorder.CatchUp(r.Context())
	filter.Limit = listSize
	filter.After = nil
	rows, err := c.Recorder.Store.Log(r.Context(), filter)
	if err != nil {
		return err
	}
	older := ""
	if len(rows) == listSize {
		query.Set("before", strconv.FormatInt(rows[listSize-1].Receipt.Seq, 10))
		older = "/console/history?" + query.Encode()
	}
	return c.render(w, r, "history", "History", map[string]any{
		"Rows": rows, "Text": query.Get("q"), "Status": filter.Status, "Session": filter.Session, "Statuses": signals.Statuses(), "Older": older,
	})
}
