// Package azuretest is a strict stand-in for an Azure dynamic sessions pool, over TLS.
//
// It really runs the Python that it is sent, unsandboxed, with the machine's
// python3. It is written from the published contract and from reports of the
// service, and where those disagree it can imitate each of them.
package azuretest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/stretchr/testify/require"
)

const (
	groupPath      = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/test"
	poolPath       = groupPath + "/sessionPools/pool"
	managementHost = "management.azure.com"
)

// Server is a pool, and the part of Azure Resource Manager that describes it.
type Server struct {
	// Endpoint is the pool's management endpoint.
	Endpoint string
	// Transport trusts the server, takes Resource Manager's requests to it, and reaches nothing beyond loopback.
	Transport http.RoundTripper
	// Credential hands out the valid token.
	Credential azcore.TokenCredential
	// Token is the first valid token, and the prefix of every later one. Tests search for it to detect leaks.
	Token string

	t                   testing.TB
	dir, foreign, proxy string

	mu         sync.Mutex
	valid      string
	variant    Variant
	fault      Fault
	blockFault *Fault
	counts     Counts
	sessions   map[string]*session
	seen       map[string]bool
}

// Start starts a server that lasts until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), Token: "canary-token-" + rand.Text(), sessions: map[string]*session{}, seen: map[string]bool{}}
	s.Credential = credential{s}
	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "bin"), 0o700))
	script := fmt.Sprintf("#!/bin/sh\nread -r token < '%s/token'\nprintf '{\"accessToken\": \"%%s\", \"expires_on\": %d}' \"$token\"\n", s.dir, time.Now().Add(24*time.Hour).Unix())
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "bin", "az"), []byte(script), 0o700))
	s.setToken(s.Token)

	certificate := s.newCertificate()
	listen := func(handler http.HandlerFunc) *httptest.Server {
		server := httptest.NewUnstartedServer(handler)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server
	}
	s.foreign = listen(s.refuseUnexpected).URL
	pool := listen(s.serve)
	s.Endpoint = pool.URL + poolPath
	proxy := httptest.NewServer(s.tunnel(pool.Listener.Addr().String()))
	s.proxy = proxy.URL

	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, Proxy: func(r *http.Request) (*url.URL, error) {
		if r.URL.Hostname() == "127.0.0.1" {
			return nil, nil
		}
		return url.Parse(s.proxy)
	}}
	s.Transport = transport
	t.Cleanup(func() {
		s.FailAll(Fault{Drop: true})
		s.ReplaceSessions()
		transport.CloseIdleConnections()
		proxy.Close()
	})
	return s
}

// Env returns the variables with which another process can use the server, with credential = "azure-cli".
// Its proxy leads Resource Manager's requests here, and refuses every other host.
func (s *Server) Env() []string {
	return []string{
		"SSL_CERT_FILE=" + filepath.Join(s.dir, "certificate.pem"),
		"PATH=" + filepath.Join(s.dir, "bin") + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HTTPS_PROXY=" + s.proxy, "https_proxy=" + s.proxy, "NO_PROXY=localhost", "no_proxy=localhost",
	}
}

// ExpireToken refuses the current token from now on. Credential and the az script give a new one.
func (s *Server) ExpireToken() { s.setToken(s.Token + "-" + rand.Text()) }

func (s *Server) setToken(token string) {
	s.locked(func() {
		s.valid = token
		if err := os.WriteFile(filepath.Join(s.dir, "token"), []byte(token+"\n"), 0o600); err != nil {
			s.t.Error(err)
		}
	})
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *Server) newCertificate() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(s.t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{managementHost}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(s.t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(s.t, err)
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "certificate.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (s *Server) refuseUnexpected(w http.ResponseWriter, _ *http.Request) {
	s.locked(func() { s.counts.Strays++ })
	w.WriteHeader(http.StatusForbidden)
}

// tunnel is a proxy with one destination.
func (s *Server) tunnel(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != managementHost+":443" {
			s.refuseUnexpected(w, r)
			return
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
}

type credential struct{ *Server }

func (c credential) GetToken(_ context.Context, o policy.TokenRequestOptions) (token azcore.AccessToken, err error) {
	if len(o.Scopes) != 1 || o.Scopes[0] != "https://dynamicsessions.io/.default" && o.Scopes[0] != "https://"+managementHost+"/.default" {
		return token, fmt.Errorf("no token for the scopes %q", o.Scopes)
	}
	c.locked(func() {
		c.counts.Tokens++
		token = azcore.AccessToken{Token: c.valid, ExpiresOn: time.Now().Add(time.Hour)}
	})
	return token, nil
}
