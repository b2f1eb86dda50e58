package egress

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/secret"
)

// serveHTTP serves a connection to the HTTP services at one destination.
func (p *Proxy) serveHTTP(ctx context.Context, from io.Reader, to io.Writer, services []*Service) {
	out := &lockedWriter{to: to}
	var conn io.ReadWriter = stream{Reader: from, out: out}
	defer out.Flush()
	if services[0].url.Scheme == "https" {
		config, err := p.certificates.get(services[0].to.Host, func() (*tls.Config, error) { return p.Policy.standIn(services[0].to.Host) })
		if err != nil {
			return
		}
		secure := tls.Server(conn.(net.Conn), config)
		defer secure.CloseWrite() //nolint:errcheck // the block may have gone
		conn = secure
	}
	limited := &io.LimitedReader{R: conn}
	for requests := bufio.NewReader(limited); ; {
		limited.N = maxRequestHead
		r, err := http.ReadRequest(requests)
		if limited.N = math.MaxInt64; err != nil || !p.exchange(r.WithContext(ctx), conn, services) || out.Flush() != nil {
			return
		}
	}
}

// exchange answers one request, and reports whether its connection can take another.
func (p *Proxy) exchange(r *http.Request, w io.Writer, services []*Service) bool {
	s, asked := services[0], cleanPath(r.URL.EscapedPath())
	for _, other := range services {
		isUnder := func(s *Service) bool { return strings.HasPrefix(asked+"/", s.base()+"/") }
		if isUnder(other) && (!isUnder(s) || len(other.base()) > len(s.base())) {
			s = other
		}
	}
	if strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
		_, _ = io.WriteString(w, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	call := outcome.Call{Service: s.Name, Verb: display.Cut(r.Method, 20), Path: display.Cut(asked, 200)}
	refusal := s.check(r)
	if refusal != nil {
		call.Status, call.Refused = http.StatusForbidden, display.Cut(refusal.Error(), 150)
	}
	// Nothing is sent unless it is on record.
	amend, err := p.Log.addCall(call)
	if err != nil {
		return false
	} else if refusal != nil {
		_, _ = io.CopyN(io.Discard, r.Body, 64<<20) // or the client would see only a broken connection
		reply(w, http.StatusForbidden, fmt.Errorf("%s %s is not allowed in the service %s: %w", call.Verb, call.Path, s.Name, refusal))
		return false
	}
	defer r.Body.Close()
	defer func() { amend(call) }()
	isLast := r.Close || !r.ProtoAtLeast(1, 1)
	response, masks, err := p.roundTrip(s, r)
	if err == nil {
		defer response.Body.Close()
		err = p.prepareResponse(r, response, masks)
	}
	if err != nil {
		call.Status = http.StatusBadGateway
		reply(w, call.Status, fmt.Errorf("the service %s gave no usable answer: %s", s.Name, masks.String(err.Error())))
		return false
	}
	call.Status, response.Close = response.StatusCode, isLast
	amend(call)
	body, masked := io.Pipe()
	defer body.Close()
	source := response.Body
	go func() {
		masker := &secret.Writer{Set: masks, To: masked}
		_, err := io.Copy(masker, source)
		if err == nil { // else what is held may be part of the secret
			err = masker.Flush()
		}
		masked.CloseWithError(err)
	}()
	response.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		call.Count += int64(n)
		return n, err
	}))
	return response.Write(w) == nil && !isLast
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// hopByHop are the headers that concern one connection.
var hopByHop = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Upgrade", "Te", "Trailer"}

// roundTrip sends a request with the service's credential. It follows no redirect.
func (p *Proxy) roundTrip(s *Service, r *http.Request) (*http.Response, *secret.Set, error) {
	credential, masks, err := s.credential()
	if err != nil {
		return nil, nil, err
	}
	transport, err := p.transports.get(s.Name, func() (*http.Transport, error) {
		config, err := s.tlsConfig()
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx, s.to) }
		return &http.Transport{DialContext: dial, TLSClientConfig: config, TLSHandshakeTimeout: dialTimeout, DisableCompression: true, MaxIdleConnsPerHost: 16, MaxResponseHeaderBytes: maxRequestHead}, err
	})
	if err != nil {
		return nil, masks, err
	}
	// An answer in ranges could carry the secret in pieces too short to recognise.
	for _, name := range append([]string{"Range", "Request-Range", "If-Range", "Expect"}, hopByHop...) {
		r.Header.Del(name)
	}
	if r.Header.Set("Accept-Encoding", "gzip"); s.Header != "" {
		name, template, _ := strings.Cut(s.Header, ":")
		r.Header.Set(name, strings.ReplaceAll(strings.TrimSpace(template), secretMark, credential))
	}
	r.RequestURI, r.Host, r.Close, r.Trailer = "", s.url.Host, false, nil
	response, err := transport.RoundTrip(r)
	return response, masks, err
}

// prepareResponse makes a response one whose body can be masked, and masks its head.
func (p *Proxy) prepareResponse(r *http.Request, response *http.Response, masks *secret.Set) (err error) {
	if next, noLocation := response.Location(); noLocation == nil && response.StatusCode/100 == 3 {
		if to, err := destinationOf(next); err != nil || !p.Policy.Allows(to) { // to follow it would halt the agent
			return fmt.Errorf("it redirects to %.100s, which this profile cannot reach", next.Host)
		}
	} else if response.StatusCode == http.StatusSwitchingProtocols {
		return errors.New("it changes to another protocol")
	}
	encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	if encoding != "" && encoding != "identity" && response.ContentLength != 0 && response.Body != http.NoBody {
		switch encoding {
		case "gzip", "x-gzip":
			response.Body, err = gzip.NewReader(response.Body)
		case "deflate":
			response.Body, err = zlib.NewReader(response.Body)
		default:
			err = errors.New("it is compressed in a way that was not asked for")
		}
		response.ContentLength = -1
	}
	header := http.Header{}
	for name, values := range response.Header {
		for _, value := range values {
			header.Add(name, masks.String(value))
		}
		if masks.In(name) || masks.In(strings.ToLower(name)) {
			header.Del(name)
		}
	}
	for _, name := range append([]string{"Content-Encoding", "Content-Length", "Accept-Ranges", "Alt-Svc"}, hopByHop...) {
		header.Del(name)
	}
	response.Header, response.Trailer, response.Status, response.TransferEncoding = header, nil, "", nil
	if response.ProtoMajor, response.ProtoMinor = 1, 1; response.ContentLength < 0 && r.ProtoAtLeast(1, 1) {
		response.TransferEncoding = []string{"chunked"}
	}
	return err
}
