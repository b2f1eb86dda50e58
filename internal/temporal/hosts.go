package temporal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	sdkclient "go.temporal.io/sdk/client"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Register enters a host in the list of hosts, or renews its entry if that is due.
func (c *Conn) Register(ctx context.Context, r payload.Registration) error {
	info, err := c.describe(ctx, payload.HostID(r.ID))
	if err != nil {
		return err
	}
	same := bytes.Equal(Payload(Memo[payload.Registration](info)).GetData(), Payload(r).GetData())
	if same && Open(info) && time.Since(info.GetStartTime().AsTime()) < payload.RegistrationLife/2 {
		return nil
	}
	options := sdkclient.StartWorkflowOptions{ID: payload.HostID(r.ID), WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING, Memo: map[string]any{payload.MemoKey: r}}
	return c.start(ctx, options, payload.HostWorkflow, nil, nil)
}

// Deregister takes a host off the list.
func (c *Conn) Deregister(ctx context.Context, host string) error {
	if err := c.SDK.TerminateWorkflow(ctx, payload.HostID(host), "", "the host was drained"); err != nil && !notFound(err) {
		return fmt.Errorf("take the host off the list: %w", err)
	}
	return nil
}

// Hosts lists the registered hosts, alive or not.
func (c *Conn) Hosts(ctx context.Context) (hosts []payload.Registration, err error) {
	err = c.each(ctx, payload.HostWorkflow, nil, func(info *workflowpb.WorkflowExecutionInfo) error {
		if r, valid := registration(info); valid {
			hosts = append(hosts, r)
		}
		return nil
	})
	return hosts, err
}

// WakeHost has a host's waiting blocks and its sessions call on it, and so catch up on what happened while it was away.
func (c *Conn) WakeHost(ctx context.Context, host string) error {
	onHost := Equals(signals.AttrHost, host)
	return errors.Join(c.Wake(ctx, onHost, IsWaiting), c.wake(ctx, signals.SessionWorkflow, onHost))
}

// WakeForgetful wakes those of a host's waiting blocks that may have missed something, if Temporal was restored from a backup:
// the approved ones, whose turn may have come, and any that the host has in fact started.
func (c *Conn) WakeForgetful(ctx context.Context, host string, started func(block string) bool) error {
	return c.WakeWhere(ctx, func(e signals.Entry) bool { return e.Status == signals.Approved || started(e.ID) }, Equals(signals.AttrHost, host))
}

// Registration returns what a host has registered, and reports false if it is not on the list. Unlike Hosts, it does not lag.
func (c *Conn) Registration(ctx context.Context, host string) (payload.Registration, bool, error) {
	info, err := c.describe(ctx, payload.HostID(host))
	r, valid := registration(info)
	return r, valid && Open(info), err
}

func registration(info *workflowpb.WorkflowExecutionInfo) (r payload.Registration, valid bool) {
	r = Memo[payload.Registration](info)
	return r, payload.HostID(r.ID) == info.GetExecution().GetWorkflowId() && r.Capacity > 0 && r.Queue != signals.TaskQueue
}
