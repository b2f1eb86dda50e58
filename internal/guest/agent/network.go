//go:build linux

package agent

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// listen opens the guest's loopback ports: a DNS resolver, which learns which name a block asked for, and the sandbox's ends of
// the egress proxy.
func (g *guest) listen(s protocol.Setup) error {
	g.routes.allowed, g.routes.diverted = s.Destinations, map[int]string{}
	if s.Watch {
		resolver, err := net.ListenPacket("udp4", protocol.ResolverIP+":53")
		if err != nil {
			return fmt.Errorf("listen for name lookups: %w: to run without detection, set unwatched = true in the profile", err)
		}
		own, _ := os.Hostname()
		harmless := []string{own, "localhost", ".localhost", ".127.in-addr.arpa", "0.0.0.0.in-addr.arpa", "." + strings.Repeat("0.", 31) + "ip6.arpa"}
		go g.answerLookups(resolver, append(harmless, s.Names...))
	}
	if len(s.Destinations) == 0 {
		return nil
	}
	g.proxied = make(chan connection)
	forwards := map[string]string{protocol.ProxyAddress: ""}
	maps.Copy(forwards, s.Forwards)
	for address, destination := range forwards {
		listener, err := net.Listen("tcp4", address)
		if err != nil {
			return fmt.Errorf("listen for the proxy: %w", err)
		}
		go g.passOn(listener, destination)
	}
	return nil
}

func (g *guest) passOn(listener net.Listener, destination string) {
	for {
		accepted, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		conn := connection{accepted.(*net.TCPConn), destination}
		if destination == "" {
			conn.destination = g.routes.take(conn)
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
}

type connection struct {
	*net.TCPConn
	destination string
}

// Read acknowledges at once. A client that writes twice before it reads, as Python's does through a proxy, would otherwise wait 40 ms.
func (c connection) Read(p []byte) (int, error) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
	}
	return c.TCPConn.Read(p)
}

func (c connection) finish() error { return c.CloseWrite() }

func (g *guest) accept(r *run) (any, error) {
	select {
	case conn := <-g.proxied:
		id, err := g.handles.add(conn)
		return protocol.Handle{ID: id, Name: conn.destination}, err
	case <-r.done:
	case <-g.handles.untilDetached():
	}
	return nil, &protocol.Error{Kind: protocol.NotFound, Message: "the block has ended"}
}

// answerLookups gives an allowed name its stand-in address, and says "no such name" to the rest. It halts a block that asks
// for one that is not harmless.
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
		address := g.routes.standIn(name)
		if address == nil && !slices.ContainsFunc(harmless, func(h string) bool { return matches(h, name) }) {
			g.haltRun("look up " + strconv.QuoteToASCII(name) + ", which is not an allowed destination")
		}
		const isAnswer, recursionAvailable, noSuchName = 0x80, 0x80, 3
		packet[2], packet[3] = packet[2]|isAnswer, recursionAvailable|noSuchName
		clear(packet[6:12])
		answer := packet[:end]
		if address != nil {
			packet[3] = recursionAvailable
		}
		if asksForIPv4 := packet[end-4] == 0 && packet[end-3] == 1; address != nil && asksForIPv4 {
			// One record: the name in the question, its type and class, a minute to live, and four bytes.
			packet[7], answer = 1, append(append(answer, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4), address...)
		}
		_, _ = conn.WriteTo(answer, from)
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
