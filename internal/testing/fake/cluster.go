package fake

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/signals"
)

// Cluster implements session.Cluster. In the zero value nothing is halted, and every block is approved and has asked for its turn.
type Cluster struct {
	// Halts is keyed by name. Statuses and Approvals are keyed by block. Either may hold the error of asking, in place of the answer.
	Halts, Statuses, Approvals sync.Map
	// Told has what each block last heard from TellTurn. Asked counts the calls that were about a block.
	Told  sync.Map
	Asked atomic.Int64
}

// SessionEnded implements session.Cluster.
func (*Cluster) SessionEnded(context.Context, string, string) (string, error) { return "", nil }

// TellTurn implements session.Cluster.
func (c *Cluster) TellTurn(ctx context.Context, block, reason string) (exists bool, err error) {
	status, _, err := c.BlockStatus(ctx, block)
	if err == nil {
		c.Told.Store(block, reason)
	}
	return !status.Finished(), err
}

// Recheck implements session.Cluster.
func (*Cluster) Recheck(context.Context, []string) {}

// RaiseAlert implements session.Cluster.
func (*Cluster) RaiseAlert(context.Context, signals.Alert) error { return nil }

// Halt implements session.Cluster.
func (c *Cluster) Halt(_ context.Context, halt signals.Halt) error {
	c.Halts.Store(halt.Name, &halt)
	return nil
}

// Halted implements session.Cluster.
func (c *Cluster) Halted(_ context.Context, _ signals.HaltScope, name string) (*signals.Halt, error) {
	return load[*signals.Halt](&c.Halts, name), nil
}

// BlockStatus implements session.Cluster.
func (c *Cluster) BlockStatus(_ context.Context, id string) (signals.Status, time.Time, error) {
	c.Asked.Add(1)
	return cmp.Or(load[signals.Status](&c.Statuses, id), signals.Approved), time.Now(), load[error](&c.Statuses, id)
}

// ApprovedAt implements session.Cluster.
func (c *Cluster) ApprovedAt(_ context.Context, id string) (time.Time, error) {
	return load[time.Time](&c.Approvals, id), load[error](&c.Approvals, id)
}

func load[T any](m *sync.Map, key string) T {
	stored, _ := m.Load(key)
	value, _ := stored.(T)
	return value
}
