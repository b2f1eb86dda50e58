package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	maxRequestHead = 64 << 10
	dialTimeout    = 15 * time.Second
)

// Conn is a connection from the sandbox.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Proxy serves one block's connections.
type Proxy struct {
	Policy Policy
	// Refused is told, in plain words, of an attempt to reach what is not allowed.
	Refused func(attempt string)
	// Log is told of each connection and request before it is made, and of each statement once it has run.
	Log *Log
	// Lookup resolves a name. Nil means the system's resolver.
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

	// certificates has a server's settings for each host that the proxy stands in for, and transports a client for each service.
	certificates cache[*tls.Config]
	transports   cache[*http.Transport]
	// cancels has each open database connection, by the key with which its block can cancel a query.
	cancels sync.Map
}

// cache holds things that are made on first use, for the rest of a block.
type cache[T any] struct {
	mu   sync.Mutex
	made map[string]T
}

func (c *cache[T]) get(key string, create func() (T, error)) (made T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	made, found := c.made[key]
	if found {
		return made, nil
	}
	if made, err = create(); err != nil {
		return made, err
	}
	if c.made == nil {
		c.made = map[string]T{}
	}
	c.made[key] = made
	return made, nil
}

// Close ends the connections to services that were kept open. No call of Serve may be under way.
func (p *Proxy) Close() {
	for _, transport := range p.transports.made {
		transport.CloseIdleConnections()
	}
}

// request is the head of a proxy request, with the bytes that follow it.
type request struct {
	*http.Request
	to   Destination
	rest io.Reader
}

// errBadDestination marks a well-formed request for something that no rule could allow.
type errBadDestination struct{ target string }

func (e errBadDestination) Error() string {
	return fmt.Sprintf("%.200q is not a destination", e.target)
}

func readRequest(r io.Reader) (request, error) {
	limited := &io.LimitedReader{R: r, N: maxRequestHead}
	buffered := bufio.NewReader(limited)
	req, err := http.ReadRequest(buffered)
	if err != nil {
		return request{}, err
	}
	limited.N = 1 << 62
	target := req.URL.Host
	if req.Method != http.MethodConnect {
		if target == "" {
			return request{}, errors.New("this is a proxy: ask for an absolute http:// URL, or use CONNECT")
		}
		if req.URL.Scheme != "http" {
			return request{}, errBadDestination{req.URL.Scheme + "://" + target}
		}
		if req.URL.Port() == "" {
			target = net.JoinHostPort(req.URL.Hostname(), "80")
		}
	}
	to, err := ParseDestination(target)
	if err != nil {
		return request{}, errBadDestination{target}
	}
	return request{req, to, buffered}, nil
}

// Serve serves a connection, and closes it. That is to a destination or, without one, starts with a request to the proxy:
// a CONNECT, or one plain HTTP request. Only one is served, so every request's destination is checked.
func (p *Proxy) Serve(ctx context.Context, conn Conn, destination string) {
	defer conn.Close()
	req, err := request{rest: conn}, error(nil)
	if destination == "" {
		req, err = readRequest(conn)
	} else if req.to, err = ParseDestination(destination); err != nil {
		err = errBadDestination{destination}
	}
	if bad, ok := errors.AsType[errBadDestination](err); ok {
		p.Refused(fmt.Sprintf("connect to %.200q, which is not an allowed destination", bad.target))
	}
	if err != nil {
		reply(conn, http.StatusBadRequest, err)
		return
	}
	if !p.Policy.Allows(req.to) {
		p.Refused(fmt.Sprintf("connect to %s, which is not an allowed destination", req.to))
		reply(conn, http.StatusForbidden, fmt.Errorf("%s is not allowed", req.to))
		return
	}
	isTunnel := req.Request == nil || req.Method == http.MethodConnect
	accept := func() {
		if req.Request != nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n") // a failure shows at the next read
		}
	}
	switch services := p.Policy.servicesAt(req.to); {
	case len(services) == 0:
	case !isTunnel && services[0].url.Scheme == "http":
		req.Close = true
		p.exchange(req.WithContext(ctx), conn, services)
		return
	case !isTunnel:
		reply(conn, http.StatusBadRequest, fmt.Errorf("the service %s does not speak plain HTTP: use %s", services[0].Name, services[0].Describe().Variable))
		return
	case services[0].IsDatabase():
		accept()
		p.servePostgres(ctx, req.rest, conn, services)
		return
	default:
		accept()
		p.serveHTTP(ctx, req.rest, conn, services)
		return
	}
	upstream, err := p.dial(ctx, req.to)
	if errors.Is(err, errPrivate) {
		p.Refused("connect to a private address: " + err.Error())
	}
	if err != nil {
		if req.Request != nil {
			reply(conn, http.StatusBadGateway, err)
		}
		return
	}
	defer upstream.Close()
	defer context.AfterFunc(ctx, func() { upstream.Close() })()

	if isTunnel {
		accept()
		tunnel(conn, req.rest, upstream)
		return
	}
	req.Host = req.URL.Host
	req.Close = true
	for _, hop := range hopByHop {
		req.Header.Del(hop)
	}
	// The reply is copied while the body is still being sent, as "Expect: 100-continue" needs.
	go func() {
		if req.Write(upstream) != nil {
			_ = upstream.CloseWrite() // or the server would wait for the rest of the body
		}
	}()
	relayReply(conn, upstream, req.Request)
}

// relayReply copies the upstream response and adds "Connection: close". Without that header, the client would send its
// next request on a closed connection.
func relayReply(conn io.Writer, upstream io.Reader, to *http.Request) {
	limited := &io.LimitedReader{R: upstream}
	for replies, interim := bufio.NewReader(limited), true; interim; {
		limited.N = maxRequestHead
		response, err := http.ReadResponse(replies, to) //nolint:bodyclose // Write closes it
		if err != nil {
			reply(conn, http.StatusBadGateway, err)
			return
		}
		limited.N, interim = math.MaxInt64, response.StatusCode/100 == 1
		response.Header.Del("Connection")
		response.Header.Del("Keep-Alive")
		if response.Close = !interim; response.Write(conn) != nil {
			return
		}
	}
}

func tunnel(conn Conn, fromSandbox io.Reader, upstream *net.TCPConn) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(upstream, fromSandbox)
		_ = upstream.CloseWrite()
	}()
	if _, err := io.Copy(conn, upstream); err == nil && conn.CloseWrite() == nil {
		<-sent
	}
}

// dial connects to an address that it has checked, never to the name, so
// the name cannot resolve to something else in between.
func (p *Proxy) dial(ctx context.Context, to Destination) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := p.resolve(ctx, to.Host)
	if err != nil || len(addrs) == 0 {
		return nil, fmt.Errorf("%s could not be resolved", to.Host)
	}
	var refusal, failure error
	for _, addr := range addrs {
		if err := p.Policy.MayDial(to, addr); err != nil {
			refusal = err
			continue
		}
		target := netip.AddrPortFrom(addr.Unmap(), to.Port)
		if err := p.Log.addConnection(to, target); err != nil {
			return nil, err
		}
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, target)
		if err == nil {
			return conn, nil
		}
		failure = err
	}
	if failure != nil {
		return nil, failure
	}
	return nil, refusal
}

func (p *Proxy) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, ok := p.Policy.Hosts[host]; ok {
		return []netip.Addr{addr}, nil
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	if p.Lookup != nil {
		return p.Lookup(ctx, "ip", host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func reply(conn io.Writer, status int, cause error) {
	body := "countersign: " + cause.Error() + "\n"
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
}
