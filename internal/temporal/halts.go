package temporal

import (
	"cmp"
	"context"
	"errors"
	"time"

	sdkclient "go.temporal.io/sdk/client"

	"github.com/cenkalti/backoff/v5"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Halt raises a halt, and returns once it applies. A profile that is halted on other hosts is then halted on the halt's too.
func (c *Conn) Halt(ctx context.Context, halt signals.Halt) error {
	id := payload.HaltID(halt.Scope, halt.Name)
	halt.Since = time.Now().UTC()
	_, err := backoff.Retry(ctx, func() (any, error) {
		err := c.start(ctx, sdkclient.StartWorkflowOptions{ID: id, Memo: map[string]any{payload.MemoKey: halt}}, payload.HaltWorkflow, halt, nil)
		if err != nil || len(halt.Hosts) == 0 {
			return nil, backoff.Permanent(err)
		}
		if now, err := c.Halted(ctx, halt.Scope, halt.Name); now == nil || now.Covers(halt.Hosts[0]) {
			return nil, backoff.Permanent(err)
		}
		return nil, cmp.Or(c.SDK.SignalWorkflow(ctx, id, "", payload.HostSignal, halt.Hosts[0]), errors.New("the halt does not cover this host yet"))
	}, backoff.WithBackOff(retry.Pauses(20*time.Millisecond, 5*time.Second)), backoff.WithMaxElapsedTime(time.Minute))
	return err
}

// Halted returns the halt on a submitter or profile, or nil.
func (c *Conn) Halted(ctx context.Context, scope signals.HaltScope, name string) (*signals.Halt, error) {
	info, err := c.describe(ctx, payload.HaltID(scope, name))
	if !Open(info) {
		return nil, err
	}
	return new(Memo[signals.Halt](info)), nil
}
