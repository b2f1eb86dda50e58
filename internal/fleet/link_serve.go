package fleet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/runner"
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
			return signature.KeyID(key)
		}
	}
	return ""
}

// ServerTLS is for a host's listener. A peer with no certificate is let in, for health checks, and [LinkHandler] refuses it.
func ServerTLS(identity *signature.Signer) (*tls.Config, error) {
	certificate, err := Certificate(identity)
	return &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS13}, err
}

// LinkHandler offers a host to whoever has proved one of the keys, and so is the server. It cannot run code.
func LinkHandler(h Link, trusted auth.KeyFile) http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request, url.Values) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var answer any
			keys, err := auth.LoadKeys(string(trusted))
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
	route("GET /link/v1/idle", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		idle, err := time.ParseDuration(q.Get("for"))
		if err != nil {
			return nil, err
		}
		return h.IdleSessions(r.Context(), idle)
	})
	route("GET /link/v1/files", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		return h.Files(r.Context(), q.Get("session"))
	})
	route("PUT /link/v1/file", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		attributes, err := tree.DecodeAttributes(q, "")
		if err != nil {
			return nil, err
		}
		body := Receive(w, r)
		defer body.Close()
		return h.Put(r.Context(), runner.Upload{Session: q.Get("session"), Name: q.Get("name"), By: q.Get("by"), Size: max(r.ContentLength, 0), Attributes: attributes}, body)
	})
	route("PUT /link/v1/folder", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		u := runner.Upload{Session: q.Get("session"), Name: q.Get("name"), By: q.Get("by")}
		if _, err := fmt.Sscan(q.Get("size")+" "+q.Get("entries"), &u.Size, &u.Entries); err != nil {
			return nil, err
		}
		body := Receive(w, r)
		defer body.Close()
		return h.PutFolder(r.Context(), u, body)
	})
	route("GET /link/v1/folder", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		archive, err := h.GetFolder(r.Context(), q.Get("session"), q.Get("name"))
		if err == nil {
			defer archive.Close()
			Send(w, archive, -1)
		}
		return nil, err
	})
	route("GET /link/v1/output", func(w http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		contents, size, err := h.Output(r.Context(), q.Get("block"), q.Get("sha256"))
		if err == nil {
			defer contents.Close()
			Send(w, contents, size)
		}
		return nil, err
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
	route("POST /link/v1/recover", func(_ http.ResponseWriter, r *http.Request, q url.Values) (any, error) {
		submittedAt, err := time.Parse(time.RFC3339Nano, q.Get("submitted_at"))
		if err != nil {
			return nil, err
		}
		return h.Recover(r.Context(), q.Get("block"), q.Get("run"), submittedAt)
	})
	return mux
}

// Certificate proves to a TLS peer that this side holds the signer's key. Peers trust the key, and no authority.
// No message that Countersign signs can be mistaken for one that TLS or X.509 signs.
func Certificate(signer *signature.Signer) (tls.Certificate, error) {
	template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer.Key())
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: signer.Key()}, err
}
