package console

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/signals"
)

const (
	alertsPerPage = 50
	// maxAcknowledged is how many denials one press acknowledges.
	maxAcknowledged = 1000
)

// trouble is the halts and the open alerts, with the denials apart from the serious ones.
type trouble struct {
	Halts            []signals.Halt
	Serious, Denials []signals.Alert
}

// trouble returns all that there is or, given a submitter, only their alerts.
func (c *Console) trouble(ctx context.Context, submitter string) (t trouble, err error) {
	var alerts []signals.Alert
	t.Halts, alerts, err = c.Service.Trouble(ctx)
	for _, alert := range alerts {
		switch {
		case submitter != "" && alert.Submitter != submitter:
		case alert.Kind == signals.AlertDenied:
			t.Denials = append(t.Denials, alert)
		default:
			t.Serious = append(t.Serious, alert)
		}
	}
	return t, err
}

type alertsPage struct {
	trouble
	// Newer and Older are the numbers of the pages beside this one, or zero.
	Newer, Older int
	DenialCount  int
	// DenialIDs are those that the button acknowledges, so that one raised later stays open.
	DenialIDs []string
}

func (c *Console) showAlerts(w http.ResponseWriter, r *http.Request) error {
	t, err := c.trouble(r.Context(), "")
	if err != nil {
		return err
	}
	number, _ := strconv.Atoi(r.FormValue("page"))
	last := max((len(t.Serious)+alertsPerPage-1)/alertsPerPage, 1)
	number = min(max(number, 1), last)
	page := alertsPage{trouble: t, Newer: number - 1, DenialCount: len(t.Denials)}
	if number < last {
		page.Older = number + 1
	}
	page.Serious = t.Serious[(number-1)*alertsPerPage : min(number*alertsPerPage, len(t.Serious))]
	page.Denials = t.Denials[:min(len(t.Denials), alertsPerPage)]
	for _, denial := range t.Denials[:min(len(t.Denials), maxAcknowledged)] {
		page.DenialIDs = append(page.DenialIDs, denial.ID)
	}
	return c.render(w, r, "alerts", "Alerts", page)
}

// acknowledge takes alerts' IDs, with spaces between them.
func (c *Console) acknowledge(w http.ResponseWriter, r *http.Request) error {
	ids := strings.Fields(r.PostFormValue("id"))
	if len(ids) > maxAcknowledged {
		return apierror.Invalid("at most %d alerts can be acknowledged at once", maxAcknowledged)
	}
	group, ctx := errgroup.WithContext(r.Context())
	group.SetLimit(8)
	for _, id := range ids {
		group.Go(func() error { return c.Service.Acknowledge(ctx, id) })
	}
	return redirectUnless(w, r, "/console/alerts", group.Wait())
}

func (c *Console) halt(w http.ResponseWriter, r *http.Request) error {
	return redirectUnless(w, r, "/console/alerts", c.Service.Halt(r.Context(), signals.HaltScope(r.PostFormValue("scope")), strings.TrimSpace(r.PostFormValue("name")), r.PostFormValue("reason")))
}

func (c *Console) resume(w http.ResponseWriter, r *http.Request) error {
	since, _ := strconv.ParseInt(r.PostFormValue("since"), 10, 64) // without it, no halt matches
	return redirectUnless(w, r, "/console/alerts", c.Service.Resume(r.Context(), signals.HaltScope(r.PostFormValue("scope")), r.PostFormValue("name"), time.Unix(0, since)))
}
