// Package client is the HTTP API's client, for the commands and for MCP. It holds no rule of the server's. It only rides out
// the server's restarts.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
)

// ErrNoServer means that no server is running on the data directory.
var ErrNoServer = errors.New("no server is running")

// Target says how to reach a server.
type Target struct {
	// Address is the server's URL, or its host:port. Empty means the server of Dir, wherever that listens.
	Address string
	Dir     datadir.Dir
	// Token is the caller's. Empty means the one in Dir for Role.
	Token string
	Role  auth.Role
	// TLS is for an https:// address. Nil trusts COUNTERSIGN_CA, or else the system's roots.
	TLS *tls.Config
}

// Server is a target that has been found.
type Server struct {
	URL   *url.URL
	Token string
	TLS   *tls.Config
	// Connect opens a connection to it, which for a data directory's server may be at another port than before.
	Connect func(ctx context.Context, hostPort string) (net.Conn, error)
}

// Find returns the target's server. It connects to nothing.
func Find(t Target) (*Server, error) {
	address := t.Address
	if address == "" {
		server, up := t.Dir.Server()
		if !up {
			return nil, fmt.Errorf("%w on %s: start one with `countersign serve`, or set COUNTERSIGN_ADDRESS", ErrNoServer, t.Dir)
		}
		address = server.Address
	}
	base, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	if t.Token = strings.TrimSpace(t.Token); t.Token == "" {
		if t.Token, err = auth.OpenTokens(t.Dir).Default(t.Role); err != nil {
			return nil, err
		}
	} else if strings.ContainsFunc(t.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token holds a space or another character that no token has: copy it again")
	}
	if file := os.Getenv("COUNTERSIGN_CA"); file != "" && t.TLS == nil {
		pem, err := os.ReadFile(file)
		t.TLS = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		if err != nil || !t.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("COUNTERSIGN_CA: %s is not a readable PEM file of certificates", file)
		}
	}
	dial := func(ctx context.Context, hostPort string) (net.Conn, error) {
		if t.Address == "" {
			server, up := t.Dir.Server()
			if !up {
				return nil, ErrNoServer
			}
			_, hostPort, _ = strings.Cut(server.Address, "://")
		}
		return new(net.Dialer).DialContext(ctx, "tcp", hostPort)
	}
	return &Server{URL: base, Token: t.Token, TLS: t.TLS, Connect: dial}, nil
}

// ParseAddress reads a server's URL, or its host:port. It refuses one to which a token would travel in the clear.
func ParseAddress(address string) (*url.URL, error) {
	text := strings.TrimRight(strings.TrimSpace(address), "/")
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Path != "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%.100q is not a server's address: give one such as http://127.0.0.1:8240", address)
	}
	if u.Scheme == "http" && !config.IsLoopback(u.Hostname()) {
		return nil, fmt.Errorf("the token would cross the network in the clear to %s: use an https:// address", u.Host)
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
	return u, nil
}
