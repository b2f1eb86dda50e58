package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	querypb "go.temporal.io/api/query/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

func checkID(id string) error {
	if signals.CheckName("", id) != nil {
		return errorf(codes.NotFound, "there is no block %.80q: see `countersign list`", id)
	}
	return nil
}

// state asks a block's workflow. It returns nil if the workflow's status meets reject.
func (c *Client) state(ctx context.Context, id string, reject enumspb.QueryRejectCondition) (*payload.State, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	response, err := c.service.QueryWorkflow(ctx, &workflowservice.QueryWorkflowRequest{
		Execution: execution(id), Query: &querypb.WorkflowQuery{QueryType: payload.StateQuery}, QueryRejectCondition: reject,
	})
	if err != nil || response.GetQueryRejected() != nil {
		return nil, err
	}
	var state payload.State
	if err := json.Unmarshal(temporal.First(response.GetQueryResult()), &state); err != nil {
		return nil, fmt.Errorf("read the block %s: %w", id, err)
	}
	return &state, nil
}

// State returns a block as it stands, with its output as bytes.
func (c *Client) State(ctx context.Context, id string) (*payload.State, error) {
	return c.state(ctx, id, enumspb.QUERY_REJECT_CONDITION_NONE)
}

// Get returns a block as it stands.
func (c *Client) Get(ctx context.Context, id string) (signals.Block, error) {
	state, err := c.state(ctx, id, enumspb.QUERY_REJECT_CONDITION_NOT_OPEN)
	if err != nil {
		return signals.Block{}, err
	} else if state == nil {
		return c.afterClose(ctx, id) // its result needs no replay
	}
	return state.Whole(), nil
}

// afterClose waits for a block's workflow to close, and returns the block.
// That may still be unfinished, if the workflow was reset, or was terminated while the block ran.
func (c *Client) afterClose(ctx context.Context, id string) (block signals.Block, err error) {
	event, err := c.lastEvent(ctx, execution(id))
	if err != nil {
		return block, err
	}
	if completed := event.GetWorkflowExecutionCompletedEventAttributes(); completed != nil {
		if err := json.Unmarshal(temporal.First(completed.GetResult()), &block); err != nil || !block.Abridged {
			return block, err
		}
	}
	state, err := c.State(ctx, id)
	if err != nil {
		return block, err
	}
	return state.Whole(), nil
}

// Wait returns a block once it has finished. It keeps waiting through restarts and stalls of the server.
func (c *Client) Wait(ctx context.Context, id string) (block signals.Block, err error) {
	if err := checkID(id); err != nil {
		return block, err
	}
	err = poll(ctx, func() (bool, error) {
		block, err = c.afterClose(ctx, id)
		return block.Status.Finished(), err
	})
	return block, err
}

// GetPatiently is Get for a caller that is about to wait. It keeps asking a server that can be reached, but is stalled.
func (c *Client) GetPatiently(ctx context.Context, id string) (block signals.Block, err error) {
	interrupted := poll(ctx, func() (bool, error) {
		block, err = c.Get(ctx, id)
		failure, _ := errors.AsType[*Error](err)
		return !IsTransient(err) || failure != nil && failure.unreachable, nil
	})
	return block, cmp.Or(interrupted, err)
}

// WaitFor returns a block once it has finished or, after limit, as it stands.
func (c *Client) WaitFor(ctx context.Context, id string, limit time.Duration) (signals.Block, error) {
	if limit > 0 {
		// Cancelled by a timer and not a deadline, which Temporal would want to be longer.
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		defer time.AfterFunc(limit, stop).Stop()
		if b, err := c.Wait(waiting, id); err == nil || waiting.Err() == nil {
			return b, err
		}
		return c.GetPatiently(ctx, id)
	}
	return c.Get(ctx, id)
}

// Approve lets a block run.
func (c *Client) Approve(ctx context.Context, id string, d signals.Decision) error {
	return c.decide(ctx, id, signals.Approve, d)
}

// Deny refuses a block, or stops it if it has started. It is an error if the block turns out to have run to its end first.
func (c *Client) Deny(ctx context.Context, id, reason string) error {
	if err := c.decide(ctx, id, signals.Deny, signals.Decision{Reason: reason}); err != nil {
		return err
	}
	// The denial stands whatever this finds. If it turns out later to be too late, an alert says so.
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(5*time.Second, cancel).Stop()
	if b, _ := c.Wait(brief, id); b.LateDenial != "" {
		return errorf(codes.FailedPrecondition, "too late: the block %s had started, and ended as %s before it could be stopped; the denial is recorded, and an alert is raised", id, b.Status)
	}
	return nil
}

func (c *Client) decide(ctx context.Context, id, signal string, d signals.Decision) error {
	if err := checkID(id); err != nil {
		return err
	}
	return c.signal(ctx, id, signal, d)
}

// Cancel asks for a block to end, at whatever stage. It does nothing to a finished one.
func (c *Client) Cancel(ctx context.Context, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	_, err := c.service.RequestCancelWorkflowExecution(ctx, &workflowservice.RequestCancelWorkflowExecutionRequest{WorkflowExecution: execution(id)})
	return err
}

// Filter selects blocks. An empty field selects all.
type Filter struct {
	Status    signals.Status
	Session   string
	Submitter string
	Profile   string
	// ActiveSince selects blocks that are unfinished, or that finished after it.
	ActiveSince time.Time
}

func (f Filter) query() (string, error) {
	var conditions []string
	switch {
	case f.Status == "":
	case !slices.Contains(signals.Statuses(), f.Status):
		return "", errorf(codes.InvalidArgument, "%.40q is not a status: use one of %s", f.Status, strings.Trim(fmt.Sprint(signals.Statuses()), "[]"))
	case f.Status.Finished(): // a terminated workflow's attribute does not say how its block ended
		conditions = append(conditions, "("+temporal.Equals(signals.AttrStatus, string(f.Status))+" OR ExecutionStatus = 'Terminated')")
	default:
		conditions = append(conditions, temporal.Equals(signals.AttrStatus, string(f.Status)), temporal.IsRunning)
	}
	for _, field := range [][3]string{{"session name", signals.AttrSession, f.Session}, {"submitter", signals.AttrSubmitter, f.Submitter}, {"profile name", signals.AttrProfile, f.Profile}} {
		if field[2] == "" {
			continue
		} else if err := signals.CheckName(field[0], field[2]); err != nil {
			return "", errorf(codes.InvalidArgument, "%v", err)
		}
		conditions = append(conditions, temporal.Equals(field[1], field[2]))
	}
	if !f.ActiveSince.IsZero() {
		conditions = append(conditions, "("+temporal.IsRunning+" OR CloseTime > '"+f.ActiveSince.UTC().Format(time.RFC3339Nano)+"')")
	}
	return temporal.Query(signals.BlockWorkflow, conditions...), nil
}

// Page returns up to size blocks, unfinished ones first and then the latest, and the token of the next page, if any.
func (c *Client) Page(ctx context.Context, f Filter, size int, token []byte) (entries []signals.Entry, next []byte, err error) {
	query, err := f.query()
	if err != nil {
		return nil, nil, err
	}
	entries, next, err = rows(ctx, c, query, func(info *workflowpb.WorkflowExecutionInfo) signals.Entry {
		entry := temporal.Entry(info)
		if entry.Status == signals.Unknown && info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED {
			if state, err := c.State(ctx, entry.ID); err == nil {
				entry.Status = state.Block.Status
			}
		}
		return entry
	})(size, token)
	return slices.DeleteFunc(entries, func(e signals.Entry) bool { return f.Status != "" && e.Status != f.Status }), next, err
}

// List returns up to limit blocks, in the order of Page. It reports whether more were left out.
func (c *Client) List(ctx context.Context, f Filter, limit int) (entries []signals.Entry, more bool, err error) {
	entries, err = pager[signals.Entry](func(size int, token []byte) ([]signals.Entry, []byte, error) { return c.Page(ctx, f, size, token) }).upTo(limit + 1)
	return entries[:min(len(entries), limit)], len(entries) > limit, err
}

// GetAll returns the whole block for each entry.
func (c *Client) GetAll(ctx context.Context, entries []signals.Entry) ([]signals.Block, error) {
	blocks := make([]signals.Block, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, entry := range entries {
		group.Go(func() (err error) {
			blocks[i], err = c.Get(ctx, entry.ID)
			return err
		})
	}
	return blocks, group.Wait()
}
