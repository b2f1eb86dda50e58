package server

import (
	"net/http"
	"strings"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/server/api"
	"github.com/countersign/countersign/internal/server/console"
)

// routes joins everything that the server offers. Each part reaches Temporal through the one door.
// Programs bring a token and browsers a cookie, and neither is accepted for the other.
func routes(mux *http.ServeMux, entrance *door.Door, hosts *fleet.Fleet, recorder *audit.Recorder, logins *auth.Logins) (http.Handler, error) {
	rpc, err := entrance.Server(logins.Tokens.Authenticate)
	if err != nil {
		return nil, err
	}
	ui, err := console.TemporalUI(entrance, entrance.Namespace)
	if err != nil {
		return nil, err
	}
	through := client.Through(entrance)
	mux.Handle("/v1/", (&api.API{Client: through, Fleet: hosts, Secrets: entrance.Secrets, Tokens: logins.Tokens, Recorder: recorder, Logins: logins, Log: entrance.Log}).Handler())
	pages := &console.Console{Client: through, Fleet: hosts, Secrets: entrance.Secrets, Recorder: recorder, Logins: logins, Namespace: entrance.Namespace, Log: entrance.Log}
	mux.Handle("/", pages.Handler(ui))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			rpc.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	}), nil
}
