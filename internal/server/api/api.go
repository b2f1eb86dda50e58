// Package api is the HTTP API under /v1. It translates each request to the service, as the token's holder.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// API serves the routes. All its fields are required.
type API struct {
	Service *service.Service
	Secrets *secret.Set
	Logins  *auth.Logins
	Log     *zap.Logger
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
	mux.HandleFunc("POST "+auth.TerminalPath, a.signInTerminal)
	for path, allowed := range methods {
		mux.Handle(path, a.handle(func(_ context.Context, r request) (any, error) {
			r.w.Header().Set("Allow", strings.Join(allowed, ", "))
			return nil, apierror.New(codes.Unimplemented, "this route takes %s", strings.Join(allowed, " or "))
		}))
	}
	mux.Handle("/", a.handle(func(_ context.Context, r request) (any, error) {
		return nil, apierror.NotFound("there is no route %.10s %.100s: see /v1/openapi.json", r.Method, r.URL.Path)
	}))
	return mux
}

func (a *API) handle(serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set(signals.ReleaseHeader, signals.Release)
		if release := r.Header.Get(signals.ReleaseHeader); release != "" && release != signals.Release {
			a.fail(w, apierror.Conflict("the command and the server are different releases: use the server's own countersign"))
			return
		}
		caller, err := a.Logins.Tokens.Authenticate(r.Header.Get("Authorization"))
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			a.fail(w, apierror.New(codes.Unauthenticated, "%v", err))
			return
		}
		answer, err := serve(auth.WithCaller(r.Context(), caller), request{r, caller, w})
		if err != nil {
			a.fail(w, err)
		} else if answer != nil {
			writeJSON(w, "application/json", http.StatusOK, withLists(answer))
		}
	}
}

// withLists gives an answer an empty list for each that is nil and would be null.
func withLists(answer any) any {
	if reflect.TypeOf(answer).Kind() != reflect.Struct {
		return answer
	}
	filled := reflect.New(reflect.TypeOf(answer)).Elem()
	filled.Set(reflect.ValueOf(answer))
	for field, value := range filled.Fields() {
		if value.CanSet() && value.Kind() == reflect.Slice && value.IsNil() && !strings.Contains(field.Tag.Get("json"), ",omit") {
			value.Set(reflect.MakeSlice(field.Type, 0, 0))
		}
	}
	return filled.Interface()
}

func writeJSON(w http.ResponseWriter, contentType string, code int, value any) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// fail answers in the form of RFC 9457.
func (a *API) fail(w http.ResponseWriter, err error) {
	code := apierror.HTTPStatus(err)
	if code == http.StatusInternalServerError && !errors.Is(err, context.Canceled) {
		a.Log.Error("a request failed", zap.Error(err))
	}
	writeJSON(w, "application/problem+json", code, problem{"about:blank", http.StatusText(code), code, a.Secrets.String(apierror.Message(err))})
}

func (a *API) listProfiles(ctx context.Context, r request) (any, error) {
	return profileList{a.Service.Profiles(ctx, r.query("name"))}, nil
}

func (a *API) listHosts(ctx context.Context, _ request) (any, error) {
	hosts, err := a.Service.Hosts(ctx)
	return hostList{hosts}, err
}

func (a *API) listTags(ctx context.Context, r request) (any, error) {
	return tagList{a.Service.Tags(ctx, r.query("session"), r.query("profile"))}, nil
}
