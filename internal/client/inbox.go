package client

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// InboxSize is how many pending blocks an inbox shows at once.
const InboxSize = 50

// Inbox finds the oldest pending blocks. The zero value is ready.
//
// Temporal can only list workflows newest first. So when many blocks are pending, the inbox searches for a cutoff time
// before which about one page of them were submitted, and remembers it for the next call.
type Inbox struct{ cutoff atomic.Int64 }

// Oldest returns the oldest pending blocks in order, at least InboxSize if there are so many, and how many there are in all.
func (in *Inbox) Oldest(ctx context.Context, c *Client) (entries []signals.Entry, total int, err error) {
	before := func(micros int64) string {
		return pendingQuery + " AND StartTime <= '" + time.UnixMicro(micros).UTC().Format(time.RFC3339Nano) + "'"
	}
	total, err = c.count(ctx, pendingQuery)
	if err != nil || total == 0 {
		return nil, 0, err
	}
	query := pendingQuery
	if total > maxPage {
		// Step back from now in growing steps until too few blocks are older than the candidate, and then bisect.
		low, high := int64(0), time.Now().UnixMicro()
		step := time.Minute.Microseconds()
		candidate := in.cutoff.Load()
		for high-low > 1 {
			n := 0
			if candidate > 0 {
				if n, err = c.count(ctx, before(candidate)); err != nil {
					return nil, 0, err
				}
			}
			if n < InboxSize {
				low = candidate
			} else {
				high = candidate
				if n <= maxPage {
					break
				}
			}
			candidate = max((low+high)/2, high-step)
			step = 4 * min(step, high)
		}
		in.cutoff.Store(high)
		query = before(high)
	}
	infos, _, err := c.page(ctx, query, maxPage, nil)
	for _, info := range infos {
		entries = append(entries, temporal.Entry(info))
	}
	slices.SortFunc(entries, func(a, b signals.Entry) int { return a.SubmittedAt.Compare(b.SubmittedAt) })
	return entries, total, err
}

// Previous returns the attempt that b seems to follow: its submitter's last
// finished block, in its session, if that is in its language and did not succeed. Otherwise it returns nil.
func (c *Client) Previous(ctx context.Context, b signals.Block) (*signals.Block, error) {
	conditions := []string{
		temporal.Equals(signals.AttrSubmitter, b.SubmittedBy), "ExecutionStatus = 'Completed'",
		"StartTime < '" + b.SubmittedAt.UTC().Add(-time.Microsecond).Format(time.RFC3339Nano) + "'",
	}
	// A batch or a run with files has a session of its own, which no earlier attempt shares.
	ownSession := strings.HasPrefix(b.Session, signals.BatchSessionPrefix) || strings.HasPrefix(b.Session, "run-")
	if b.Session != "" && !ownSession {
		conditions = append(conditions, temporal.Equals(signals.AttrSession, b.Session))
	}
	infos, _, err := c.page(ctx, temporal.Query(signals.BlockWorkflow, conditions...), 10, nil)
	for _, info := range infos {
		e := temporal.Entry(info)
		switch {
		case e.ID == b.ID || e.Status == signals.Skipped:
		case e.Status == signals.Succeeded || code.Language(e.Language) != b.Language:
			return nil, nil
		default:
			previous, err := c.Get(ctx, e.ID)
			return &previous, err
		}
	}
	return nil, err
}

func (c *Client) count(ctx context.Context, query string) (int, error) {
	response, err := c.service.CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: query})
	return int(response.GetCount()), err
}

var pendingQuery = temporal.Query(signals.BlockWorkflow, temporal.Equals(signals.AttrStatus, string(signals.Pending)), temporal.IsRunning)

// Counts returns how many blocks are pending, and how many alerts are open.
func (c *Client) Counts(ctx context.Context) (pending, alerts int, err error) {
	pending, err = c.count(ctx, pendingQuery)
	if err == nil {
		alerts, err = c.count(ctx, temporal.Query(payload.AlertWorkflow, temporal.Equals(signals.AttrStatus, payload.AlertOpen), temporal.IsRunning))
	}
	return pending, alerts, err
}
