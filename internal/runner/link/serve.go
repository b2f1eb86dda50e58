package link

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/runner/session"
)

// arguments are those of any of Host's methods. They travel in a header, in gob, which keeps a name's bytes as they are.
type arguments struct {
	Session, Name, Block, Hash, Run string
	Selection                       session.Selection
	Edit                            session.Edit
	Upload                          session.Upload
	Idle                            time.Duration
	From                            [2]int64
	SubmittedAt                     time.Time
}

const (
	pathPrefix      = "/link/v2/"
	argumentsHeader = "Countersign-Arguments"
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

// ServerTLS is for a host's listener. A peer with no certificate is let in, for health checks, and [Handler] refuses it.
func ServerTLS(identity *signature.Signer) (*tls.Config, error) {
	certificate, err := Certificate(identity)
	return &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS13}, err
}

// Handler offers a host to whoever has proved one of the keys, and so is the server. It cannot run code.
func Handler(h Host, trusted auth.KeyFile) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var answer any
		var in arguments
		keys, err := auth.LoadKeys(string(trusted))
		if key := keys[peerKey(r.TLS)]; err != nil || key == nil || !key.Equal(r.TLS.PeerCertificates[0].PublicKey) {
			err = status.Error(codes.Unavailable, "the host does not trust the server's key: give its --keys file what `countersign key public` prints")
		} else if gob.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(r.Header.Get(argumentsHeader)))).Decode(&in) != nil {
			err = errOtherRelease
		} else {
			answer, err = serve(h, w, r, in)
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

var errOtherRelease = status.Error(codes.Unavailable, "the worker and the server are different releases: run the same one on both")

// serve returns an answer to send as JSON, or nil if it has sent a file.
func serve(h Host, w http.ResponseWriter, r *http.Request, in arguments) (any, error) {
	send := func(contents io.ReadCloser, size int64, err error) (any, error) {
		if err == nil {
			defer contents.Close()
			Send(w, contents, size)
		}
		return nil, err
	}
	switch ctx := r.Context(); strings.TrimPrefix(r.URL.Path, pathPrefix) {
	case "status":
		return h.Status(ctx)
	case "describe":
		return h.Describe(ctx, in.Name)
	case "idle":
		return h.IdleSessions(ctx, in.Idle)
	case "files":
		return h.Files(ctx, in.Selection)
	case "log":
		return h.Steps(ctx, in.Selection)
	case "edit":
		return h.Edit(ctx, in.Edit)
	case "move":
		return struct{}{}, h.Move(ctx, in.Session, in.Name)
	case "purge":
		return struct{}{}, h.Purge(ctx, in.Session)
	case "put":
		body := Receive(w, r)
		defer body.Close()
		return h.Put(ctx, in.Upload, body)
	case "get":
		return send(h.Get(ctx, in.Selection))
	case "output":
		return send(h.Output(ctx, in.Block, in.Hash))
	case "tail":
		return h.Tail(ctx, in.Block, in.From), nil
	case "recover":
		return h.Recover(ctx, in.Block, in.Run, in.SubmittedAt)
	}
	return nil, errOtherRelease
}

// Certificate proves to a TLS peer that this side holds the signer's key. Peers trust the key, and no authority.
// No message that Countersign signs can be mistaken for one that TLS or X.509 signs.
func Certificate(signer *signature.Signer) (tls.Certificate, error) {
	template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer.Key())
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: signer.Key()}, err
}
