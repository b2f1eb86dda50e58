// Package client is the whole of what a caller can do with a server. The
// command line, the HTTP API and package starter are all built on it, so every
// path goes through the same door.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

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

// Client talks to one server as one caller.
type Client struct {
	service workflowservice.WorkflowServiceClient
	// The rest is unset in a client made by [Through].
	conn  *grpc.ClientConn
	http  *http.Client
	base  *url.URL
	token string
}

// Through returns a client that uses a door in this process, as the caller in each call's context.
// It has none of the methods that need the HTTP API.
func Through(door grpc.ClientConnInterface) *Client {
	c := &Client{}
	c.service = workflowservice.NewWorkflowServiceClient(connection{door, c})
	return c
}

// Dial returns a client of the target. It connects when first used.
func Dial(t Target) (*Client, error) {
	address := t.Address
	if address == "" {
		server, up := t.Dir.Server()
		if !up {
			return nil, fmt.Errorf("%w on %s: start one with `countersign serve`, or set COUNTERSIGN_ADDRESS", ErrNoServer, t.Dir)
		}
		address = server.Address
	}
	base, err := parseAddress(address)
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
	// A restarted server may have another port, so each connection looks it up again.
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
	security := insecure.NewCredentials()
	if base.Scheme == "https" {
		security = credentials.NewTLS(t.TLS)
	}
	conn, err := grpc.NewClient("passthrough:///"+base.Host, grpc.WithTransportCredentials(security), grpc.WithContextDialer(dial),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(16<<20),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}, MinConnectTimeout: 10 * time.Second}))
	if err != nil {
		return nil, err
	}
	c := &Client{
		conn: conn, base: base, token: t.Token,
		http: &http.Client{
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				DialContext:     func(ctx context.Context, _, hostPort string) (net.Conn, error) { return dial(ctx, hostPort) },
				TLSClientConfig: t.TLS, ExpectContinueTimeout: time.Minute,
			},
		},
	}
	c.service = workflowservice.NewWorkflowServiceClient(connection{conn, c})
	return c, nil
}

func parseAddress(address string) (*url.URL, error) {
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

// Address is the server's URL.
func (c *Client) Address() string { return c.base.String() }

// Close drops the client's connections.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	return c.conn.Close()
}
