// Package mcp offers Countersign to a model, as MCP tools. None can decide a block or upload a file.
package mcp

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
)

// Options say which server the tools use, and how.
type Options struct {
	// Target's token must be an orchestrator's and nothing more.
	Target  client.Target
	Profile string
	// Wait is how long wait_for_result waits by default. If it is negative, that is as long as the client is known to allow.
	Wait    time.Duration
	Version string
}

// Server has the tools. It connects when one is first used, so that it starts at once and may start first.
type Server struct {
	Options
	protocol *mcp.Server
	// hidesReading is set while the client's list of tools lacks those that read files.
	hidesReading atomic.Bool

	mu     sync.Mutex
	client *client.Client
}

// caller is what a tool works with.
type caller struct {
	Options
	server  *Server
	client  *client.Client
	request *mcp.CallToolRequest
	// isPatient means that the client is known to allow a long wait.
	isPatient bool
}

var reads = &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}

// New returns a server. It connects to nothing.
func New(options Options) *Server {
	s := &Server{Options: options}
	s.protocol = mcp.NewServer(&mcp.Implementation{Name: "countersign", Title: "Countersign", Version: options.Version},
		&mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}}})
	s.protocol.AddReceivingMiddleware(s.tailorTools, dropNulls)
	keeps := &mcp.ToolAnnotations{DestructiveHint: new(false), IdempotentHint: true, OpenWorldHint: new(false)}
	deletes := &mcp.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	add(s, caller.run, "run_code", nil, runDescription)
	add(s, caller.wait, "wait_for_result", reads, "Wait a while for a block's result. If it is still pending, nothing is wrong: call this again, and do not resubmit.")
	add(s, caller.readOutput, "read_output", reads, "Read any part of a finished block's output, where its result left some out.")
	add(s, caller.cancel, "cancel_block", deletes, "Withdraw a block, or stop it if it is running.")
	add(s, caller.describe, "describe_sandbox", reads, "Describe the sandbox: its rules, languages, packages and limits.")
	add(s, caller.listFiles, "list_files", reads, "List the names and sizes of a session's files, a page at a time.")
	s.addReadingTools()
	add(s, caller.undo, "undo_block", deletes, "Return a session's files to just before one of its blocks, which also takes back the blocks after it. This runs no code and needs no approval.")
	add(s, caller.listSessions, "list_sessions", reads, "List your sessions that are not closed, with any that a person has prepared for you.")
	add(s, caller.restart, "restart_session", deletes, "Delete all of a session's files and state, and carry on with an empty one.")
	add(s, caller.reopen, "reopen_session", keeps, "Give a new sandbox to a session that is lost or closed. This deletes no file that still exists.")
	add(s, caller.close, "close_session", deletes, "Close a session and delete its files, once nobody needs them.")
	return s
}

// add adds a tool. Its handler returns text, a whole result, or a value to give as JSON.
func add[In any](s *Server, handle func(caller, context.Context, In) (any, error), name string, hints *mcp.ToolAnnotations, description string) {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err) // the types are fixed
	}
	// An optional number would have the type ["null", "number"], which some clients cannot read.
	for _, property := range schema.Properties {
		if len(property.Types) > 0 {
			property.Type, property.Types = property.Types[len(property.Types)-1], nil
		}
	}
	tool := &mcp.Tool{Name: name, Description: description, Annotations: hints, InputSchema: schema}
	mcp.AddTool(s.protocol, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		c, err := s.connect(ctx)
		if err != nil {
			return nil, nil, err
		}
		limit := knownLimit(request)
		if c.request, c.isPatient = request, limit > 0; c.Wait < 0 {
			c.Wait = max(limit, ShortWait)
		}
		answer, err := handle(c, ctx, in)
		switch answer := answer.(type) {
		case string:
			return textResult(answer), nil, err
		case *mcp.CallToolResult:
			return answer, nil, err
		}
		return nil, answer, err
	})
}

// connect returns a caller whose token has been checked.
func (s *Server) connect(ctx context.Context) (caller, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return caller{Options: s.Options, server: s, client: s.client}, nil
	}
	c, err := client.Dial(s.Target)
	if err != nil {
		return caller{}, err
	}
	me, err := c.Me(ctx)
	if err == nil && !slices.Equal(me.Roles, []auth.Role{auth.Orchestrator}) {
		err = apierror.New(codes.PermissionDenied, "a model gets an orchestrator's rights only, and this token has others: ask the operator for an orchestrator's token")
	}
	if err != nil {
		c.Close()
		return caller{}, err
	}
	s.client = c
	return caller{Options: s.Options, server: s, client: c}, nil
}

// Check returns what is known at once to be wrong with the token or the profile. A server that is slow or absent is not.
func (s *Server) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	c, err := s.connect(ctx)
	if err == nil {
		_, err = c.client.Profile(ctx, s.Profile)
	}
	if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied || code == codes.NotFound {
		return err
	}
	return nil
}

type noInput struct{}

func (c caller) describe(ctx context.Context, _ noInput) (any, error) {
	profile, err := c.client.Profile(ctx, c.Profile)
	return display.Profile(profile), err
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// dropNulls takes an argument that is null, as models often write, for one that was left out.
func dropNulls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		var arguments map[string]json.RawMessage
		if call, ok := request.(*mcp.CallToolRequest); ok && call.Params != nil && json.Unmarshal(call.Params.Arguments, &arguments) == nil && arguments != nil {
			maps.DeleteFunc(arguments, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
			call.Params.Arguments, _ = json.Marshal(arguments) // it has just been decoded
		}
		return next(ctx, method, request)
	}
}
