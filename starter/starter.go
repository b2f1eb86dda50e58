// Package starter is the Go client for orchestrators: it submits blocks and
// waits for their results. It cannot approve them.
//
// It speaks Temporal's API, at the server's address. It is the one place that starts a block's workflow: the server's own
// HTTP API calls it too.
package starter

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/temporal"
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
type Client struct {
	temporal temporal.Caller
	// The rest is nil in a client that [NewClient] made.
	conn *grpc.ClientConn
	// downloads fetches whole output, which is too large to pass through Temporal.
	downloads *client.Client
}

// Dial returns a client. It connects when first used.
func Dial(o Options) (*Client, error) {
	dir, err := datadir.Find(cmp.Or(o.DataDir, os.Getenv("COUNTERSIGN_DATA")))
	if err != nil {
		return nil, err
	}
	server, err := client.Find(client.Target{
		Address: cmp.Or(o.Address, os.Getenv("COUNTERSIGN_ADDRESS")), Token: cmp.Or(o.Token, os.Getenv("COUNTERSIGN_TOKEN")),
		Dir: dir, Role: auth.Orchestrator, TLS: o.TLS,
	})
	if err != nil {
		return nil, err
	}
	security := insecure.NewCredentials()
	if server.URL.Scheme == "https" {
		security = credentials.NewTLS(server.TLS)
	}
	conn, err := grpc.NewClient("passthrough:///"+server.URL.Host, grpc.WithTransportCredentials(security), grpc.WithContextDialer(server.Connect),
		grpc.WithUnaryInterceptor(bearing(server.Token)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(16<<20),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}, MinConnectTimeout: 10 * time.Second}))
	if err != nil {
		return nil, err
	}
	return &Client{temporal.Through(conn), conn, client.New(server)}, nil
}

// NewClient returns a client that uses a connection of the caller's, which must see to the token. It cannot fetch whole output.
func NewClient(conn grpc.ClientConnInterface) *Client {
	return &Client{temporal: temporal.Through(conn)}
}

// bearing sends a token with each call, and says so if an answer is not the server's.
func bearing(token string) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var header metadata.MD
		err := invoke(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), method, request, reply, conn, append(options, grpc.Header(&header))...)
		if status.Code(err) == codes.Unavailable && len(header.Get(signals.CallerHeader)) == 0 {
			return apierror.New(codes.Unavailable, "the server does not answer (%s): check that `countersign serve` is running; "+
				"if it has a certificate, use an https:// address, and name the certificate that vouches for it in COUNTERSIGN_CA", status.Convert(err).Message())
		}
		return err
	}
}

// name returns that of the token's holder.
func (c *Client) name(ctx context.Context) (string, error) {
	if caller, known := auth.CallerOf(ctx); known {
		return caller.Name, nil
	}
	var header metadata.MD
	if _, err := c.temporal.GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{}, grpc.Header(&header)); err != nil {
		return "", err
	} else if names := header.Get(signals.CallerHeader); len(names) > 0 {
		return names[0], nil
	}
	return "", apierror.Conflict("the server is an earlier release than this client: upgrade it")
}

// Close drops the client's connections. It cancels no block.
func (c *Client) Close() error {
	if c.conn == nil {
		return nil
	}
	return errors.Join(c.downloads.Close(), c.conn.Close())
}

// Stdout streams exactly the bytes that a finished block wrote to its standard output, with secrets masked. It fails if they
// are not kept whole. A Block's own Stdout is text, and has only the two ends of a long stream.
func (c *Client) Stdout(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.output(ctx, id, "stdout")
}

// Stderr is Stdout for a block's standard error.
func (c *Client) Stderr(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.output(ctx, id, "stderr")
}

// Undo returns a session's files to just before one of its blocks. The answer names the later blocks that went with it.
func (c *Client) Undo(ctx context.Context, id string) (signals.Edit, error) {
	if c.downloads == nil {
		return signals.Edit{}, errors.New("an undo needs a client that Dial made")
	}
	return c.downloads.UndoBlock(ctx, id, false)
}

func (c *Client) output(ctx context.Context, id, stream string) (io.ReadCloser, error) {
	if c.downloads == nil {
		return nil, errors.New("whole output needs a client that Dial made")
	}
	return c.downloads.OpenOutput(ctx, client.Output{Block: id, Stream: stream})
}
