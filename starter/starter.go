// Package starter is the Go client for orchestrators: it submits blocks and
// waits for their results. It cannot approve them.
package starter

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"os"
	"time"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/signals"
)

// Options say how to reach a server. The zero value finds it as the countersign command does.
type Options struct {
	// Address is the server's URL. Empty means COUNTERSIGN_ADDRESS, or else the server of DataDir.
	Address string
	// Token is an orchestrator's. Empty means COUNTERSIGN_TOKEN, or else the one in DataDir.
	Token string
	// DataDir is a local server's data directory. Empty means COUNTERSIGN_DATA, or else the default.
	DataDir string
	// TLS is for an https:// address. Nil trusts COUNTERSIGN_CA, or else the system's roots.
	TLS *tls.Config
}

// Client is safe for concurrent use.
type Client struct{ inner *client.Client }

// Dial returns a client. It connects when first used.
func Dial(o Options) (*Client, error) {
	dir, err := datadir.Find(cmp.Or(o.DataDir, os.Getenv("COUNTERSIGN_DATA")))
	if err != nil {
		return nil, err
	}
	inner, err := client.Dial(client.Target{
		Address: cmp.Or(o.Address, os.Getenv("COUNTERSIGN_ADDRESS")), Token: cmp.Or(o.Token, os.Getenv("COUNTERSIGN_TOKEN")),
		Dir: dir, Role: auth.Orchestrator, TLS: o.TLS,
	})
	if err != nil {
		return nil, err
	}
	return &Client{inner}, nil
}

// Close drops the client's connections. It cancels no block.
func (c *Client) Close() error { return c.inner.Close() }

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
}

// Submit returns once each block is pending or finished. A block that is
// refused is a result, not an error. A request is accepted whole or not at all.
// With an error come the blocks' IDs, if it may have been accepted.
func (c *Client) Submit(ctx context.Context, r Request) ([]signals.Block, error) {
	request := client.Request{Session: r.Session, Profile: r.Profile, Timeout: r.Timeout, Origin: r.Origin, Key: r.Key}
	for _, block := range r.Blocks {
		request.Blocks = append(request.Blocks, code.Block(block))
	}
	return c.inner.Submit(ctx, request)
}

// Wait returns a block once it has finished, which may take days. It rides out
// restarts of the server. The end of ctx stops the waiting, and not the block.
func (c *Client) Wait(ctx context.Context, id string) (signals.Block, error) {
	return c.inner.Wait(ctx, id)
}

// Get returns a block as it stands.
func (c *Client) Get(ctx context.Context, id string) (signals.Block, error) {
	return c.inner.Get(ctx, id)
}

// Stdout streams exactly the bytes that a finished block wrote to its standard output, with secrets masked. It fails if they
// are not kept whole. A Block's own Stdout is text, and has only the two ends of a long stream.
func (c *Client) Stdout(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.inner.OpenOutput(ctx, client.Output{Block: id, Stream: "stdout"})
}

// Stderr is Stdout for a block's standard error.
func (c *Client) Stderr(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.inner.OpenOutput(ctx, client.Output{Block: id, Stream: "stderr"})
}

// Cancel asks for a block to end, at whatever stage. Wait tells how it did.
func (c *Client) Cancel(ctx context.Context, id string) error { return c.inner.Cancel(ctx, id) }

// OpenSession opens a session, or returns the caller's open one of that name.
// Unlike Submit it also opens anew, empty, a session that has closed.
func (c *Client) OpenSession(ctx context.Context, name, profile string) (signals.Session, error) {
	return c.inner.OpenSession(ctx, name, profile)
}

// RestartSession clears a session, once any running block has ended. Its waiting blocks are skipped.
func (c *Client) RestartSession(ctx context.Context, name string) (signals.Session, error) {
	return c.inner.RestartSession(ctx, name)
}

// CloseSession closes a session, and returns once any running block has ended and the sandbox is gone.
func (c *Client) CloseSession(ctx context.Context, name string) (signals.Session, error) {
	return c.inner.CloseSession(ctx, name)
}
