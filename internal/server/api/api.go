// Package api is the HTTP API under /v1. It acts through the door, as the
// token's holder, so the same roles apply as everywhere else.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/signals"
)

// API serves the routes. All its fields are required.
type API struct {
	// Client goes through the door.
	Client   *client.Client
	Fleet    *fleet.Fleet
	Secrets  *secret.Set
	Tokens   *auth.Tokens
	Recorder *audit.Recorder
	Logins   *auth.Logins
	Log      *zap.Logger
}

// request is an authenticated request. Its context carries the caller for the door.
type request struct {
	*http.Request
	caller auth.Caller
	w      http.ResponseWriter
}

// Handler returns the API's handler.
func (a *API) Handler() http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for _, route := range a.routes() {
		mux.Handle(route.pattern, a.handle(route.serve))
		method, path, _ := strings.Cut(route.pattern, " ")
		methods[path] = append(methods[path], method)
	}
	for path, allowed := range methods {
		mux.Handle(path, a.handle(func(_ context.Context, r request) (any, error) {
			r.w.Header().Set("Allow", strings.Join(allowed, ", "))
			return nil, status.Errorf(codes.Unimplemented, "this route takes %s", strings.Join(allowed, " or "))
		}))
	}
	mux.Handle("/", a.handle(func(_ context.Context, r request) (any, error) {
		return nil, status.Errorf(codes.NotFound, "there is no route %.10s %.100s: see /v1/openapi.json", r.Method, r.URL.Path)
	}))
	return mux
}

func (a *API) handle(serve func(context.Context, request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		caller, err := a.Tokens.Authenticate(r.Header.Get("Authorization"))
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			a.fail(w, status.Error(codes.Unauthenticated, err.Error()))
			return
		}
		answer, err := serve(auth.WithCaller(r.Context(), caller), request{r, caller, w})
		if err != nil {
			a.fail(w, err)
		} else if answer != nil {
			writeJSON(w, "application/json", http.StatusOK, answer)
		}
	}
}

func writeJSON(w http.ResponseWriter, contentType string, code int, value any) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// fail answers in the form of RFC 9457.
func (a *API) fail(w http.ResponseWriter, err error) {
	s := status.Convert(err)
	code, known := client.HTTPStatus[s.Code()]
	if !known && client.IsTransient(err) {
		code = http.StatusServiceUnavailable
	} else if !known {
		if code = http.StatusInternalServerError; !errors.Is(err, context.Canceled) {
			a.Log.Error("a request failed", zap.Error(err))
		}
	}
	writeJSON(w, "application/problem+json", code, problem{"about:blank", http.StatusText(code), code, a.Secrets.String(s.Message())})
}

func (a *API) listProfiles(ctx context.Context, r request) (any, error) {
	return profileList{a.Fleet.Profiles(ctx, r.URL.Query().Get("name"))}, nil
}

func (a *API) listHosts(ctx context.Context, r request) (any, error) {
	if err := door.Need(r.caller, "list hosts", auth.Operator, auth.Overseer, auth.Auditor); err != nil {
		return nil, err
	}
	return hostList{a.Fleet.Hosts(ctx)}, nil
}

func (a *API) listTags(ctx context.Context, r request) (any, error) {
	return tagList{a.tags(ctx, r.URL.Query().Get("session"), r.URL.Query().Get("profile"))}, nil
}

// tags are the languages whose fences are meant to run in a session or a profile.
func (a *API) tags(ctx context.Context, session, profile string) []string {
	if profile == "" && session != "" {
		if s, err := a.Client.Session(ctx, session); err == nil {
			profile = s.Profile
		}
	}
	return a.Fleet.Tags(cmp.Or(profile, signals.DefaultProfile))
}
