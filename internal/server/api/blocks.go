package api

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/signals"
)

// maxWait is the longest long poll, in seconds.
const maxWait = 60

func (a *API) submit(ctx context.Context, r request) (any, error) {
	var s submission
	if err := door.Need(r.caller, "submit", auth.Orchestrator); err != nil {
		return nil, err
	} else if err := r.decode(&s); err != nil {
		return nil, err
	}
	answer := submitted{LeftOut: []string{}, ApproveURL: a.Logins.Base(r.Request) + "/console/"}
	switch single := s.Code != nil || s.Language != ""; {
	case s.TimeoutSeconds < 0 || s.TimeoutSeconds > 1e6:
		return nil, invalid("timeout_seconds must be positive, and within the profile's max_timeout")
	case s.Code != nil && s.Blocks == nil && s.Markdown == "":
		s.Blocks = []code.Block{{Language: s.Language, Code: *s.Code}}
	case s.Markdown != "" && !single && s.Blocks == nil:
		runnable, leftOut, err := code.ReadReply(s.Markdown, a.tags(ctx, s.Session, s.Profile))
		if err != nil {
			return nil, invalid("%v", err)
		}
		s.Blocks = runnable
		for _, fence := range leftOut {
			answer.LeftOut = append(answer.LeftOut, fence.String())
		}
	case s.Blocks == nil || single || s.Markdown != "":
		return nil, invalid(`give one of "language" with "code", "blocks" or "markdown"`)
	}
	var err error
	answer.Blocks, err = a.Client.Submit(ctx, client.Request{
		Blocks: s.Blocks, Session: s.Session, Profile: s.Profile, Timeout: display.Seconds(s.TimeoutSeconds), Origin: s.Origin, Key: r.Header.Get("Idempotency-Key"),
	})
	if err != nil && len(answer.Blocks) > 0 {
		return answer, nil // they were accepted, and are still being prepared
	}
	return answer, err
}

func (a *API) listBlocks(ctx context.Context, r request) (any, error) {
	size, token, err := r.page()
	if err != nil {
		return nil, err
	}
	filter := client.Filter{Status: signals.Status(strings.ToLower(r.URL.Query().Get("status"))), Session: r.URL.Query().Get("session")}
	entries, next, err := a.Client.Page(ctx, filter, size, token)
	if err != nil {
		return nil, err
	}
	blocks, err := a.Client.GetAll(ctx, entries)
	return blockPage{blocks, nextPage(next)}, err
}

func (a *API) getBlock(ctx context.Context, r request) (any, error) {
	seconds, err := r.number("wait", 0, 0, maxWait)
	if err != nil {
		return nil, err
	}
	return a.Client.WaitFor(ctx, r.PathValue("id"), display.Seconds(seconds))
}

func (a *API) getReport(ctx context.Context, r request) (any, error) {
	budget, err := r.number("budget", display.OutputBudget, 100, 1<<20)
	if err != nil {
		return nil, err
	}
	b, err := a.Client.Get(ctx, r.PathValue("id"))
	return display.NewReport(b, int(budget)), err
}

// after returns the block as it stands after a request to it.
func (a *API) after(ctx context.Context, r request, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return a.Client.Get(ctx, r.PathValue("id"))
}

func (a *API) approve(ctx context.Context, r request) (any, error) {
	var d signals.Decision
	if err := r.decode(&d); err != nil {
		return nil, err
	}
	return a.after(ctx, r, a.Client.Approve(ctx, r.PathValue("id"), d))
}

// deny takes any body, as the door takes any payload.
func (a *API) deny(ctx context.Context, r request) (any, error) {
	text, _ := r.body()
	var d signals.Decision
	if json.Unmarshal([]byte(text), &d) != nil {
		d.Reason = text
	}
	return a.after(ctx, r, a.Client.Deny(ctx, r.PathValue("id"), d.Reason))
}

func (a *API) cancel(ctx context.Context, r request) (any, error) {
	return a.after(ctx, r, a.Client.Cancel(ctx, r.PathValue("id")))
}
