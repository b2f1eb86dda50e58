//go:build linux

package agent

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"sync"
	"syscall"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// udpTrap tells a UDP socket that sends from one that is only connected, as programs do to learn their own address.
//
// Connecting one to an outside address fails, as on any machine with no network, and halts nothing. A send or a write on it
// afterwards names no address, so the filter cannot tell it from any other. The guest therefore connects the socket to this
// port on loopback instead, and halts the block if anything arrives.
type udpTrap struct {
	conn    syscall.RawConn
	address netip.AddrPort
	halt    func(attempt string)

	// mu is held from the reading of a datagram until its block has been halted.
	mu sync.Mutex
	// intended is where each socket asked to be connected, by its own port.
	intended map[int]netip.AddrPort
}

func newUDPTrap(halt func(attempt string)) (*udpTrap, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(protocol.ResolverIP)})
	if err != nil {
		return nil, err
	}
	t := &udpTrap{address: conn.LocalAddr().(*net.UDPAddr).AddrPort(), halt: halt, intended: map[int]netip.AddrPort{}}
	if t.conn, err = conn.SyscallConn(); err != nil {
		return nil, err
	}
	go t.conn.Read(func(uintptr) bool { t.check(); return false }) //nolint:errcheck // it never returns
	return t, nil
}

// check halts the running block if a datagram has arrived. A sandbox that is not watched has no trap.
func (t *udpTrap) check() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.conn.Control(func(fd uintptr) { // it is never closed
		// The queue holds far fewer than this. The limit keeps a flood from holding the lock.
		for range 4096 {
			_, from, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_DONTWAIT)
			if err != nil {
				return
			} else if to, trapped := t.intended[portOf(from)]; trapped {
				t.halt(directAttempt("send to", to))
			}
		}
	})
}

// divert connects a process's socket to the trap in place of an outside address. It reports false unless that is a UDP socket.
func (t *udpTrap) divert(thread uint32, descriptor uint64, to netip.AddrPort) bool {
	socket, err := borrowDescriptor(thread, descriptor)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	if kind, err := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_PROTOCOL); err != nil || kind != syscall.IPPROTO_UDP {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// An IPv6 socket takes this address too. If it refuses, it stays unconnected, and the kernel refuses its sends.
	_ = syscall.Connect(socket, &syscall.SockaddrInet4{Addr: t.address.Addr().As4(), Port: int(t.address.Port())})
	own, _ := syscall.Getsockname(socket)
	t.intended[portOf(own)] = to
	return true
}

func portOf(address syscall.Sockaddr) int {
	switch address := address.(type) {
	case *syscall.SockaddrInet4:
		return address.Port
	case *syscall.SockaddrInet6:
		return address.Port
	}
	return 0
}

var processID = regexp.MustCompile(`(?m)^Tgid:\s*(\d+)$`)

// borrowDescriptor returns a duplicate of a descriptor that a thread has. It needs Linux 5.6.
func borrowDescriptor(thread uint32, descriptor uint64) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	match := processID.FindSubmatch(status)
	if match == nil {
		return 0, fmt.Errorf("find the process of thread %d: %w", thread, err)
	}
	pid, _ := strconv.Atoi(string(match[1]))
	process, _, errno := syscall.Syscall(sysPidfdOpen, uintptr(pid), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	defer syscall.Close(int(process))
	duplicate, _, errno := syscall.Syscall(sysPidfdGetfd, process, uintptr(descriptor), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(duplicate), nil
}
