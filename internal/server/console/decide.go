package console

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// decide sends the decision for the block in the URL. An approval names the digest and the files that were on its page.
func (c *Console) decide(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	b, err := c.Service.Get(ctx, r.PathValue("id"))
	if err != nil {
		return err
	}
	reason := strings.TrimSpace(r.PostFormValue("reason"))
	approving := r.PathValue("decision") == signals.Approve
	switch {
	case approving && b.Status == signals.Pending && (r.PostFormValue("digest") != b.Digest || r.PostFormValue("shown") != shown(b)):
		return apierror.Conflict("nothing was approved: the files that the block %s uses have changed since its page was shown, so read it again", b.ID)
	case approving:
		_, err = c.Service.Approve(ctx, b.ID, signals.Decision{Digest: r.PostFormValue("digest"), Reason: reason})
	case r.PathValue("decision") == signals.Deny:
		_, err = c.Service.Deny(ctx, b.ID, reason)
	default:
		err = apierror.NotFound("a block is approved or denied")
	}
	if err != nil {
		return err
	}
	_, filter := inboxFilter(r)
	if !approving {
		// The rest of its reply is skipped, although those blocks may not have found that out yet.
		if last, err := c.Service.Get(ctx, signals.BatchIDs(b)[max(b.BatchSize, 1)-1]); err == nil && last.SubmittedBy == b.SubmittedBy {
			b.SubmittedAt = last.SubmittedAt
		}
		return redirect(w, r, nextAfter(b, filter, b.ID))
	}
	// The rest of its reply comes first, even what was skipped over.
	for _, id := range signals.BatchIDs(b) {
		if id == b.ID {
			continue
		}
		other, err := c.Service.Get(ctx, id)
		if err == nil && other.Status == signals.Pending && payload.MayApprove(other.Approvers, other.SubmittedBy, callerOf(r).Name, callerOf(r).Groups...) == nil {
			filter.Set("decided", b.ID)
			return redirect(w, r, withQuery("/console/blocks/"+id, filter))
		}
	}
	return redirect(w, r, nextAfter(b, filter, b.ID))
}

// nextAfter is the address that leads to the block after b. It may name a block whose outcome that page should give.
func nextAfter(b signals.Block, filter url.Values, decided string) string {
	query := maps.Clone(filter)
	if query.Set("after", strconv.FormatInt(b.SubmittedAt.UnixMicro(), 10)); decided != "" {
		query.Set("decided", decided)
	}
	return withQuery("/console/next", query)
}

// outcome says what became of the block that was just decided.
type outcome struct {
	ID, Text string
	// IsFinal is false while the text may change.
	IsFinal bool
}

func (c *Console) serveOutcome(w http.ResponseWriter, r *http.Request) error {
	writeJSON(w, http.StatusOK, c.outcomeOf(r, r.PathValue("id")))
	return nil
}

// outcome takes only the block's ID from the address, which anyone can write, and the rest from the block itself.
func (c *Console) outcome(r *http.Request) *outcome {
	if isRefresh(r) || r.FormValue("decided") == "" {
		return nil
	}
	return c.outcomeOf(r, r.FormValue("decided"))
}

func (c *Console) outcomeOf(r *http.Request, id string) *outcome {
	b, err := c.Service.Get(r.Context(), id)
	if err != nil {
		return nil
	}
	by := b.DecidedBy
	if by == callerOf(r).Name {
		by = "you"
	}
	var text string
	switch {
	case b.Status == signals.Denied:
		text = "was denied by " + by + "."
	case b.Cause == signals.CauseDenied:
		text = "was stopped. " + sentence(b.Reason)
	case b.DecidedBy != "" && b.Status == signals.Succeeded:
		text = "was approved by " + by + ". It succeeded."
	case b.DecidedBy != "" && b.Status.Finished():
		text = fmt.Sprintf("was approved by %s. It ended as %s. %s", by, strings.ReplaceAll(string(b.Status), "_", " "), sentence(display.Cut(b.Reason, 200)))
	case b.DecidedBy != "":
		text = "was approved by " + by + "."
	case b.Status == signals.Pending && b.Approvers != nil:
		text = "runs once others have approved it too. Approvals: " + display.Approvals(b.Approvers) + "."
	default:
		text = fmt.Sprintf("is %s.", b.Status)
	}
	if later := b.BatchSize - b.Position; later > 0 && b.Cause == signals.CauseDenied {
		text += " The rest of its reply, " + display.Count(later, "block") + ", is skipped."
	}
	if len(b.Unforeseen) > 0 {
		text += " " + display.NotForetold(b.Unforeseen) + "."
	}
	return &outcome{b.ID, text, b.Status.Finished()}
}
