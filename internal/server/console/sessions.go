package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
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
	IsLatest, MayEnd, MayUpload, MayUndo bool
	Events                               []event
	// IsCut means that there are older events.
	IsCut        bool
	Folder       folder
	FilesProblem string
	// Kept counts the files from before its latest restart or close, if the caller may bring those back.
	Kept int
	// Shown identifies what a restart or a close would delete. See contents.
	Shown string
}

// showSession shows the opening in the "opened" parameter, or the one that the block in "block" was in, or else the latest.
func (c *Console) showSession(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	s, err := c.Service.Session(ctx, r.PathValue("name"))
	if err != nil {
		return err
	}
	isWanted := func(s signals.Session) bool {
		return !r.URL.Query().Has("opened") || isOpening(s, r.FormValue("opened"))
	}
	if r.URL.Query().Has("block") {
		b, err := c.Service.Block(ctx, r.FormValue("block"))
		if err != nil {
			return err
		}
		isWanted = func(s signals.Session) bool {
			return sessionView{Session: s}.includes(b.SubmittedAt, *cmp.Or(b.FinishedAt, new(time.Now())))
		}
	}
	page := sessionPage{IsLatest: isWanted(s)}
	if !page.IsLatest {
		openings, _, err := c.Service.Sessions(ctx, s.Name, true, service.Page{Size: service.MaxPage})
		at := slices.IndexFunc(openings, isWanted)
		if err != nil {
			return err
		} else if at < 0 {
			return apierror.NotFound("there is no record of that session called %s: search the history for its blocks", s.Name)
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
	page.MayUpload, page.MayUndo = isOpen && auth.MayUpload(caller, s) == nil, isOpen && caller.Has(auth.Overseer, auth.Operator)
	if err := c.addEvents(r, &page); err != nil {
		return err
	}
	if page.IsLatest && (isOpen || caller.Has(auth.Operator)) {
		c.addFiles(r, &page)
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

func (c *Console) addFiles(r *http.Request, page *sessionPage) {
	files, identity, err := c.contents(r.Context(), page.sessionView)
	if page.Shown = identity; err != nil {
		page.FilesProblem = apierror.Message(err)
	}
	page.Folder = c.browse(r, page.Session, files)
	if callerOf(r).Has(auth.Operator) && (page.Restarts > 0 || page.Status == signals.SessionClosed) {
		kept, _ := c.Service.Files(r.Context(), session.Selection{Session: page.Name, Kept: true}) // there may be none
		page.Kept = len(kept)
	}
}

func pathOf(s signals.Session) string {
	return "/console/sessions/" + s.Name + "?opened=" + strconv.FormatInt(s.OpenedAt.UnixMilli(), 10)
}

// shownSession returns the session in the address, if that is still the opening and the restart that its page showed.
func (c *Console) shownSession(r *http.Request) (signals.Session, error) {
	s, err := c.Service.Session(r.Context(), r.PathValue("name"))
	if err == nil && (!isOpening(s, r.FormValue("opened")) || strconv.Itoa(s.Restarts) != r.FormValue("restarts")) {
		err = apierror.Conflict("nothing was done: the session %s has been restarted or opened again since its page was shown", s.Name)
	}
	return s, err
}

func (c *Console) recoverSession(w http.ResponseWriter, r *http.Request) error {
	s, err := c.shownSession(r)
	if err == nil {
		_, err = c.Service.RecoverSession(r.Context(), s.Name)
	}
	return redirectUnless(w, r, "/console/sessions/"+s.Name, err)
}

// endSession closes or restarts the very session that was shown, with the files that were shown.
func (c *Console) endSession(w http.ResponseWriter, r *http.Request) error {
	s, err := c.shownSession(r)
	end := map[string]func(context.Context, string) (signals.Session, error){"close": c.Service.CloseSession, "restart": c.Service.RestartSession}[r.PathValue("action")]
	switch {
	case err != nil:
		return err
	case end == nil:
		return apierror.NotFound("a session is closed or restarted")
	}
	unfinished, err := c.Service.Unfinished(r.Context(), service.Filter{Session: s.Name})
	if err != nil {
		return err
	}
	// Files that cannot be listed are no obstacle if the page said so too: a restart is how a lost session goes on.
	if _, identity, _ := c.contents(r.Context(), newSessionView(s, unfinished)); identity != r.PostFormValue("shown") {
		return apierror.Conflict("nothing was deleted: the files of the session %s have changed since its page was shown, so look at them again", s.Name)
	}
	// Both wait for a running block, and go on if nobody waits for them.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer time.AfterFunc(3*time.Second, cancel).Stop()
	if _, err := end(ctx, s.Name); err != nil && ctx.Err() == nil {
		return err
	}
	return redirect(w, r, pathOf(s))
}
