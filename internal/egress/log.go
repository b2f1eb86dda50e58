package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/outcome"
)

// Log is the record of one block's traffic. It is safe for concurrent use, and its zero value keeps the record in memory.
type Log struct {
	mu      sync.Mutex
	traffic outcome.Traffic
	save    func(outcome.Traffic) error
}

// NewLog continues a record, and saves it with each connection or call that it lists. What cannot be saved is not sent.
func NewLog(soFar outcome.Traffic, save func(outcome.Traffic) error) *Log {
	return &Log{traffic: soFar, save: save}
}

// Traffic returns the record.
func (l *Log) Traffic() outcome.Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return outcome.Traffic{Connections: slices.Clone(l.traffic.Connections), Calls: slices.Clone(l.traffic.Calls), CallsDropped: l.traffic.CallsDropped}
}

func (l *Log) saveLocked() error {
	if l.save == nil {
		return nil
	}
	return l.save(l.traffic)
}

func (l *Log) addConnection(to Destination, address netip.AddrPort) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	made := outcome.Connection{Destination: to.String(), Address: address.String(), Count: 1}
	at := slices.IndexFunc(l.traffic.Connections, func(c outcome.Connection) bool {
		return c.Destination == made.Destination && c.Address == made.Address
	})
	switch {
	case at >= 0:
		l.traffic.Connections[at].Count++
	case len(l.traffic.Connections) == outcome.MaxConnections:
		return fmt.Errorf("a block may reach at most %d different addresses", outcome.MaxConnections)
	default:
		l.traffic.Connections = append(l.traffic.Connections, made)
	}
	return l.saveLocked()
}

// addCall lists a call, or only counts it if the list is full. amend completes its entry, which is saved with the next one.
func (l *Log) addCall(call outcome.Call) (amend func(outcome.Call), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	alike := 0
	for _, other := range l.traffic.Calls {
		if other.IsRead() == call.IsRead() {
			alike++
		}
	}
	if alike >= outcome.MaxCalls {
		l.traffic.CallsDropped++
		return func(outcome.Call) {}, nil
	}
	at := len(l.traffic.Calls)
	l.traffic.Calls = append(l.traffic.Calls, call)
	return func(call outcome.Call) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.traffic.Calls[at] = call
	}, l.saveLocked()
}

// addStatement lists what a database has done already, so there is nothing to hold back if that cannot be saved.
func (l *Log) addStatement(call outcome.Call) { _, _ = l.addCall(call) }
