package cluster

import (
	"context"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// Halt raises a halt, unless it applies already.
func (c *Cluster) Halt(ctx context.Context, halt signals.Halt) error {
	id := wire.HaltID(halt.Scope, halt.Name)
	c.raising.Lock()
	defer c.raising.Unlock()
	c.unhalted.Delete(id)
	halt.Since = time.Now().UTC()
	return c.start(ctx, client.StartWorkflowOptions{ID: id, Memo: map[string]any{wire.MemoKey: halt}}, wire.HaltWorkflow, halt, nil)
}

// Halted returns the halt on a submitter or profile, or nil.
func (c *Cluster) Halted(ctx context.Context, scope signals.HaltScope, name string) (*signals.Halt, error) {
	id := wire.HaltID(scope, name)
	c.raising.RLock()
	defer c.raising.RUnlock()
	if _, known := c.unhalted.Load(id); known {
		return nil, nil
	}
	info, err := c.describe(ctx, id)
	if wire.Open(info) {
		return new(wire.Memo[signals.Halt](info)), nil
	} else if err == nil && c.Alone {
		c.unhalted.Store(id, true)
	}
	return nil, err
}
