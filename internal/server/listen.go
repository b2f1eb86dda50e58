package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/countersign/countersign/internal/config"
)

// ports are the server's two listeners.
type ports struct {
	api, temporal net.Listener
	// tls is nil on a server that listens on loopback without it.
	tls *tls.Config
}

func listen(o Options) (p ports, err error) {
	if (o.TLSCert == "") != (o.TLSKey == "") {
		return p, errors.New("--tls-cert and --tls-key go together")
	}
	if o.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(o.TLSCert, o.TLSKey)
		if err != nil {
			return p, fmt.Errorf("load --tls-cert and --tls-key: %w", err)
		}
		p.tls = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	open := func(flag, address string) (net.Listener, error) {
		host, _, err := net.SplitHostPort(address)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s %q is not host:port: give one such as 127.0.0.1:0", flag, address)
		case !config.IsLoopback(host) && o.AllowUnsandboxed:
			return nil, fmt.Errorf("%s %s is beyond loopback, and a server that allows unsandboxed code must listen only on loopback: drop --allow-unsandboxed, or listen on 127.0.0.1", flag, address)
		case !config.IsLoopback(host) && p.tls == nil:
			return nil, fmt.Errorf("%s %s is beyond loopback, which needs TLS: add --tls-cert and --tls-key, or listen on 127.0.0.1", flag, address)
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return nil, fmt.Errorf("%w: choose another address with %s (port 0 takes a free one)", err, flag)
		}
		return listener, nil
	}
	if p.api, err = open("--listen", o.Listen); err != nil {
		return p, err
	}
	if p.temporal, err = open("--temporal-listen", o.TemporalListen); err != nil {
		p.api.Close()
	}
	return p, err
}

// url is where a client on this machine reaches the API.
func (p ports) url() string {
	address := p.api.Addr().(*net.TCPAddr)
	host := address.IP.String()
	if address.IP.IsUnspecified() {
		host = "localhost"
	}
	scheme := "http://"
	if p.tls != nil {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(address.Port))
}

// ownHost reports whether a browser may use name to reach the server. The name must be in the server's certificate or,
// without TLS, be a loopback name.
func (p ports) ownHost(name string) bool {
	if p.tls != nil {
		return p.tls.Certificates[0].Leaf.VerifyHostname(name) == nil
	}
	return config.IsLoopback(name)
}

func (p ports) close() error {
	p.api.Close()
	p.temporal.Close()
	return nil
}
