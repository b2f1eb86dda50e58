package console

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// sessionView is one opening of a session's name.
type sessionView struct {
	signals.Session
	// State is its status, or "closing" while it waits for its running block.
	State      string
	Unfinished []row
}

// includes reports whether a block that was submitted and finished at those times belongs to this opening of the name.
// A block may be submitted before the session that it opens, and may finish after that is closed.
func (s sessionView) includes(submitted, finished time.Time) bool {
	return !finished.Before(s.OpenedAt) && (s.ClosedAt == nil || submitted.Before(*s.ClosedAt))
}

func newSessionView(s signals.Session, unfinished []signals.Entry) sessionView {
	v := sessionView{Session: s, State: string(s.Status)}
	for _, e := range unfinished {
		if e.Session != s.Name || !v.includes(e.SubmittedAt, time.Now()) {
			continue
		}
		if v.Unfinished = append(v.Unfinished, row{Entry: e}); e.Status == signals.Running && s.Status == signals.SessionClosed {
			v.State = "closing"
		}
	}
	return v
}

func (c *Console) showSessions(w http.ResponseWriter, r *http.Request) error {
	sessions, _, err := c.Service.Sessions(r.Context(), "", true, service.Page{Size: listSize + 1})
	if err != nil {
		return err
	}
	all, err := c.Service.Unfinished(r.Context(), service.Filter{})
	if err != nil {
		return err
	}
	var views []sessionView
	for _, s := range sessions[:min(len(sessions), listSize)] {
		views = append(views, newSessionView(s, all))
	}
	return c.render(w, r, "sessions", "Sessions", map[string]any{"Sessions": views, "IsCut": len(sessions) > listSize})
}

type sessionPage struct {
	sessionView
	// IsLatest is false if the name has been opened again since.
	IsLatest, MayEnd bool
	Steps            []step
	// IsCut means that there are older steps.
	IsCut        bool
	Files        []signals.File
	MoreFiles    int
	FilesProblem string
	// Shown identifies what a restart or a close would delete. See contents.
	Shown string
}

// step is a finished block, with what was uploaded before it.
type step struct {
	audit.Row
	AfterRestart bool
	Uploads      string
	Wrote        string
	Figures      []figure
}

// showSession shows the opening in the "opened" parameter, or else the latest.
func (c *Console) showSession(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	s, err := c.Service.Session(ctx, r.PathValue("name"))
	if err != nil {
		return err
	}
	page := sessionPage{IsLatest: !r.URL.Query().Has("opened") || isOpening(s, r.FormValue("opened"))}
	if !page.IsLatest {
		openings, _, err := c.Service.Sessions(ctx, s.Name, true, service.Page{Size: service.MaxPage})
		at := slices.IndexFunc(openings, func(s signals.Session) bool { return isOpening(s, r.FormValue("opened")) })
		if err != nil {
			return err
		} else if at < 0 {
			return status.Errorf(codes.NotFound, "there is no record of that session called %s: search the history for its blocks", s.Name)
		}
		s = openings[at]
	}
	unfinished, err := c.Service.Unfinished(ctx, service.Filter{Session: s.Name})
	if err != nil {
		return err
	}
	page.sessionView = newSessionView(s, unfinished)
	isOpen := page.IsLatest && s.Status != signals.SessionClosed
	caller := callerOf(r)
	page.MayEnd = isOpen && (caller.Has(auth.Operator) || caller.Has(auth.Orchestrator) && caller.Name == s.Owner)
	if err := c.addSteps(r, &page); err != nil {
		return err
	}
	if isOpen {
		c.addFiles(ctx, &page)
	}
	return c.render(w, r, "session", "Session "+s.Name, page)
}

func isOpening(s signals.Session, opened string) bool {
	return strconv.FormatInt(s.OpenedAt.UnixMilli(), 10) == opened
}

// contents lists a session's files, and identifies what ending the session would delete. While a block runs, the
// files may change at any moment and nothing can be uploaded, so that block stands for them.
func (c *Console) contents(ctx context.Context, s sessionView) (files []signals.File, identity string, err error) {
	files, err = c.Service.Files(ctx, session.Selection{Session: s.Name})
	for _, e := range s.Unfinished {
		if e.Status == signals.Running {
			return files, fingerprint(e.ID), err
		}
	}
	slices.SortFunc(files, func(a, b signals.File) int { return strings.Compare(a.Name, b.Name) })
	return files, fingerprint([]any{files, err == nil}), err
}

func (c *Console) addFiles(ctx context.Context, page *sessionPage) {
	var err error
	if page.Files, page.Shown, err = c.contents(ctx, page.sessionView); err != nil {
		page.FilesProblem = status.Convert(err).Message()
	}
	page.Files = display.HiddenLast(page.Files)
	page.MoreFiles = max(len(page.Files)-listSize, 0)
	page.Files = page.Files[:len(page.Files)-page.MoreFiles]
}

func (c *Console) addSteps(r *http.Request, page *sessionPage) error {
	filter := audit.Filter{Session: page.Name, Since: page.OpenedAt.Add(-time.Second), Limit: listSize}
	if page.ClosedAt != nil && !page.IsLatest {
		filter.Until = page.ClosedAt.Add(24 * time.Hour) // the longest that a block can run
		filter.Limit = audit.MaxPage
	}
	rows, err := c.Service.Receipts(r.Context(), filter, !isRefresh(r))
	page.IsCut = len(rows) == filter.Limit
	rows = slices.DeleteFunc(rows, func(row audit.Row) bool { return !page.includes(row.Receipt.SubmittedAt, row.Receipt.FinishedAt) })
	slices.SortStableFunc(rows, func(a, b audit.Row) int { return a.Receipt.FinishedAt.Compare(b.Receipt.FinishedAt) })

	// Of the images that were saved under one name, the session has only the last.
	lastWriter := map[string]string{}
	uploaded, lineage := map[signals.File]bool{}, ""
	for _, row := range rows {
		receipt := row.Receipt
		s := step{Row: row, Wrote: display.Files(receipt.Files, receipt.FilesDropped)}
		if receipt.Checkpoints != nil {
			s.AfterRestart, lineage = lineage != "" && lineage != receipt.Checkpoints.Lineage, receipt.Checkpoints.Lineage
		}
		if s.AfterRestart {
			clear(uploaded)
			clear(lastWriter)
		}
		s.Uploads = display.Files(slices.DeleteFunc(slices.Clone(receipt.Uploads), func(f signals.File) bool { return uploaded[f] }), 0)
		for _, f := range receipt.Uploads {
			uploaded[f] = true
		}
		for _, f := range receipt.Files {
			lastWriter[f.Name] = receipt.ID
		}
		for _, f := range receipt.Displays {
			s.Figures = append(s.Figures, c.displayFigure(r, receipt.ID, f))
		}
		page.Steps = append(page.Steps, s)
	}
	if page.Status != signals.SessionOpen || c.Service.MayDownload(r.Context(), page.Session) != nil {
		return err
	}
	for i, s := range page.Steps {
		for _, f := range savedImages(s.Receipt.Files, s.Receipt.Displays) {
			if lastWriter[f.Name] == s.Receipt.ID {
				page.Steps[i].Figures = append(page.Steps[i].Figures, c.fileFigure(r, s.Receipt.ID, f))
			}
		}
	}
	return err
}

// endSession closes or restarts the very session that was shown, with the files that were shown.
func (c *Console) endSession(w http.ResponseWriter, r *http.Request) error {
	s, err := c.Service.Session(r.Context(), r.PathValue("name"))
	end := map[string]func(context.Context, string) (signals.Session, error){"close": c.Service.CloseSession, "restart": c.Service.RestartSession}[r.PathValue("action")]
	switch {
	case err != nil:
		return err
	case end == nil:
		return status.Error(codes.NotFound, "a session is closed or restarted")
	case !isOpening(s, r.PostFormValue("opened")) || strconv.Itoa(s.Restarts) != r.PostFormValue("restarts"):
		return status.Errorf(codes.FailedPrecondition, "nothing was deleted: the session %s has been restarted or opened again since its page was shown", s.Name)
	}
	unfinished, err := c.Service.Unfinished(r.Context(), service.Filter{Session: s.Name})
	if err != nil {
		return err
	}
	// Files that cannot be listed are no obstacle if the page said so too: a restart is how a lost session goes on.
	if _, identity, _ := c.contents(r.Context(), newSessionView(s, unfinished)); identity != r.PostFormValue("shown") {
		return status.Errorf(codes.FailedPrecondition, "nothing was deleted: the files of the session %s have changed since its page was shown, so look at them again", s.Name)
	}
	// Both wait for a running block, and go on if nobody waits for them.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer time.AfterFunc(3*time.Second, cancel).Stop()
	if _, err := end(ctx, s.Name); err != nil && ctx.Err() == nil {
		return err
	}
	target := "/console/sessions/" + s.Name + "?opened=" + r.PostFormValue("opened")
	return redirect(w, r, target)
}
