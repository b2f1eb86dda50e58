package server

import (
	"net/http"
	"strings"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/server/api"
	"github.com/countersign/countersign/internal/server/console"
	"github.com/countersign/countersign/internal/server/door"
	"github.com/countersign/countersign/internal/service"
)

// routes joins everything that the server offers. Each part reaches Temporal through the one door.
// Programs bring a token and browsers a cookie, and neither is accepted for the other.
func routes(mux *http.ServeMux, entrance *door.Door, operations *service.Service, logins *auth.Logins, provider func() *config.OIDC) (http.Handler, error) {
	rpc, err := entrance.Server(logins.Tokens.Authenticate)
	if err != nil {
		return nil, err
	}
	ui, err := console.TemporalUI(entrance, entrance.Namespace)
	if err != nil {
		return nil, err
	}
	forPrograms := (&api.API{Service: operations, Secrets: entrance.Secrets, Logins: logins, Log: entrance.Log}).Handler()
	mux.Handle("/v1/", forPrograms)
	mux.Handle(auth.TerminalPath, forPrograms)
	pages := &console.Console{Service: operations, Secrets: entrance.Secrets, Logins: logins, Provider: provider, Namespace: entrance.Namespace, Log: entrance.Log}
	mux.Handle("/", pages.Handler(ui))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			rpc.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	}), nil
}
