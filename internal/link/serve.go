package link

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/stamp"
)

// failure is an error on the wire.
type failure struct {
	Code    codes.Code `json:"code"`
	Message string     `json:"message"`
}

// peerKey returns the ID of the key that the other side proved, or "".
func peerKey(state *tls.ConnectionState) string {
	if state != nil && len(state.PeerCertificates) > 0 {
		if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok {
			return stamp.KeyID(key)
		}
	}
	return ""
}

// ServerTLS is for a host's listener. A peer with no certificate is let in, for health checks, and [Handler] refuses it.
func ServerTLS(identity *stamp.Signer) (*tls.Config, error) {
	certificate, err := identity.Certificate()
	return &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS13}, err
}

// Handler offers a host to whoever has proved one of the keys, and so is the server. It cannot run code.
func Handler(h Host, trusted stamp.KeyFile) http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request, url.Values) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var answer any
			keys, err := stamp.LoadKeys(string(trusted))
			if key := keys[peerKey(r.TLS)]; err != nil || key == nil || !key.Equal(r.TLS.PeerCertificates[0].PublicKey) {
				err = status.Error(codes.Unavailable, "the host does not trust the server's key: give its --keys file what `countersign key public` prints")
			} else {
				answer, err = serve(w, r, r.URL.Query())
			}
			if s := status.Convert(err); err != nil {
				w.WriteHeader(http.StatusConflict)
				answer = failure{s.Code(), s.Message()}
			}
			if answer != nil {
				_ = json.NewEncoder(w).Encode(answer) // it fails only if the server has gone
			}
		})
	}
	route("GET /link/v1/status", func(_ http.ResponseWriter, r *http.Request, _ url.Values) (any, error) { return h.Status(r.Context()) })
	route("GET /link/v1/profile", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		return h.Describe(r.Context(), q.Get("name"))
	})
	route("GET /link/v1/files", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		return h.Files(r.Context(), q.Get("session"))
	})
	route("PUT /link/v1/file", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		return h.Put(r.Context(), q.Get("session"), q.Get("name"), max(r.ContentLength, 0), Receive(w, r))
	})
	route("GET /link/v1/file", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		contents, size, err := h.Get(r.Context(), q.Get("session"), q.Get("name"))
		if err == nil {
			defer contents.Close()
			Send(w, contents, size)
		}
		return nil, err
	})
	route("GET /link/v1/tail", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		var from [2]int64
		_, err := fmt.Sscan(q.Get("from"), &from[0], &from[1])
		return h.Tail(r.Context(), q.Get("block"), from), err
	})
	return mux
}
