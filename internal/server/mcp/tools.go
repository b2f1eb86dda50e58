// Package mcp offers Countersign to a model, as MCP tools. None can decide a block or move a file.
package mcp

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Most clients give up on a tool call after a minute.
const (
	defaultWait = 25 * time.Second
	maxWait     = 50 * time.Second
)

// keptText is how much a model is given of the start of a long text, and of its end.
const keptText = 8 << 10

type tools struct {
	client  *client.Client
	profile string
}

type runInput struct {
	Language       string  `json:"language" jsonschema:"The language, such as python or sh."`
	Code           string  `json:"code" jsonschema:"The whole program. Print what you want to see."`
	Session        string  `json:"session,omitempty" jsonschema:"A name of your choice. Blocks with the same name share files and installed packages."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"The time limit, if the default is too short."`
	Origin         string  `json:"origin,omitempty" jsonschema:"For the person who approves: why you want this run, and where the code came from."`
}

type blockInput struct {
	ID string `json:"id" jsonschema:"The ID that run_code returned."`
}

type waitInput struct {
	blockInput
	WaitSeconds *float64 `json:"wait_seconds,omitempty" jsonschema:"How long to wait, from 0 to 50. The default is 25."`
}

type sessionInput struct {
	Session string `json:"session" jsonschema:"The session's name."`
}

// New returns a server whose tools use one profile, as the client's token. That must be an orchestrator's and nothing more.
func New(ctx context.Context, c *client.Client, profile, version string) (*mcp.Server, error) {
	me, err := c.Me(ctx)
	if err != nil {
		return nil, err
	} else if !slices.Equal(me.Roles, []auth.Role{auth.Orchestrator}) {
		return nil, status.Errorf(codes.PermissionDenied, "a model gets an orchestrator's rights only, and the token of %s is for %s: make one with `countersign token add NAME --role orchestrator`", me.Name, auth.JoinRoles(me.Roles, ", "))
	}
	profiles, err := c.Profiles(ctx)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(profiles, func(p signals.Profile) bool { return p.Name == profile })
	if at < 0 {
		return nil, fmt.Errorf("there is no profile called %.80q: see `countersign profiles`", profile)
	}
	t := tools{c, profile}
	server := mcp.NewServer(&mcp.Implementation{Name: "countersign", Version: version}, nil)
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	mcp.AddTool(server, &mcp.Tool{Name: "run_code", Description: "Submit code to run in a sandbox. A person must approve it first, which may take a long time, so this returns " +
		"an ID at once. Then call wait_for_result. Submit each program once.\n\nThe sandbox:\n" + display.Profile(profiles[at])}, t.run)
	mcp.AddTool(server, &mcp.Tool{Name: "wait_for_result", Annotations: readOnly,
		Description: "Wait a while for a block's result. If it is still pending, nothing is wrong: call this again, and do not resubmit."}, t.wait)
	mcp.AddTool(server, &mcp.Tool{Name: "cancel_block", Description: "Withdraw a block, or stop it if it is running."}, t.cancel)
	mcp.AddTool(server, &mcp.Tool{Name: "list_files", Annotations: readOnly, Description: "List the names and sizes of a session's files."}, t.files)
	mcp.AddTool(server, &mcp.Tool{Name: "restart_session", Description: "Delete all of a session's files and state, and carry on with an empty one."}, t.restart)
	mcp.AddTool(server, &mcp.Tool{Name: "reopen_session", Description: "Give a new sandbox to a session that is lost or closed. This deletes no file that still exists."}, t.reopen)
	mcp.AddTool(server, &mcp.Tool{Name: "close_session", Description: "Close a session and delete its files, once nobody needs them."}, t.close)
	return server, nil
}

func (t tools) run(ctx context.Context, _ *mcp.CallToolRequest, in runInput) (*mcp.CallToolResult, any, error) {
	request := client.Request{
		Blocks: []code.Block{{Language: in.Language, Code: in.Code}}, Session: in.Session, Profile: t.profile,
		Timeout: display.Seconds(min(max(in.TimeoutSeconds, -1), 1e6)), Origin: in.Origin,
	}
	// A dropped transport must not leave a submission half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxWait)
	defer cancel()
	in.Language, in.Origin = code.Language(in.Language), "" // a model words its reasons anew each time
	content := fmt.Sprintf("mcp %x", sha256.Sum256(temporal.Payload([]any{in, t.profile}).GetData()))
	for {
		key, unfinished, err := t.nextKey(ctx, content)
		if err != nil || unfinished.ID != "" {
			return t.result(unfinished, err)
		}
		request.Key = key
		blocks, err := t.client.Submit(ctx, request)
		if status.Code(err) == codes.FailedPrecondition {
			continue // the same code came in at the same moment, with other words
		} else if len(blocks) == 0 || err != nil && ctx.Err() == nil {
			return nil, nil, err
		}
		return t.result(blocks[0], nil) // perhaps still preparing, behind a long pull
	}
}

// nextKey returns the unfinished block with this content, if there is one, and otherwise the key for a new one.
// The submissions of one content are numbered, so every process finds the same answer with no state of its own.
func (t tools) nextKey(ctx context.Context, content string) (key string, unfinished signals.Block, err error) {
	var last signals.Block
	used, free := 0, 0 // the highest number known to be used, and the lowest known to be free
	for free != used+1 {
		try := (used + free) / 2
		if free == 0 {
			try = 2*used + 1
		}
		id, err := t.client.NewID(ctx, fmt.Sprint(content, " ", try))
		if err != nil {
			return "", unfinished, err
		}
		if b, err := t.client.Get(ctx, id); status.Code(err) == codes.NotFound {
			free = try
		} else if err != nil {
			return "", unfinished, err
		} else {
			used, last = try, b
		}
	}
	if !last.Status.Finished() {
		unfinished = last
	}
	return fmt.Sprint(content, " ", free), unfinished, nil
}

func (t tools) wait(ctx context.Context, _ *mcp.CallToolRequest, in waitInput) (*mcp.CallToolResult, any, error) {
	wait := defaultWait
	if in.WaitSeconds != nil {
		wait = display.Seconds(min(max(*in.WaitSeconds, 0), maxWait.Seconds()))
	}
	return t.result(t.client.WaitFor(ctx, in.ID, wait))
}

func (t tools) cancel(ctx context.Context, _ *mcp.CallToolRequest, in blockInput) (*mcp.CallToolResult, any, error) {
	if err := t.client.Cancel(ctx, in.ID); err != nil {
		return nil, nil, err
	}
	return t.result(t.client.WaitFor(ctx, in.ID, defaultWait))
}

// result gives the block as JSON, and in words. Only an ending other than success is an error.
func (t tools) result(b signals.Block, err error) (*mcp.CallToolResult, any, error) {
	if err != nil {
		return nil, nil, err
	}
	lines, next := []string{fmt.Sprintf("Block %s: %s.", b.ID, b.Status)}, ""
	if b.Status == signals.Pending {
		lines = append(lines, fmt.Sprintf("A person must approve it, at %s/console/blocks/%s or with `countersign review`. Tell the user so.", t.client.Address(), b.ID))
	}
	if !b.Status.Finished() {
		lines = append(lines, "Do not submit it again. Call wait_for_result with this ID.")
		next = strings.Join(lines[1:], " ")
	}
	if b.Reason != "" {
		lines = append(lines, "Reason: "+b.Reason)
	}
	if b.Cause == signals.CauseSessionClosed || b.Cause == signals.CauseSandboxLost && b.Session != "" {
		next = "Call reopen_session to carry on in a new sandbox. It deletes no file."
		lines = append(lines, next)
	}
	for _, text := range []*string{&b.Code, &b.Stdout, &b.Stderr, &b.Output} {
		if len(*text) > 2*keptText {
			*text, b.Abridged = strings.ToValidUTF8((*text)[:keptText]+"\n[... cut ...]\n"+(*text)[len(*text)-keptText:], ""), true
		}
	}
	for _, f := range b.Files {
		lines = append(lines, fmt.Sprintf("Wrote %q (%s).", f.Name, display.Bytes(f.Size)))
	}
	for _, folder := range b.Folders {
		lines = append(lines, "Wrote in "+display.Line(display.Folder(folder))+".")
	}
	if b.Output != "" {
		lines = append(lines, "Output:", b.Output)
	}
	result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.Join(lines, "\n")}}, IsError: b.Status.Finished() && b.Status != signals.Succeeded}
	// A client may show the model only the JSON, so the advice is there too.
	return result, struct {
		signals.Block
		Next string `json:"next,omitempty"`
	}{b, next}, nil
}

func (t tools) files(ctx context.Context, _ *mcp.CallToolRequest, in sessionInput) (*mcp.CallToolResult, any, error) {
	files, err := t.client.Files(ctx, in.Session)
	return nil, map[string]any{"files": files}, err
}

func (t tools) restart(ctx context.Context, _ *mcp.CallToolRequest, in sessionInput) (*mcp.CallToolResult, any, error) {
	if _, err := t.client.OpenSession(ctx, in.Session, t.profile); err != nil {
		return nil, nil, err
	}
	s, err := t.client.RestartSession(ctx, in.Session)
	return nil, s, err
}

func (t tools) reopen(ctx context.Context, _ *mcp.CallToolRequest, in sessionInput) (*mcp.CallToolResult, any, error) {
	s, err := t.client.Session(ctx, in.Session)
	if err == nil && s.Status == signals.SessionLost {
		_, err = t.client.CloseSession(ctx, in.Session)
	}
	if err != nil {
		return nil, nil, err
	}
	s, err = t.client.OpenSession(ctx, in.Session, t.profile)
	return nil, s, err
}

func (t tools) close(ctx context.Context, _ *mcp.CallToolRequest, in sessionInput) (*mcp.CallToolResult, any, error) {
	s, err := t.client.CloseSession(ctx, in.Session)
	return nil, s, err
}
