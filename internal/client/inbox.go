package client

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"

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

// Oldest returns the oldest pending blocks of a filter in order, at least InboxSize if there are so many, and how many there are in all.
func (in *Inbox) Oldest(ctx context.Context, c *Client, f Filter) (entries []signals.Entry, total int, err error) {
	f.Status = signals.Pending
	pendingQuery, err := f.query()
	if err != nil {
		return nil, 0, err
	}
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

// Previous returns the attempt that b plainly revises, or nil. That is the most similar of its submitter's last few
// blocks in its session and language, unless that one succeeded.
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
	entries, _, err := rows(ctx, c, temporal.Query(signals.BlockWorkflow, conditions...), temporal.Entry)(8, nil)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e signals.Entry) bool {
		return e.ID == b.ID || e.Status == signals.Skipped || slices.Contains(BatchIDs(b), e.ID)
	})
	earlier, err := c.GetAll(ctx, entries)
	if err != nil {
		return nil, err
	}
	isShell := func(language string) bool { return language == "sh" || language == "bash" }
	var previous *signals.Block
	best := code.PlainRevision
	for _, candidate := range earlier { // the latest first
		sameLanguage := candidate.Language == b.Language || isShell(candidate.Language) && isShell(b.Language)
		// An older attempt must be much the closer, since the latest has the error that matters.
		if similarity := code.Similarity(candidate.Code, b.Code); sameLanguage && similarity >= best {
			previous, best = &candidate, similarity+0.15
		}
	}
	if previous != nil && previous.Status == signals.Succeeded {
		return nil, nil
	}
	return previous, nil
}

// BatchIDs lists the blocks that were submitted together with b, in order, b included.
func BatchIDs(b signals.Block) []string {
	first := b.ID
	if b.Position > 1 {
		first = strings.TrimSuffix(b.ID, "-"+strconv.Itoa(b.Position))
	}
	ids := []string{first}
	for position := 2; position <= b.BatchSize; position++ {
		ids = append(ids, signals.BatchID(first, position))
	}
	return ids
}

// Unfinished lists all unfinished blocks with one call, the oldest first. If there are too many for that, it returns false.
func (c *Client) Unfinished(ctx context.Context) (entries []signals.Entry, all bool, err error) {
	entries, next, err := rows(ctx, c, temporal.Query(signals.BlockWorkflow, temporal.IsRunning), temporal.Entry)(maxPage, nil)
	slices.SortFunc(entries, func(a, b signals.Entry) int { return a.SubmittedAt.Compare(b.SubmittedAt) })
	return entries, len(next) == 0, err
}

// BlockOfRun returns the ID of the block that a workflow run belongs to.
func (c *Client) BlockOfRun(ctx context.Context, run string) (string, error) {
	entries, _, err := rows(ctx, c, temporal.Query(signals.BlockWorkflow, temporal.Equals("RunId", run)), temporal.Entry)(1, nil)
	if len(entries) == 0 {
		return "", cmp.Or(err, errorf(codes.NotFound, "the link names no block that Temporal still has: search the history"))
	}
	return entries[0].ID, nil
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
