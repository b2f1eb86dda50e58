package mcp

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// ShortWait is how long a tool takes at most for a client of which nothing is known. Python's OpenAI Agents SDK and AutoGen allow five seconds.
	ShortWait = 4400 * time.Millisecond
	// minuteWait suits the many clients that give up after a minute.
	minuteWait = 50 * time.Second
	// MaxWait is the longest wait.
	MaxWait = time.Hour
)

// clientLimits has how long each client lets a tool take by default, by the start of the name that it gives. To ask for progress
// says nothing of that, since few clients restart their clocks when it comes.
var clientLimits = map[string]time.Duration{
	"ai-sdk":           MaxWait,    // Vercel's has no limit
	"claude-code":      minuteWait, // its terminal allows hours, but its desktop application gives the same name
	"codex-mcp-client": minuteWait,
	"cursor-vscode":    minuteWait,
	// OpenAI Agents JS calls itself by its name for the server.
	"stdio: ": minuteWait, "streamable-http: ": minuteWait, "countersign": minuteWait,
}

// knownLimit returns how long a request's client will wait, or zero.
func knownLimit(request *mcp.CallToolRequest) time.Duration {
	var name string
	if info := request.ClientInfo(); info != nil {
		name = info.Name
	} else if request.Extra != nil { // over HTTP, only a client's first request need name it
		name = request.Extra.Header.Get("User-Agent")
	}
	for start, limit := range clientLimits {
		if !strings.HasPrefix(strings.ToLower(name), start) {
			continue
		} else if request.Extra != nil && request.Extra.Header != nil {
			return min(limit, 280*time.Second) // Node's fetch gives up after five silent minutes
		}
		return limit
	}
	return 0
}

// reportProgress tells a client that asked for progress where a block waits, until the returned function is called.
func (t caller) reportProgress(ctx context.Context, id string) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	token := t.request.Params.GetProgressToken()
	go func() {
		for count := 1.0; token != nil && ctx.Err() == nil; count++ {
			message := fmt.Sprintf("Waiting for the block at %s/console/blocks/%s", t.client.Address(), id)
			_ = t.request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: message}) // a client that has gone ends ctx
			select {
			case <-ctx.Done():
			case <-time.After(ShortWait):
			}
		}
	}()
	return stop
}
