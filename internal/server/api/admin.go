package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/signals"
)

type (
	tokenList struct {
		Tokens []auth.Token `json:"tokens"`
	}
	newToken struct {
		Token     string    `json:"token,omitempty"`
		ExpiresAt time.Time `json:"expires_at,omitzero"`
	}
	haltRequest struct {
		Reason string `json:"reason"`
	}
	usageList struct {
		Agents []signals.AgentUsage `json:"agents"`
	}
	chainPage struct {
		Entries []json.RawMessage `json:"entries"`
	}
)

func (a *API) listTokens(ctx context.Context, _ request) (any, error) {
	tokens, err := a.Service.Tokens(ctx)
	return tokenList{tokens}, err
}

func (a *API) editToken(ctx context.Context, r request, edit auth.Edit) (any, error) {
	edit.Name, edit.Action = r.PathValue("name"), r.PathValue("action")
	token, err := a.Service.EditToken(ctx, edit)
	return newToken{Token: token}, err
}

func (a *API) halt(ctx context.Context, r request, body haltRequest) (any, error) {
	return done{}, a.Service.Halt(ctx, signals.HaltScope(r.PathValue("scope")), r.PathValue("name"), body.Reason)
}

func (a *API) getUsage(ctx context.Context, r request) (any, error) {
	filter, err := audit.ParseFilter(r.URL.Query())
	if err != nil {
		return nil, err
	}
	agents, err := a.Service.Usage(ctx, filter)
	return usageList{agents}, err
}

// signInTerminal gives `countersign login` a token. In place of one, its request has a code from the console.
func (a *API) signInTerminal(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set(signals.ReleaseHeader, signals.Release)
	token, expires, err := a.Logins.Redeem(r.Header.Get("Authorization"))
	if err != nil {
		a.fail(w, apierror.New(codes.Unauthenticated, "the code is wrong, was used already, or is over five minutes old: get another"))
		return
	}
	writeJSON(w, "application/json", http.StatusOK, newToken{token, expires})
}
