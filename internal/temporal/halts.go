package temporal

import (
	"context"
	"time"

	sdkclient "go.temporal.io/sdk/client"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Halt raises a halt, unless it applies already.
func (c *Conn) Halt(ctx context.Context, halt signals.Halt) error {
	id := payload.HaltID(halt.Scope, halt.Name)
	halt.Since = time.Now().UTC()
	return c.start(ctx, sdkclient.StartWorkflowOptions{ID: id, Memo: map[string]any{payload.MemoKey: halt}}, payload.HaltWorkflow, halt, nil)
}

// Halted returns the halt on a submitter or profile, or nil.
func (c *Conn) Halted(ctx context.Context, scope signals.HaltScope, name string) (*signals.Halt, error) {
	info, err := c.describe(ctx, payload.HaltID(scope, name))
	if !Open(info) {
		return nil, err
	}
	return new(Memo[signals.Halt](info)), nil
}
