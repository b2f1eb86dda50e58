package console

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// replyPage is a block, with the others that were submitted together with it.
type replyPage struct {
	Blocks  []*blockView
	Current *blockView
	// Alerts are the submitter's serious ones. Denials counts the rest.
	Alerts  []signals.Alert
	Denials int
	Outcome *outcome
}

type blockView struct {
	signals.Block
	// IsCurrent marks the block in the page's address, which alone takes keys.
	IsCurrent bool
	Namespace string
	Filter    url.Values
	Skip      string

	// MayDecide is false for all but overseers. Refusal says why this one may not approve.
	MayDecide bool
	Refusal   string
	// Shown identifies what the page shows besides the digest. See shown.
	Shown string

	// Effects lead the page. Undoing says whether it can be undone, and Shortfall why it cannot get its approvals.
	Effects            []effectLine
	Undoing, Shortfall string
	Used               []usedFile
	Changes            *changes
	// Query carries the inbox's filter on.
	Query string

	Lines    [][]span
	Facts    []display.Fact
	Touches  []display.Fact
	Calls    []display.Fact
	Warnings []string
	// Forbidden warns of destinations that would halt the submitter, and ForbiddenDenial tells it so.
	Forbidden, ForbiddenDenial string
	Previous                   *signals.Block
	Failure                    []string
	Diff                       []span
	Text                       string
	// IsTable means that the output has columns, which wrapping would break.
	IsTable bool
	Figures []figure
}

// shown identifies the files that a block is shown to use, and to put at risk. They can change while it waits, and its digest does not cover them.
func shown(b signals.Block) string {
	return fingerprint([]any{b.Uses, slices.DeleteFunc(display.EffectLines(b.Effects, ""), func(l display.EffectLine) bool { return !l.IsRisk })})
}

// columns matches two lines in a row that each have a gap or a bar between words.
var columns = regexp.MustCompile(`(?m)^.*\S(?: {2,}|\t| \| )\S.*\n.*\S(?: {2,}|\t| \| )\S`)

func (c *Console) showBlock(w http.ResponseWriter, r *http.Request, current signals.Block) error {
	ids := signals.BatchIDs(current)
	page := replyPage{Blocks: make([]*blockView, len(ids)), Outcome: c.outcome(r)}
	attempts := sync.OnceValues(func() (service.Attempts, error) { return c.Service.Attempts(r.Context(), current) })
	var group errgroup.Group
	group.SetLimit(8)
	for i, id := range ids {
		group.Go(func() (err error) {
			b := current
			if id != current.ID {
				// The rest of a batch that was cut short is missing, or its IDs are another's.
				if b, err = c.Service.Block(r.Context(), id); apierror.IsNotFound(err) || err == nil && b.SubmittedBy != current.SubmittedBy {
					return nil
				} else if err != nil {
					return err
				}
			}
			page.Blocks[i], err = c.viewOf(r, b, attempts)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	page.Blocks = slices.DeleteFunc(page.Blocks, func(v *blockView) bool { return v == nil })
	at := slices.IndexFunc(page.Blocks, func(v *blockView) bool { return v.IsCurrent })
	if at < 0 { // its ID is not the one that its position gives
		only, err := c.viewOf(r, current, attempts)
		if page.Blocks, at = []*blockView{only}, 0; err != nil {
			return err
		}
	}
	page.Current = page.Blocks[at]
	if !current.Status.Finished() {
		t, err := c.trouble(r.Context(), current.SubmittedBy)
		if err != nil {
			return err
		}
		page.Alerts, page.Denials = t.Serious[:min(len(t.Serious), 5)], len(t.Denials)
	}
	return c.render(w, r, "block", "Block "+current.ID, page)
}

func (c *Console) viewOf(r *http.Request, b signals.Block, attempts func() (service.Attempts, error)) (v *blockView, err error) {
	caller := callerOf(r)
	v = &blockView{
		Block: b, IsCurrent: b.ID == r.PathValue("id"), Namespace: c.Namespace, MayDecide: caller.Has(auth.Overseer), Shown: shown(b),
		Lines: highlight(b.Language, b.Code), Warnings: display.Warnings(b.Sandbox), Text: readable(b.Output), Figures: c.figures(r, b),
	}
	_, v.Filter = inboxFilter(r)
	v.Skip, v.Query, v.IsTable = nextAfter(b, v.Filter, ""), withQuery("", v.Filter), columns.MatchString(v.Text)
	if b.Status.Finished() {
		v.Changes = c.changesOf(r, b)
	} else if v.Used = c.usedFiles(r, b); b.Effects != nil {
		v.Undoing = display.Undoing(b)
	}
	v.Effects = effectLines(b, caller.Name, v.Used)
	for _, fact := range display.Facts(b) {
		switch {
		case display.IsAboutUses(fact):
			v.Touches = append(v.Touches, fact)
		case fact.Label == "Request" || fact.Label == "Statement" || fact.Label == "Not listed":
			v.Calls = append(v.Calls, fact)
		case !slices.Contains([]string{"Status", "Reason", "Hints", "Batch", "Session"}, fact.Label): // the page has these elsewhere
			v.Facts = append(v.Facts, fact)
		}
	}
	if b.Status != signals.Pending {
		return v, nil
	}
	if refusal := payload.MayApprove(b.Approvers, b.SubmittedBy, caller.Name, caller.Groups...); refusal != nil {
		v.Refusal = refusal.Error()
	}
	if b.Approvers != nil {
		v.Shortfall = c.Logins.Tokens.Shortfall(*b.Approvers, b.SubmittedBy)
	}
	if hosts := egress.ForbiddenDestinations(b); len(hosts) > 0 {
		v.Forbidden, v.ForbiddenDenial = egress.DestinationWarning(b, hosts), egress.DestinationDenial(b, hosts)
	}
	earlier, err := attempts()
	if v.Previous = earlier.RevisedBy(b); v.Previous != nil {
		v.Failure = display.Failure(*v.Previous)
		v.Diff = diffSpans(display.Diff(v.Previous.Code, b.Code))
	}
	return v, err
}

// readable is output for a person. A progress bar keeps only its last state.
func readable(output string) string {
	if text, redraws := display.Readable(output); redraws > 1 {
		return display.Text(text)
	}
	return display.Output(output)
}

// serveOutput sends what a running block has written so far. It asks the block's host, which the page names, and not Temporal.
func (c *Console) serveOutput(w http.ResponseWriter, r *http.Request) error {
	text, err := c.Service.OutputSoFar(r.Context(), r.FormValue("host"), r.PathValue("id"))
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, readable(text))
	return nil
}
