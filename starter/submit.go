package starter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Code is one block's source.
type Code struct {
	Language string
	Code     string
}

// Request is up to 50 blocks that share a sandbox and run in order. Each needs
// its own approval, and when one does not succeed the rest are skipped.
type Request struct {
	Blocks []Code
	// Session is opened if its name is new. Empty gives the blocks a sandbox of their own.
	Session string
	// Profile is the sandbox profile. Empty means the session's, or the default.
	Profile string
	// Timeout limits each block. Zero means the profile's default.
	Timeout time.Duration
	// Origin says where the code came from. Overseers see it as a claim.
	Origin string
	// Key makes the request safe to repeat: the same key returns the same
	// blocks, and fails if the content differs. Empty submits anew each time.
	Key string
	// ID is the first block's, and does what Key does. Empty means one that is made from Key, or a random one.
	ID string `json:",omitempty"`
}

// firstID returns the ID of a request's first block.
func (c *Client) firstID(ctx context.Context, r Request) (string, error) {
	if r.ID != "" || r.Key == "" {
		return cmp.Or(r.ID, signals.NewID("", "")), nil
	} else if len(r.Key) > signals.MaxText {
		return "", apierror.Invalid("the key is longer than %d bytes: shorten it", signals.MaxText)
	}
	submitter, err := c.name(ctx)
	return signals.NewID(submitter, r.Key), err
}

// Submit returns once each block is pending or finished. A block that is
// refused is a result, not an error. A request is accepted whole or not at all.
// With an error come the blocks' IDs, if it may have been accepted.
func (c *Client) Submit(ctx context.Context, r Request) ([]signals.Block, error) {
	if len(r.Blocks) == 0 || len(r.Blocks) > signals.MaxBatch {
		return nil, apierror.Invalid("a submission has from 1 to %d blocks, and this has %d", signals.MaxBatch, len(r.Blocks))
	}
	first, err := c.firstID(ctx, r)
	if err != nil {
		return nil, err
	}
	batch := sha256.New()
	submissions := make([]signals.Submission, len(r.Blocks))
	for i, block := range r.Blocks {
		// Just enough of an oversized block to be refused as one, and not as an oversized request.
		code := display.Cut(code.Normalize(block.Code), signals.MaxCode+8)
		submissions[i] = signals.Submission{Language: block.Language, Code: code, Session: r.Session, Profile: r.Profile, TimeoutSeconds: r.Timeout.Seconds(), Origin: r.Origin}
		if r.Session == "" && len(r.Blocks) > 1 {
			submissions[i].Session, submissions[i].CloseSession = signals.BatchSessionPrefix+first, i == len(r.Blocks)-1
		}
		batch.Write(temporal.Payload(submissions[i]).GetData())
	}
	memo := &commonpb.Memo{Fields: map[string]*commonpb.Payload{payload.MemoKey: temporal.Payload(batch.Sum(nil))}}

	blocks := make([]signals.Block, len(submissions))
	for i, submission := range submissions {
		if len(submissions) > 1 {
			submission.Position, submission.BatchSize = i+1, len(submissions)
		}
		if i > 0 {
			submission.After = blocks[i-1].ID
		}
		blocks[i] = signals.Block{ID: signals.BatchID(first, i+1), Status: signals.Preparing}
		request := &workflowservice.StartWorkflowExecutionRequest{
			WorkflowId: blocks[i].ID, WorkflowType: &commonpb.WorkflowType{Name: signals.BlockWorkflow}, Input: temporal.Payloads(submission), Memo: memo,
		}
		start := func() (bool, error) {
			_, err := c.temporal.StartWorkflowExecution(ctx, request)
			return true, err
		}
		// A server that was never there is an error at once. One that goes away mid-batch is waited for.
		if _, err = start(); i > 0 && apierror.IsTransient(err) && status.Code(err) != codes.ResourceExhausted {
			err = retry.Poll(ctx, start)
		}
		if err != nil && i > 0 && i == len(submissions)-1 && ctx.Err() != nil {
			return blocks, err // the last block may have arrived all the same
		} else if err != nil {
			return nil, err // the blocks that did arrive cannot be approved, and end by themselves
		}
	}
	for i := range blocks {
		if blocks[i], err = c.prepared(ctx, blocks[i].ID); err != nil {
			break
		}
	}
	return blocks, err
}

// prepared waits until a block is past preparing. On an error, the block has at least its ID.
func (c *Client) prepared(ctx context.Context, id string) (signals.Block, error) {
	block := signals.Block{ID: id, Status: signals.Preparing}
	err := retry.Poll(ctx, func() (bool, error) {
		got, err := c.Get(ctx, id) // it waits for the first workflow task, in which most blocks are prepared
		if err == nil {
			block = got
		}
		return got.Status != signals.Preparing, err
	})
	return block, err
}
