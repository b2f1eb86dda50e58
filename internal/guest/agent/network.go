//go:build linux

package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// listen opens the guest's two loopback ports. One is a DNS resolver that resolves nothing and only learns which name
// a block asked for. The other is the sandbox's end of the egress proxy.
func (g *guest) listen(s protocol.Setup) error {
	if s.Watch {
		resolver, err := net.ListenPacket("udp4", protocol.ResolverIP+":53")
		if err != nil {
			return fmt.Errorf("listen for name lookups: %w: to run without detection, set unwatched = true in the profile", err)
		}
		own, _ := os.Hostname()
		harmless := []string{own, "localhost", ".localhost", ".127.in-addr.arpa", "0.0.0.0.in-addr.arpa", "." + strings.Repeat("0.", 31) + "ip6.arpa"}
		go g.answerLookups(resolver, append(harmless, s.Names...))
	}
	if !s.Proxy {
		return nil
	}
	proxy, err := net.Listen("tcp4", protocol.ProxyAddress)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	g.proxied = make(chan net.Conn)
	go func() {
		for {
			conn, err := proxy.Accept()
			if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors
				continue
			}
			g.mu.Lock()
			r, a := g.run, g.prestarted
			g.mu.Unlock()
			g.spoil(a) // nothing is relayed before an approval, so its block must connect by itself
			if r == nil {
				conn.Close()
				continue
			}
			select {
			case g.proxied <- conn:
			case <-r.done: // one block's connection must not be served as the next one's
				conn.Close()
			}
		}
	}()
	return nil
}

type connection struct{ *net.TCPConn }

func (c connection) finish() error { return c.CloseWrite() }

func (g *guest) accept(r *run) (any, error) {
	select {
	case conn := <-g.proxied:
		id, err := g.handles.add(connection{conn.(*net.TCPConn)})
		return protocol.Handle{ID: id}, err
	case <-r.done:
	case <-g.handles.untilDetached():
	}
	return nil, &protocol.Error{Kind: protocol.NotFound, Message: "the block has ended"}
}

// answerLookups says "no such name" to everything, and halts a block that asks for a name that is not harmless.
func (g *guest) answerLookups(conn net.PacketConn, harmless []string) {
	packet := make([]byte, 1500)
	for {
		n, from, err := conn.ReadFrom(packet)
		if err != nil {
			continue
		}
		name, end, err := questionName(packet[:n])
		if err != nil {
			continue
		}
		if !slices.ContainsFunc(harmless, func(h string) bool { return name == h || h[0] == '.' && strings.HasSuffix(name, h) }) {
			g.haltRun("look up " + strconv.QuoteToASCII(name) + ", which is not an allowed destination")
		}
		const isAnswer, recursionAvailable, noSuchName = 0x80, 0x80, 3
		packet[2], packet[3] = packet[2]|isAnswer, recursionAvailable|noSuchName
		clear(packet[6:12])
		_, _ = conn.WriteTo(packet[:end], from)
	}
}

// questionName reads the name in a DNS query, and finds where the question ends.
func questionName(packet []byte) (name string, end int, err error) {
	const header, typeAndClass = 12, 4
	var labels []string
	for at := header; at < len(packet) && at < header+256; {
		size := int(packet[at])
		at++
		if size == 0 && at+typeAndClass <= len(packet) {
			return strings.ToLower(strings.Join(labels, ".")), at + typeAndClass, nil
		}
		if size == 0 || size > 63 || at+size > len(packet) {
			break
		}
		labels = append(labels, string(packet[at:at+size]))
		at += size
	}
	return "", 0, errors.New("not a DNS query")
}
