package client

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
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
}

// NewID returns an ID that is random or, given a key, the same each time for the same caller.
func (c *Client) NewID(ctx context.Context, key string) (string, error) {
	id := make([]byte, 6)
	if key == "" {
		rand.Read(id)
		return hex.EncodeToString(id), nil
	} else if len(key) > signals.MaxText {
		return "", errorf(codes.InvalidArgument, "the key is longer than %d bytes: shorten it", signals.MaxText)
	}
	caller, known := auth.CallerOf(ctx)
	if !known {
		var err error
		if caller, err = c.Me(ctx); err != nil {
			return "", err
		}
	}
	sum := sha256.Sum256([]byte(caller.Name + "\n" + key))
	return hex.EncodeToString(sum[:10]), nil
}

// Submit returns once each block is pending or finished. A batch is accepted whole or not at all.
// With an error come the blocks' IDs, if the batch may have been accepted.
func (c *Client) Submit(ctx context.Context, r Request) ([]signals.Block, error) {
	if len(r.Blocks) == 0 || len(r.Blocks) > signals.MaxBatch {
		return nil, errorf(codes.InvalidArgument, "a submission has from 1 to %d blocks, and this has %d", signals.MaxBatch, len(r.Blocks))
	}
	first, err := c.NewID(ctx, r.Key)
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
			_, err := c.service.StartWorkflowExecution(ctx, request)
			return true, err
		}
		// A server that was never there is an error at once. One that goes away mid-batch is waited for.
		if _, err = start(); i > 0 && IsTransient(err) && status.Code(err) != codes.ResourceExhausted {
			err = poll(ctx, start)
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
	err := poll(ctx, func() (bool, error) {
		got, err := c.Get(ctx, id) // it waits for the first workflow task, in which most blocks are prepared
		if err == nil {
			block = got
		}
		return got.Status != signals.Preparing, err
	})
	return block, err
}
