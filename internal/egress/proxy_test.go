package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/outcome"
)

// rig is a proxy whose every name resolves to one loopback server, which echoes what it is asked.
type rig struct {
	Proxy
	addr             netip.AddrPort
	target           string
	refused, dialled []string
}

func newRig(t *testing.T) *rig {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "<%s %s %q %q>", r.Host, r.RequestURI, body, r.Header.Get("Proxy-Authorization"))
	}))
	t.Cleanup(server.Close)
	r := &rig{addr: netip.MustParseAddrPort(server.Listener.Addr().String())}
	r.target = fmt.Sprint("a.test:", r.addr.Port())
	r.Policy = policy(t, r.target)
	r.Policy.Hosts = map[string]netip.Addr{"a.test": r.addr.Addr()}
	r.Refused = func(attempt string) { r.refused = append(r.refused, attempt) }
	r.Lookup = func(context.Context, string, string) ([]netip.Addr, error) { return []netip.Addr{r.addr.Addr()}, nil }
	r.Log = NewLog(outcome.Traffic{}, func(traffic outcome.Traffic) error {
		last := traffic.Connections[len(traffic.Connections)-1]
		if r.dialled = append(r.dialled, last.Destination); last.Address != r.addr.String() {
			return errors.New("not the test's server")
		}
		return nil
	})
	return r
}

type script struct {
	io.Reader
	strings.Builder
}

func (*script) Close() error      { return nil }
func (*script) CloseWrite() error { return nil }

// ask serves a request, with TARGET standing for the server, and returns the whole reply.
func (r *rig) ask(t *testing.T, request string) string {
	conn := &script{Reader: strings.NewReader(strings.NewReplacer("TARGET", r.target, "\n", "\r\n").Replace(request))}
	r.Serve(t.Context(), conn, "")
	return conn.String()
}

func TestProxyTunnels(t *testing.T) {
	r := newRig(t)
	reply := r.ask(t, "CONNECT TARGET HTTP/1.1\n\nGET /x HTTP/1.1\nHost: inner.test\n\n")
	require.Regexp(t, `(?s)^HTTP/1.1 200 Connection established.*<inner.test /x "" "">$`, reply)
	require.Equal(t, []string{r.target}, r.dialled)
	require.Empty(t, r.refused)
}

func TestProxyForwardsOneRequest(t *testing.T) {
	r := newRig(t)
	reply := r.ask(t, "POST http://TARGET/x HTTP/1.1\nHost: b.test\nProxy-Authorization: a\nContent-Length: 2\n\nhi"+
		"GET http://b.test/second HTTP/1.1\nHost: b.test\n\n")
	require.Contains(t, reply, "<"+r.target+` /x "hi" "">`)
	require.NotContains(t, reply, "second")
	require.Empty(t, r.refused)
}

func TestProxyEndsARequestThatIsCutOff(t *testing.T) {
	r := newRig(t)
	require.Contains(t, r.ask(t, "POST http://TARGET/x HTTP/1.1\nContent-Length: 9\n\nhi"), "<"+r.target+" /x")
}

func TestProxyRefuses(t *testing.T) {
	failedLookup := func(context.Context, string, string) ([]netip.Addr, error) { return nil, errors.New("no such host") }
	for name, c := range map[string]struct {
		line    string
		change  func(*rig)
		status  string
		attempt bool
	}{
		"another name":       {"CONNECT b.test:443", nil, "403", true},
		"another port":       {"GET http://a.test/", nil, "403", true},
		"another scheme":     {"GET ftp://TARGET/", nil, "400", true},
		"no port":            {"CONNECT a.test", nil, "400", true},
		"not for a proxy":    {"GET /", nil, "400", false},
		"not HTTP":           {"", nil, "400", false},
		"resolves privately": {"CONNECT TARGET", func(r *rig) { r.Policy.Hosts = nil }, "502", true},
		"does not resolve":   {"CONNECT TARGET", func(r *rig) { r.Policy.Hosts, r.Lookup = nil, failedLookup }, "502", false},
		"cannot be recorded": {"CONNECT TARGET", func(r *rig) {
			r.Log = NewLog(outcome.Traffic{}, func(outcome.Traffic) error { return net.ErrClosed })
		}, "502", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if c.change != nil {
				c.change(r)
			}
			require.Regexp(t, "^HTTP/1.1 "+c.status, r.ask(t, c.line+" HTTP/1.1\n\n"))
			require.Equal(t, c.attempt, len(r.refused) == 1, r.refused)
			require.Empty(t, r.dialled)
		})
	}
}
