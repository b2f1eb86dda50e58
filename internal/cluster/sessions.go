package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// Session returns whichever session has the name of s, once that has a host or has closed.
// If the name has never been used it opens s or, without open, returns the zero value.
func (c *Cluster) Session(ctx context.Context, s signals.Session, open bool) (wire.SessionInput, error) {
	id := signals.SessionID(s.Name)
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		info, err := c.describe(ctx, id)
		if err != nil || info == nil && !open {
			return wire.SessionInput{}, err
		} else if info == nil {
			s.Status, s.OpenedAt = signals.SessionOpening, time.Now().UTC()
			in := wire.SessionInput{Session: s}
			options := client.StartWorkflowOptions{ID: id, WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, Memo: map[string]any{wire.MemoKey: in}}
			if err := c.start(ctx, options, signals.SessionWorkflow, in, wire.SessionAttributes(s)); err != nil {
				return in, err
			}
		} else if in := wire.Session(info); in.Session.Status != signals.SessionOpening {
			return in, nil
		}
		time.Sleep(pause)
	}
}

// SessionEnded implements host.Cluster.
func (c *Cluster) SessionEnded(ctx context.Context, name, opening string) (reason string, err error) {
	info, err := c.describe(ctx, signals.SessionID(name))
	switch in := wire.Session(info); {
	case err != nil:
		return "", err
	case info == nil || in.Opening != "" && in.Opening != opening:
		return "its workflow has ended", nil
	case in.Session.Status == signals.SessionClosed:
		return cmp.Or(in.Session.Reason, "its workflow has ended"), nil
	}
	return "", nil
}

// SessionChanged implements host.Cluster. A block that it misses finds out at the gate.
func (c *Cluster) SessionChanged(ctx context.Context, name string) {
	err := errors.Join(c.Wake(ctx, wire.Equals(signals.AttrSession, name)), c.recheck(ctx, signals.SessionID(name)))
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("waiting blocks were not told of a change to their session", zap.String("session", name), zap.Error(err))
	}
}

// SessionUse reports whether a session has an unfinished block and, if not, when its last one ended.
func (c *Cluster) SessionUse(ctx context.Context, name, owner string) (busy bool, last time.Time, err error) {
	// A listing gives running workflows first, and then the latest to close.
	page, err := c.Client.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{
		PageSize: 1, Query: wire.Query(signals.BlockWorkflow, wire.Equals(signals.AttrSession, name), wire.Equals(signals.AttrSubmitter, owner)),
	})
	if err != nil {
		return false, last, fmt.Errorf("list the session's blocks: %w", err)
	} else if len(page.GetExecutions()) == 0 {
		return false, last, nil
	}
	info := page.GetExecutions()[0]
	return wire.Open(info), info.GetCloseTime().AsTime(), nil
}
