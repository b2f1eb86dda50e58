package sandbox

import (
	"context"
	"net/netip"
	"sync"

	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
)

// maxProxied is how many of a block's connections are served at a time.
const maxProxied = 128

// callRecord is what the host knows of a block's calls to services, beyond the guest's list. The guest keeps that, so that it
// outlives this worker.
type callRecord struct {
	mu sync.Mutex
	// amended has the calls' ends, by their indexes in that list. late are those that the guest was not told of.
	amended map[int]outcome.Call
	late    []outcome.Call
	// isFull is set for reads, or for the others, once the guest has no room for them. dropped counts those since.
	isFull  map[bool]bool
	dropped int
}

func (r *callRecord) with(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
}

func (r *callRecord) note(call outcome.Call, tell func(index *int) error) (amend func(outcome.Call), err error) {
	index, isFull := -1, false
	r.with(func() {
		if isFull = r.isFull[call.IsRead()]; isFull {
			r.dropped++
		}
	})
	if !isFull {
		err = tell(&index)
	}
	r.with(func() {
		if err == nil && index < 0 {
			r.isFull[call.IsRead()] = true
		} else if err != nil && call.Path == "" { // a statement has run by then, and a request is not sent
			r.late = append(r.late, call)
		}
	})
	return func(call outcome.Call) { r.with(func() { r.amended[index] = call }) }, err
}

// serveEgress serves a block's connections. Calling finish ends them all, and completes the block's outcome.
func (s *Sandbox) serveEgress(ctx context.Context, block string) (finish func(*outcome.Outcome)) {
	ctx, cancel := context.WithCancel(ctx)
	record := &callRecord{amended: map[int]outcome.Call{}, isFull: map[bool]bool{}}
	proxy := &egress.Proxy{
		Policy: s.settings.Egress,
		Refused: func(attempt string) {
			_ = s.ask(ctx, protocol.OpKill, protocol.Block{ID: block, Attempt: attempt}, nil, nil) // refused either way
		},
		Dialling: func(d egress.Destination, addr netip.AddrPort) error {
			made := &outcome.Connection{Destination: d.String(), Address: addr.String(), Count: 1}
			return s.ask(ctx, protocol.OpNote, protocol.Block{ID: block, Connection: made}, nil, nil)
		},
		Calling: func(call outcome.Call) (func(outcome.Call), error) {
			return record.note(call, func(index *int) error {
				return s.ask(context.WithoutCancel(ctx), protocol.OpNote, protocol.Block{ID: block, Call: &call}, nil, index)
			})
		},
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for slots := make(chan struct{}, maxProxied); ; {
			slots <- struct{}{}
			var h protocol.Handle
			if _, err := s.conn.call(ctx, protocol.OpAccept, protocol.Block{ID: block}, nil, &h); err != nil {
				return
			}
			serving.Go(func() {
				proxy.Serve(ctx, &handle{ctx: ctx, sandbox: s, id: h.ID}, h.Name)
				<-slots
			})
		}
	})
	return func(o *outcome.Outcome) {
		cancel()
		serving.Wait()
		proxy.Close()
		for i := range o.Calls {
			if call, ended := record.amended[i]; ended {
				o.Calls[i] = call
			}
		}
		for _, call := range record.late {
			o.AddCall(call)
		}
		o.CallsDropped += record.dropped
	}
}
