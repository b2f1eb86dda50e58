package console

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// listSize is the most rows of one kind on a page, and inboxSize the same for the inbox.
const listSize, inboxSize = 100, 50

type row struct {
	signals.Entry
	Viewers []string
	// Query carries the inbox's filter on to the block's page, and so to the next block.
	Query string
}

// choice is one of the inbox's filters.
type choice struct {
	Name, Chosen string
	Values       []string
}

type inboxPage struct {
	ForYou, ForOthers, Approved, Running []row
	// Unforeseen are the blocks of the last day that changed files which their effects had not named.
	Unforeseen []audit.Row
	// More counts the pending blocks that are not shown.
	More    int
	Filters []choice
	Query   string
	Outcome *outcome
}

// inboxFilter reads the filter from a request. It also returns just those parameters.
func inboxFilter(r *http.Request) (service.Filter, url.Values) {
	query := url.Values{}
	for _, name := range []string{"agent", "session", "profile"} {
		if value := r.FormValue(name); value != "" {
			query.Set(name, value)
		}
	}
	return service.Filter{Submitter: query.Get("agent"), Session: query.Get("session"), Profile: query.Get("profile")}, query
}

func withQuery(path string, query url.Values) string {
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

func (c *Console) showInbox(w http.ResponseWriter, r *http.Request) error {
	filter, query := inboxFilter(r)
	chosen, err := c.Service.Unfinished(r.Context(), filter)
	if err != nil {
		return err
	}
	all, err := c.Service.Unfinished(r.Context(), service.Filter{})
	if err != nil {
		return err
	}
	me := callerOf(r).Name
	page := inboxPage{Query: withQuery("", query), Outcome: c.outcome(r)}
	for _, e := range chosen {
		list := map[signals.Status]*[]row{signals.Pending: &page.ForOthers, signals.Approved: &page.Approved, signals.Running: &page.Running}[e.Status]
		if isFor(e, callerOf(r)) {
			list = &page.ForYou
		}
		if list != nil && len(*list) < inboxSize {
			*list = append(*list, row{e, c.viewers.others(me, e.ID), page.Query})
		} else if e.Status == signals.Pending {
			page.More++
		}
	}
	// The inbox is of use even if the receipts cannot be read.
	page.Unforeseen, _ = c.Service.Receipts(r.Context(), audit.Filter{Unforeseen: true, Since: time.Now().Add(-24 * time.Hour), Agent: filter.Submitter, Session: filter.Session, Limit: 10}, false)
	for i, name := range []string{"agent", "session", "profile"} {
		values := []string{query.Get(name)}
		for _, e := range all {
			values = append(values, []string{e.Submitter, e.Session, e.Profile}[i])
		}
		slices.Sort(values)
		page.Filters = append(page.Filters, choice{name, query.Get(name), slices.DeleteFunc(slices.Compact(values), func(value string) bool { return value == "" })})
	}
	return c.render(w, r, "inbox", "Inbox", page)
}

// next redirects to the oldest block that waits for the caller, of those submitted after the time in the "after"
// parameter, so that a skipped block does not come back.
func (c *Console) next(w http.ResponseWriter, r *http.Request) error {
	filter, query := inboxFilter(r)
	chosen, err := c.Service.Unfinished(r.Context(), filter)
	if err != nil {
		return err
	}
	if decided := r.FormValue("decided"); decided != "" {
		query.Set("decided", decided)
	}
	after, _ := strconv.ParseInt(r.FormValue("after"), 10, 64)
	for _, e := range chosen {
		if isFor(e, callerOf(r)) && e.SubmittedAt.UnixMicro() > after {
			return redirect(w, r, withQuery("/console/blocks/"+e.ID, query))
		}
	}
	return redirect(w, r, withQuery("/console/", query))
}

// showRun is where a notification leads if it cannot name its block.
func (c *Console) showRun(w http.ResponseWriter, r *http.Request) error {
	id, err := c.Service.BlockOfRun(r.Context(), r.PathValue("run"))
	return redirectUnless(w, r, "/console/blocks/"+id, err)
}
