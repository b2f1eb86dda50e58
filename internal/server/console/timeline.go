package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// event is a finished block, or something else that changed a session's files.
type event struct {
	At      time.Time
	Text    string
	Block   *audit.Row
	Figures []figure
	// Undoable is the step's number, if it is the latest.
	Undoable int
}

func fewFiles(files []signals.File, more int) string {
	few := display.HiddenLast(files)[:min(len(files), 5)]
	return display.Files(few, more+len(files)-len(few))
}

// addEvents merges a session's receipts with the steps of its history. Of the time before a restart, only the receipts tell.
func (c *Console) addEvents(r *http.Request, page *sessionPage) error {
	filter := audit.Filter{Session: page.Name, Since: page.OpenedAt.Add(-time.Second), Limit: listSize}
	if page.ClosedAt != nil && !page.IsLatest {
		filter.Until = page.ClosedAt.Add(24 * time.Hour) // the longest that a block can run
		filter.Limit = audit.MaxPage
	}
	rows, err := c.Service.Receipts(r.Context(), filter, !isRefresh(r))
	page.IsCut = len(rows) == filter.Limit
	rows = slices.DeleteFunc(rows, func(row audit.Row) bool { return !page.includes(row.Receipt.SubmittedAt, row.Receipt.FinishedAt) })
	slices.SortStableFunc(rows, func(a, b audit.Row) int { return a.Receipt.FinishedAt.Compare(b.Receipt.FinishedAt) })
	var steps []signals.Step
	if page.IsLatest {
		ctx, cancel := context.WithTimeout(r.Context(), hostPatience)
		defer cancel()
		steps, _ = c.Service.Steps(ctx, session.Selection{Session: page.Name}) // it may keep no history
	}
	const restart = "The session was restarted, which cleared its files."
	add := func(at time.Time, text string) { page.Events = append(page.Events, event{At: at, Text: text}) }
	if !page.RestartedAt.IsZero() {
		add(page.RestartedAt, restart)
	}
	mayDownload := c.Service.MayDownload(r.Context(), page.Session) == nil
	uploaded, lineage := map[signals.File]bool{}, ""
	for _, row := range rows {
		receipt := row.Receipt
		at := slices.IndexFunc(steps, func(s signals.Step) bool { return s.Block == receipt.ID })
		if receipt.Checkpoints != nil && lineage != receipt.Checkpoints.Lineage {
			if clear(uploaded); lineage != "" && (page.RestartedAt.IsZero() || receipt.FinishedAt.Before(page.RestartedAt)) {
				add(receipt.SubmittedAt.Add(-2), restart)
			}
			lineage = receipt.Checkpoints.Lineage
		}
		fresh := slices.DeleteFunc(slices.Clone(receipt.Uploads), func(f signals.File) bool { return uploaded[f] })
		if len(fresh) > 0 && (len(steps) == 0 || receipt.FinishedAt.Before(steps[0].At)) {
			add(receipt.SubmittedAt.Add(-1), "Uploaded: "+display.Files(fresh, 0))
		}
		for _, f := range fresh {
			uploaded[f] = true
		}
		e := event{At: receipt.FinishedAt, Block: &row}
		for _, fact := range display.Lines("Wrote", fewFiles(receipt.Files, receipt.FilesDropped), "Deleted", fewFiles(receipt.Deleted, receipt.DeletedDropped)) {
			e.Text += fact.Label + " " + fact.Value + ". "
		}
		for _, f := range receipt.Displays {
			if time.Since(receipt.FinishedAt) < session.DisplaysKept {
				e.Figures = append(e.Figures, c.displayFigure(r, receipt.ID, f))
			}
		}
		for _, f := range savedImages(receipt.Files, receipt.Displays) {
			if mayDownload && at >= 0 {
				e.Figures = append(e.Figures, c.fileFigure(r, receipt.ID, f))
			}
		}
		if at >= 0 {
			e.At = steps[at].At
		}
		page.Events = append(page.Events, e)
	}
	for i, step := range steps {
		if name := display.StepName(step); step.Kind != signals.StepBlock && step.Kind != signals.StepSetup {
			add(step.At, fmt.Sprintf("%s, by %s.", strings.ToUpper(name[:1])+name[1:], step.By))
			if i == len(steps)-1 {
				page.Events[len(page.Events)-1].Undoable = step.Number
			}
		}
	}
	slices.SortStableFunc(page.Events, func(a, b event) int { return a.At.Compare(b.At) })
	return err
}
