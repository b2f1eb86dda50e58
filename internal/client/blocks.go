package client

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Request submits blocks that share a sandbox and run in order.
type Request struct {
	Blocks  []code.Block
	Session string
	Profile string
	Timeout time.Duration
	Origin  string
	// Key makes the request idempotent for its submitter.
	Key string
	// ID is the first block's. Empty means the one that NewID gives for Key.
	ID string
}

// NewID returns an ID that is random or, given a key, the same each time for the same caller.
func (c *Client) NewID(ctx context.Context, key string) (string, error) {
	if key == "" {
		return signals.NewID("", ""), nil
	} else if len(key) > signals.MaxText {
		return "", apierror.Invalid("the key is longer than %d bytes: shorten it", signals.MaxText)
	}
	if c.name.Load() == nil {
		me, err := c.Me(ctx)
		if err != nil {
			return "", err
		}
		c.name.Store(&me.Name)
	}
	return signals.NewID(*c.name.Load(), key), nil
}

// Submit returns once each block is pending or finished. A batch is accepted whole or not at all. A server that was never
// there is an error at once, and one that goes away meanwhile is waited for. If ctx ends after the batch was accepted, the
// blocks' IDs come with the error.
func (c *Client) Submit(ctx context.Context, r Request) (blocks []signals.Block, err error) {
	if r.ID == "" {
		if r.ID, err = c.NewID(ctx, r.Key); err != nil {
			return nil, err
		}
	}
	sent := []code.Block{}
	for _, b := range r.Blocks {
		// Just enough of an oversized block to be refused as one, and not as an oversized request.
		sent = append(sent, code.Block{Language: b.Language, Code: display.Cut(code.Normalize(b.Code), signals.MaxCode+8)})
	}
	post := func() error {
		answer, err := ask[struct{ Blocks []signals.Block }](ctx, c, request{method: http.MethodPost, path: "/v1/blocks", json: map[string]any{
			"id": r.ID, "blocks": sent, "session": r.Session, "profile": r.Profile, "timeout_seconds": r.Timeout.Seconds(), "origin": r.Origin,
		}})
		blocks = answer.Blocks
		return err
	}
	if err = post(); isCutOff(err) {
		err = retry.Poll(ctx, func() (bool, error) { return true, post() })
	}
	if err != nil && ctx.Err() != nil {
		return c.accepted(ctx, r), err
	}
	return blocks, err
}

// accepted returns the IDs of an interrupted submission's blocks, unless its last block is sure not to have arrived.
func (c *Client) accepted(ctx context.Context, r Request) (blocks []signals.Block) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	time.Sleep(200 * time.Millisecond) // for a start that the server had begun
	if _, err := c.Get(ctx, signals.BatchID(r.ID, len(r.Blocks))); apierror.IsNotFound(err) {
		return nil
	}
	for i := range r.Blocks {
		blocks = append(blocks, signals.Block{ID: signals.BatchID(r.ID, i+1), Status: signals.Preparing})
	}
	return blocks
}

// Get returns a block as it stands.
func (c *Client) Get(ctx context.Context, id string) (signals.Block, error) {
	return c.await(ctx, id, 0)
}

func (c *Client) await(ctx context.Context, id string, limit time.Duration) (signals.Block, error) {
	const longestPoll = time.Minute
	wait := strconv.FormatFloat(min(max(limit, 0), longestPoll).Seconds(), 'f', 3, 64)
	return ask[signals.Block](ctx, c, request{query: url.Values{"wait": {wait}}}.ofBlock(id))
}

// GetPatiently is Get for a caller that is about to wait. It keeps asking a server that can be reached, but is stalled.
func (c *Client) GetPatiently(ctx context.Context, id string) (block signals.Block, err error) {
	interrupted := retry.Poll(ctx, func() (bool, error) {
		block, err = c.Get(ctx, id)
		return !isStall(err), nil
	})
	return block, cmp.Or(interrupted, err)
}

// Wait returns a block once it has finished. It keeps waiting through restarts and stalls of the server.
func (c *Client) Wait(ctx context.Context, id string) (signals.Block, error) {
	return c.WaitFor(ctx, id, math.MaxInt64)
}

// WaitFor is Wait, but after limit it returns the block as it stands.
func (c *Client) WaitFor(ctx context.Context, id string, limit time.Duration) (block signals.Block, err error) {
	began := time.Now()
	interrupted := retry.Poll(ctx, func() (bool, error) {
		block, err = c.await(ctx, id, limit-time.Since(began))
		if time.Since(began) >= limit {
			return !isStall(err), nil
		}
		return block.Status.Finished(), err
	})
	return block, cmp.Or(interrupted, err)
}

// Approve lets a block run.
func (c *Client) Approve(ctx context.Context, id string, d signals.Decision) error {
	return c.post(ctx, id, "/approve", d)
}

// Deny refuses a block, or stops it if it has started. It is an error if the block turns out to have run to its end first.
func (c *Client) Deny(ctx context.Context, id, reason string) error {
	return c.post(ctx, id, "/deny", signals.Decision{Reason: reason})
}

// Cancel asks for a block to end, at whatever stage. It does nothing to a finished one.
func (c *Client) Cancel(ctx context.Context, id string) error { return c.post(ctx, id, "/cancel", nil) }

func (c *Client) post(ctx context.Context, id, action string, body any) error {
	_, err := ask[struct{}](ctx, c, request{method: http.MethodPost, path: action, json: body}.ofBlock(id))
	return err
}

// Previous returns the attempt that a block plainly revises, or nil.
func (c *Client) Previous(ctx context.Context, id string) (*signals.Block, error) {
	answer, err := ask[struct{ Block *signals.Block }](ctx, c, request{path: "/previous"}.ofBlock(id))
	return answer.Block, err
}

// Filter selects blocks. An empty field selects all.
type Filter struct {
	Status             signals.Status
	Session, Submitter string
	// ActiveSince selects blocks that are unfinished, or that finished after it.
	ActiveSince time.Time
}

// List returns up to limit blocks, unfinished ones first and then the latest. It reports whether more were left out.
func (c *Client) List(ctx context.Context, f Filter, limit int) (entries []signals.Entry, more bool, err error) {
	query := url.Values{"status": {string(f.Status)}, "session": {f.Session}, "submitter": {f.Submitter}}
	if !f.ActiveSince.IsZero() {
		query.Set("active_since", f.ActiveSince.Format(time.RFC3339Nano))
	}
	entries, err = list[signals.Entry](ctx, c, "/v1/entries", "entries", query, limit+1)
	return entries[:min(len(entries), limit)], len(entries) > limit, err
}

// Inbox returns the oldest pending blocks, in order, and how many there are in all.
func (c *Client) Inbox(ctx context.Context) (oldest []signals.Entry, total int, err error) {
	inbox, err := Fetch[struct {
		Entries []signals.Entry
		Total   int
	}](ctx, c, http.MethodGet, "/v1/inbox", nil)
	return inbox.Entries, inbox.Total, err
}
