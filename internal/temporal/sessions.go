package temporal

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	enumspb "go.temporal.io/api/enums/v1"
	sdkclient "go.temporal.io/sdk/client"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Session returns whichever session has the name of s, once that has a host or has closed.
// If the name has never been used it opens s or, without open, returns the zero value.
func (c *Conn) Session(ctx context.Context, s signals.Session, open bool) (payload.SessionInput, error) {
	errOpening := errors.New("the session is still opening")
	return backoff.Retry(ctx, func() (payload.SessionInput, error) {
		info, err := c.describe(ctx, signals.SessionID(s.Name))
		switch {
		case err != nil:
			return payload.SessionInput{}, backoff.Permanent(err)
		case info == nil && !open:
			return payload.SessionInput{}, nil
		case info == nil:
			return payload.SessionInput{}, cmp.Or(backoff.Permanent(c.startSession(ctx, s)), errOpening)
		}
		found := Session(info)
		if found.Session.Status == signals.SessionOpening {
			return found, errOpening
		}
		return found, nil
	}, backoff.WithBackOff(retry.Pauses(5*time.Millisecond, time.Second)), backoff.WithMaxElapsedTime(0))
}

func (c *Conn) startSession(ctx context.Context, s signals.Session) error {
	s.Status, s.OpenedAt = signals.SessionOpening, time.Now().UTC()
	in := payload.SessionInput{Session: s}
	options := sdkclient.StartWorkflowOptions{
		ID: signals.SessionID(s.Name), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, Memo: map[string]any{payload.MemoKey: in},
	}
	return c.start(ctx, options, signals.SessionWorkflow, in, SessionAttributes(s))
}

// SessionEnded implements session.Cluster.
func (c *Conn) SessionEnded(ctx context.Context, name, opening string) (reason string, err error) {
	info, err := c.describe(ctx, signals.SessionID(name))
	switch in := Session(info); {
	case err != nil:
		return "", err
	case info == nil || in.Opening != "" && in.Opening != opening:
		return "its workflow has ended", nil
	case in.Session.Status == signals.SessionClosed:
		return cmp.Or(in.Session.Reason, "its workflow has ended"), nil
	}
	return "", nil
}

// WakeLost has those of a host's sessions that read as lost ask it again.
func (c *Conn) WakeLost(ctx context.Context, host string) error {
	return c.wake(ctx, signals.SessionWorkflow, Equals(signals.AttrHost, host), Equals(signals.AttrStatus, string(signals.SessionLost)))
}
