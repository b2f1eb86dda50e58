// Package console is the overseer's web pages. They are rendered here, with no
// build step and no outside asset, and translate to the service as the person signed in.
package console

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/server/signon"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

//go:embed assets templates
var files embed.FS

// started tells a page that the server has restarted, perhaps as a release with other scripts.
var started = strconv.FormatInt(time.Now().UnixMilli(), 10)

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"line":      display.Line,
	"preview":   func(code string) string { return display.Line(display.Source(code)) },
	"started":   func() string { return started },
	"age":       func(t time.Time) string { return display.Age(time.Since(t)) },
	"time":      display.Time,
	"bytes":     display.Bytes,
	"approvals": display.Approvals,
	"join":      strings.Join,
	"count":     display.Count,
	"sentence":  sentence,
	"acts": func(r audit.Receipt) (words []string) {
		for _, act := range r.Acts() {
			words = append(words, display.Line(strings.TrimSuffix(display.Act(act, r.Ran, r.Cause)+": "+display.Cut(act.Reason, 100), ": ")))
		}
		return words
	},
	"service":     display.Service,
	"unforeseen":  display.NotForetold,
	"signInEnded": func() string { return auth.SignInEnded },
	"words":       func(value any) string { return strings.ReplaceAll(fmt.Sprint(value), "_", " ") },
}).ParseFS(files, "templates/*.html"))

// sentence gives a message its capital and its full stop. It leaves alone a first word that may be a name.
func sentence(text string) string {
	text = strings.TrimSuffix(display.Line(text), ".") + "."
	for _, start := range []string{"the ", "there ", "it ", "its ", "this ", "nothing ", "nobody ", "too ", "a ", "an ", "you ", "no "} {
		if strings.HasPrefix(text, start) {
			return strings.ToUpper(text[:1]) + text[1:]
		}
	}
	return text
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Console serves the pages. All its exported fields are required.
type Console struct {
	Service *service.Service
	Secrets *secret.Set
	Logins  *auth.Logins
	// Provider returns the identity provider, or nil.
	Provider  func() *config.OIDC
	Namespace string
	Log       *zap.Logger

	viewers viewers
}

// view is what every template is given.
type view struct {
	Page, Title string
	// Caller is the zero value on a page for someone who is not signed in.
	Caller    auth.Caller
	Namespace string
	// SignOn is where to sign in through the identity provider, if there is one.
	SignOn string
	Data   any
}

func (v view) Overseer() bool { return v.Caller.Has(auth.Overseer) }
func (v view) Operator() bool { return v.Caller.Has(auth.Operator) }

func callerOf(r *http.Request) auth.Caller {
	caller, _ := auth.CallerOf(r.Context())
	return caller
}

type page func(http.ResponseWriter, *http.Request) error

// Handler serves the console under /console/, and the Temporal UI everywhere else.
func (c *Console) Handler(temporalUI http.Handler) http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]page{
		"GET /console/{$}":                             c.showInbox,
		"GET /console/pulse":                           c.servePulse,
		"GET /console/next":                            c.next,
		"GET /console/runs/{run}":                      c.showRun,
		"GET /console/blocks/{id}":                     c.withBlock(c.showBlock),
		"GET /console/blocks/{id}/output":              c.serveOutput,
		"POST /console/blocks/{id}/{decision}":         c.decide,
		"GET /console/blocks/{id}/outcome":             c.serveOutcome,
		"POST /console/blocks/{id}/undo":               c.undo,
		"PUT /console/sessions/{name}/files/{path...}": c.upload,
		"POST /console/sessions/{name}/recover":        c.recoverSession,
		"POST /console/sessions/{name}/undo":           c.undo,
		"GET /console/sessions":                        c.showSessions,
		"GET /console/sessions/{name}":                 c.showSession,
		"POST /console/sessions/{name}/{action}":       c.endSession,
		"GET /console/alerts":                          c.showAlerts,
		"POST /console/alerts/ack":                     c.acknowledge,
		"POST /console/halts/resume":                   c.resume,
		"GET /console/history":                         c.showHistory,
		"GET /console/usage":                           c.showUsage,
		"POST /console/halts":                          c.halt,
		"POST /console/terminal":                       c.showTerminalCode,
		"GET /console/account":                         c.showAccount,
		"POST /console/account":                        c.showQRCode,
		"POST /console/logout":                         c.signOut,
		"/console/": func(http.ResponseWriter, *http.Request) error {
			return apierror.NotFound("there is no such page")
		},
	} {
		mux.Handle(pattern, c.throughLoader(c.Logins.Guard(c.handle(serve), c.refuse)))
	}
	mux.Handle("GET /console/blocks/{id}/files/{name...}", c.Logins.Guard(c.handle(c.withBlock(c.showImage)), c.refuse))
	mux.Handle("GET /console/blocks/{id}/download/{name...}", c.Logins.Guard(c.handle(c.withBlock(c.downloadBlockFile)), c.refuse))
	mux.Handle("GET /console/sessions/{name}/files/{path...}", c.Logins.Guard(c.handle(c.download), c.refuse))
	mux.Handle("GET /console/blocks/{id}/displays/{name}", c.Logins.Guard(c.handle(c.withBlock(c.showDisplay)), c.refuse))
	mux.Handle("GET "+auth.LoginPath, c.throughLoader(c.Logins.OwnPages(c.handle(c.offerSignIn), c.refuse)))
	mux.Handle("POST "+auth.LoginPath, c.Logins.OwnPages(c.handle(c.signIn), c.refuse))
	mux.Handle("GET "+signon.StartPath, c.Logins.OwnPages(c.handle(c.startSignOn), c.refuse))
	mux.Handle("GET "+signon.CallbackPath, c.Logins.OwnPages(c.handle(c.finishSignOn), c.refuse))
	mux.Handle("GET /console/assets/", http.StripPrefix("/console/", http.FileServerFS(files)))
	// The Temporal UI sends those who are signed out to /login.
	for _, pattern := range []string{"/{$}", "/login"} {
		mux.Handle(pattern, c.Logins.OwnPages(http.RedirectHandler("/console/", http.StatusSeeOther), c.refuse))
	}
	mux.Handle("GET /api/v1/namespaces/{namespace}/workflows/{id}/run/{run}/history.json", c.throughPass(temporalUI))
	mux.Handle("/api/", c.Logins.Guard(temporalUI, c.refuse))
	mux.Handle("/", c.Logins.GuardStatic(temporalUI, c.refuse))
	return mux
}

// withBlock gives a page the block that its address names.
func (c *Console) withBlock(serve func(http.ResponseWriter, *http.Request, signals.Block) error) page {
	return func(w http.ResponseWriter, r *http.Request) error {
		b, err := c.Service.Block(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		return serve(w, r, b)
	}
}

// throughLoader answers a browser that goes to an address by itself, and so sends no key, with an empty page.
// That page's script asks for the address again, with the key.
func (c *Console) throughLoader(next http.Handler) http.Handler {
	loader := c.Logins.OwnPages(c.handle(func(w http.ResponseWriter, r *http.Request) error {
		return c.render(w, r, "loader", "Loading", nil)
	}), c.refuse)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if auth.WantsPage(r) && r.Header.Get(auth.KeyHeader) == "" {
			loader.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// throughPass lets a browser go by itself to an address that is not a page. The loader gets it a pass, and sends it back.
func (c *Console) throughPass(next http.Handler) http.Handler {
	guarded := c.Logins.Guard(next, c.refuse)
	givePass := c.throughLoader(c.Logins.Guard(c.handle(func(w http.ResponseWriter, r *http.Request) error {
		return redirect(w, r, c.Logins.WithPass(r, r.URL.Path))
	}), c.refuse))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if auth.WantsPage(r) && !r.URL.Query().Has(auth.PassParameter) {
			givePass.ServeHTTP(w, r)
		} else {
			guarded.ServeHTTP(w, r)
		}
	})
}

func (c *Console) handle(serve page) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Cache-Control", "no-store")
		err := serve(w, r)
		if err == nil || r.Context().Err() != nil {
			return
		}
		code := apierror.HTTPStatus(err)
		if code == http.StatusInternalServerError {
			c.Log.Error("a page failed", zap.Error(err))
		}
		c.refuse(w, r, code, c.Secrets.String(apierror.Message(err)))
	})
}

// refuse answers with an error: as JSON for the Temporal UI's calls, and otherwise as a page.
func (c *Console) refuse(w http.ResponseWriter, r *http.Request, code int, message string) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cache-Control", "no-store")
	if strings.HasPrefix(r.URL.Path, "/api/") && !auth.WantsPage(r) {
		writeJSON(w, code, map[string]string{"message": message})
		return
	}
	page, title := "error", "That did not work"
	if code == http.StatusUnauthorized {
		page, title = "signed-out", "Sign in"
	}
	markAsPage(w)
	w.WriteHeader(code)
	_ = c.render(w, r, page, title, message) // these templates cannot fail
}

func writeJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the browser has gone
}

func (c *Console) render(w http.ResponseWriter, r *http.Request, page, title string, data any) error {
	var html bytes.Buffer
	v := view{Page: page, Title: title, Caller: callerOf(r), Namespace: c.Namespace, Data: data}
	if c.Provider() != nil {
		v.SignOn = c.Logins.Base(r) + signon.StartPath
	}
	if err := templates.ExecuteTemplate(&html, page+".html", v); err != nil {
		return err
	}
	markAsPage(w)
	_, _ = html.WriteTo(w)
	return nil
}

// markAsPage tells the console's script that it may show an answer. A block's figure can be HTML too, and must never be.
func markAsPage(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Countersign-Page", started)
}

// redirectUnless redirects after an act, unless that failed.
func redirectUnless(w http.ResponseWriter, r *http.Request, path string, failure error) error {
	if failure != nil {
		return failure
	}
	return redirect(w, r, path)
}

func redirect(w http.ResponseWriter, r *http.Request, path string) error {
	http.Redirect(w, r, path, http.StatusSeeOther)
	return nil
}

// isRefresh reports whether a page is fetching itself again, to stay true.
func isRefresh(r *http.Request) bool { return r.Header.Get("Countersign-Refresh") != "" }
