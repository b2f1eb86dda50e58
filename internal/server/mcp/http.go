package mcp

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/countersign/countersign/internal/apierror"
)

const (
	maxRequest = 4 << 20
	tooLarge   = "the request is larger than 4 MiB: a block has at most 256 KiB of code, so ask the user to have data uploaded as a file"
)

// Handler serves the tools over streamable HTTP. It holds no token: each request brings its own.
func Handler(options Options) http.Handler {
	var mu sync.Mutex
	// Only a token that was once good is kept. The server still checks it on every call.
	handlers := map[string]http.Handler{}
	handlerFor := func(ctx context.Context, token string) (http.Handler, error) {
		mu.Lock()
		defer mu.Unlock()
		if known := handlers[token]; known != nil {
			return known, nil
		}
		own := options
		own.Target.Token = token
		server := New(own)
		if _, err := server.connect(ctx); err != nil {
			return nil, err
		}
		handlers[token] = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server.protocol }, &mcp.StreamableHTTPOptions{Stateless: true, MaxRequestBodyBytes: maxRequest})
		return handlers[token], nil
	}
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		words := strings.Fields(r.Header.Get("Authorization"))
		if len(words) != 2 || !strings.EqualFold(words[0], "bearer") {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, `send "Authorization: Bearer TOKEN", with an orchestrator's token`, http.StatusUnauthorized)
			return
		}
		handler, err := handlerFor(r.Context(), words[1])
		if err != nil {
			code := apierror.HTTPStatus(err)
			if code == http.StatusInternalServerError {
				code = http.StatusServiceUnavailable
			}
			if code == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
			}
			http.Error(w, apierror.Message(err), code)
			return
		}
		if r.ContentLength > maxRequest {
			http.Error(w, tooLarge, http.StatusRequestEntityTooLarge)
			return
		}
		handler.ServeHTTP(w, r)
	}))
}
