package sandbox

import (
	"cmp"
	"context"
	"sync"

	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/guest/protocol"
)

// maxProxied is how many of a block's connections are served at a time.
const maxProxied = 128

type trafficLogKey struct{}

// WithTrafficLog returns a context with which Wait adds the block's traffic to a log.
func WithTrafficLog(ctx context.Context, log *egress.Log) context.Context {
	return context.WithValue(ctx, trafficLogKey{}, log)
}

// serveEgress serves a block's connections. Calling finish ends them all.
func (s *Sandbox) serveEgress(ctx context.Context, block string) (finish func()) {
	ctx, cancel := context.WithCancel(ctx)
	log, _ := ctx.Value(trafficLogKey{}).(*egress.Log)
	proxy := &egress.Proxy{
		Policy: s.settings.Egress,
		Log:    cmp.Or(log, &egress.Log{}),
		Refused: func(attempt string) {
			_ = s.ask(ctx, protocol.OpKill, protocol.Block{ID: block, Attempt: attempt}, nil, nil) // refused either way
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
	return func() {
		cancel()
		serving.Wait()
		proxy.Close()
	}
}
