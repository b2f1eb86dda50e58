// Package console is the overseer's web pages. They are rendered here, with no
// build step and no outside asset, and act through the door as the person signed in.
package console

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/secret"
)

//go:embed assets templates
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"line":  display.Line,
	"age":   func(t time.Time) string { return display.Age(time.Since(t)) },
	"time":  display.Time,
	"first": func(n int, s string) string { return s[:min(n, len(s))] },
	"words": func(value any) string { return strings.ReplaceAll(fmt.Sprint(value), "_", " ") },
}).ParseFS(files, "templates/*.html"))

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Console serves the pages under /console/. All its exported fields are required.
type Console struct {
	// Client goes through the door.
	Client    *client.Client
	Fleet     *fleet.Fleet
	Secrets   *secret.Set
	Recorder  *audit.Recorder
	Namespace string
	Log       *zap.Logger

	inbox client.Inbox
}

// view is what every template is given.
type view struct {
	Page, Title string
	Caller      auth.Caller
	Namespace   string
	Data        any
}

func (v view) Overseer() bool { return v.Caller.Has(auth.Overseer) }
func (v view) Operator() bool { return v.Caller.Has(auth.Operator) }

// Handler returns the console's handler. Requests must have passed auth.Logins.Guard.
func (c *Console) Handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET /console/{$}":                         c.showInbox,
		"GET /console/pulse":                       c.serveCounts,
		"GET /console/next":                        c.next,
		"GET /console/blocks/{id}":                 c.showBlock,
		"GET /console/blocks/{id}/events":          c.followBlock,
		"GET /console/blocks/{id}/files/{name...}": c.showImage,
		"GET /console/blocks/{id}/displays/{name}": c.showDisplay,
		"POST /console/blocks/{id}/{decision}":     c.decide,
		"GET /console/sessions":                    c.showSessions,
		"GET /console/alerts":                      c.showAlerts,
		"POST /console/alerts/ack":                 c.acknowledge,
		"POST /console/halts/resume":               c.resume,
		"GET /console/history":                     c.showHistory,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", policy)
			w.Header().Set("Cache-Control", "no-store")
			if err := serve(w, r); err != nil && r.Context().Err() == nil {
				c.fail(w, r, err)
			}
		})
	}
	mux.Handle("GET /console/assets/", http.StripPrefix("/console/", http.FileServerFS(files)))
	return mux
}

func (c *Console) fail(w http.ResponseWriter, r *http.Request, err error) {
	code, known := client.HTTPStatus[status.Code(err)]
	if !known {
		code = http.StatusInternalServerError
		c.Log.Error("a page failed", zap.Error(err))
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_ = c.render(w, r, "error", "That did not work", c.Secrets.String(status.Convert(err).Message()))
}

func (c *Console) render(w http.ResponseWriter, r *http.Request, page, title string, data any) error {
	caller, _ := auth.CallerOf(r.Context())
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, page+".html", view{page, title, caller, c.Namespace, data}); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = html.WriteTo(w)
	return nil
}
