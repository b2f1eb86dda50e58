//go:build linux

package agent

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// routes takes a program that knows nothing of proxies to the proxy. The resolver gives each allowed name a stand-in address, and
// the watcher turns a connection to an allowed destination into one to the proxy's port. The host checks each destination again.
type routes struct {
	// allowed is as in protocol.Setup.Destinations.
	allowed []string

	// mu is held from a socket's connection until its destination is noted.
	mu sync.Mutex
	// names have the stand-in addresses, in order.
	names []string
	// diverted is where each socket asked to be connected, by its own port.
	diverted map[int]string
}

// maxStandIns is how many addresses there are in 198.18.0.0/16, which is reserved for tests and so is nobody's.
const maxStandIns = 1 << 16

func matches(pattern, name string) bool {
	return name == pattern || strings.HasPrefix(pattern, ".") && strings.HasSuffix(name, pattern)
}

// standIn returns the address for a name, or nil if no destination has that name.
func (r *routes) standIn(name string) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	isAllowed := slices.ContainsFunc(r.allowed, func(destination string) bool {
		host, _, _ := net.SplitHostPort(destination)
		return matches(host, name)
	})
	at := slices.Index(r.names, name)
	if at < 0 && isAllowed && len(r.names) < maxStandIns-1 {
		at, r.names = len(r.names), append(r.names, name)
	} else if at < 0 {
		return nil
	}
	return []byte{198, 18, byte((at + 1) >> 8), byte(at + 1)}
}

// destination words an address as host:port, and reports whether that is allowed.
func (r *routes) destination(to netip.AddrPort) (string, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hosts, port := []string{to.Addr().String()}, ":"+strconv.Itoa(int(to.Port()))
	if raw := to.Addr().AsSlice(); len(raw) == 4 && raw[0] == 198 && raw[1] == 18 {
		if at := int(raw[2])<<8 + int(raw[3]) - 1; at >= 0 && at < len(r.names) {
			hosts = []string{r.names[at]}
		}
	} else if hosts[0] == "127.0.0.1" || hosts[0] == "::1" {
		hosts = append(hosts, "localhost")
	}
	for _, host := range hosts {
		if destination := net.JoinHostPort(host, port[1:]); slices.ContainsFunc(r.allowed, func(pattern string) bool { return matches(pattern, destination) }) {
			return destination, true
		}
	}
	return net.JoinHostPort(hosts[0], port[1:]), false
}

// divert does a call of connect in its caller's place, with the proxy's address. It reports false unless the socket is for TCP.
func (r *routes) divert(n notification, destination string, l listener) bool {
	socket, err := borrowDescriptor(n.pid, n.args[0])
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	if kind, err := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_PROTOCOL); err != nil || kind != syscall.IPPROTO_TCP {
		return false
	}
	proxy := netip.MustParseAddrPort(protocol.ProxyAddress)
	var address syscall.Sockaddr = &syscall.SockaddrInet4{Addr: proxy.Addr().As4(), Port: int(proxy.Port())}
	if family, _ := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_DOMAIN); family == syscall.AF_INET6 {
		address = &syscall.SockaddrInet6{Addr: proxy.Addr().As16(), Port: int(proxy.Port())}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	result, _ := errors.AsType[syscall.Errno](syscall.Connect(socket, address))
	if result == 0 || result == syscall.EINPROGRESS {
		own, _ := syscall.Getsockname(socket)
		r.diverted[portOf(own)] = destination
	}
	l.send(response{id: n.id, errno: -int32(result)})
	return true
}

// take returns the destination of a connection to the proxy's port, or "" if it was made to the proxy itself.
func (r *routes) take(conn net.Conn) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	port := conn.RemoteAddr().(*net.TCPAddr).Port
	defer delete(r.diverted, port)
	return r.diverted[port]
}
