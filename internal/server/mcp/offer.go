package mcp

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// maxDescription is where Claude Code cuts a tool's description.
const maxDescription = 2048

const runDescription = "Run code in a sandbox, once a person has approved it. That may take long: if the block is still pending, call wait_for_result. " +
	"Submit each program once. If you were given a project, list_sessions shows its session. "

// readingTools read files' contents, which needs the operator's leave.
var readingTools = []string{"read_file", "search_files", "diff"}

func (s *Server) addReadingTools() {
	add(s, caller.readFile, "read_file", reads, "Read part of a text file, or look at an image. This runs no code and needs no approval.")
	add(s, caller.searchFiles, "search_files", reads, "Find the lines in a session's files that match a pattern. This runs no code and needs no approval.")
	add(s, caller.diff, "diff", reads, "Show what a block changed, or all that has changed in a session, as a unified diff. This runs no code and needs no approval.")
}

// offer is what the server says of the caller's sandbox. It is the zero value if that is not known.
type offer struct {
	rules      string
	mayNotRead bool
}

func (s *Server) askOffer(ctx context.Context) offer {
	o, _ := within(ShortWait-time.Second, func(func(offer)) (offer, error) {
		// It goes on after the wait has ended, so that the server has the answer next time.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), minuteWait)
		defer cancel()
		c, err := s.connect(ctx)
		if err != nil {
			return offer{}, err
		}
		profile, err := c.client.Profile(ctx, s.Profile)
		if err != nil {
			return offer{}, err
		}
		return offer{display.Profile(profile), !c.mayRead(ctx, profile)}, nil
	})
	return o
}

// mayRead reports whether the caller may read files in its profile, or in any session that it has.
func (t caller) mayRead(ctx context.Context, own signals.Profile) bool {
	sessions, _ := t.client.Sessions(ctx, false, maxSessions) // without them, its profile decides
	return own.OrchestratorDownloads || slices.ContainsFunc(sessions, func(s signals.Session) bool {
		if s.AllowDownloads || s.Profile == own.Name {
			return s.AllowDownloads
		}
		other, _ := t.client.Profile(ctx, s.Profile) // one that is gone allows nothing
		return other.OrchestratorDownloads
	})
}

// tailorTools leaves out the tools that would be refused, and adds the sandbox's rules to run_code's description.
func (s *Server) tailorTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		list, ok := result.(*mcp.ListToolsResult)
		if !ok || err != nil {
			return result, err
		}
		o, description := s.askOffer(ctx), runDescription
		if s.hidesReading.Store(o.mayNotRead); o.mayNotRead {
			list.Tools = slices.DeleteFunc(list.Tools, func(t *mcp.Tool) bool { return slices.Contains(readingTools, t.Name) })
		} else if o.rules != "" {
			description += "To look at files, use list_files, read_file and search_files, which need no approval. "
		}
		const rest = "\nCall describe_sandbox for the rest, with the packages."
		if description += "The sandbox:\n" + o.rules; o.rules == "" {
			description += "Call describe_sandbox first, for its rules and packages. Code that tries to reach the network may get you halted."
		} else if len(description) > maxDescription {
			description = description[:strings.LastIndexByte(description[:maxDescription-len(rest)], '\n')] + rest
		}
		for i, tool := range list.Tools {
			if own := *tool; own.Name == "run_code" {
				own.Description, list.Tools[i] = description, &own
			}
		}
		return list, nil
	}
}
