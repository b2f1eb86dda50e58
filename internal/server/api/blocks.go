package api

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// maxWait is the longest long poll, in seconds.
const maxWait = 60

func (a *API) submit(ctx context.Context, r request) (any, error) {
	var s submission
	if err := auth.Need(r.caller, "submit", auth.Orchestrator); err != nil {
		return nil, err
	} else if err := r.decode(&s); err != nil {
		return nil, err
	}
	answer := submitted{LeftOut: []string{}, ApproveURL: a.Logins.Base(r.Request) + "/console/"}
	switch single := s.Code != nil || s.Language != ""; {
	case s.TimeoutSeconds < 0 || s.TimeoutSeconds > 1e6:
		return nil, apierror.Invalid("timeout_seconds must be positive, and within the profile's max_timeout")
	case s.Code != nil && s.Blocks == nil && s.Markdown == "":
		s.Blocks = []code.Block{{Language: s.Language, Code: *s.Code}}
	case s.Markdown != "" && !single && s.Blocks == nil:
		runnable, leftOut, err := code.ReadReply(s.Markdown, a.Service.Tags(ctx, s.Session, s.Profile))
		if err != nil {
			return nil, apierror.Invalid("%v", err)
		}
		s.Blocks = runnable
		for _, fence := range leftOut {
			answer.LeftOut = append(answer.LeftOut, fence.String())
		}
	case s.Blocks == nil || single || s.Markdown != "":
		return nil, apierror.Invalid(`give one of "language" with "code", "blocks" or "markdown"`)
	}
	request := starter.Request{Session: s.Session, Profile: s.Profile, Timeout: display.Seconds(s.TimeoutSeconds), Origin: s.Origin, Key: r.Header.Get("Idempotency-Key"), ID: s.ID}
	for _, block := range s.Blocks {
		request.Blocks = append(request.Blocks, starter.Code(block))
	}
	var err error
	answer.Blocks, err = a.Service.Submit(ctx, request)
	if err != nil && len(answer.Blocks) > 0 {
		return answer, nil // they were accepted, and are still being prepared
	}
	return answer, err
}

func (a *API) entries(ctx context.Context, r request, most int) (found entryPage, err error) {
	page, err := r.page(most)
	if err != nil {
		return found, err
	}
	filter := service.Filter{Status: signals.Status(strings.ToLower(r.query("status"))), Session: r.query("session"), Submitter: r.query("submitter")}
	if since := r.query("active_since"); since != "" && filter.ActiveSince.UnmarshalText([]byte(since)) != nil {
		return found, apierror.Invalid("active_since must be a time, such as 2026-03-01T12:00:00Z")
	}
	found.Entries, found.NextPage, err = a.Service.Entries(ctx, filter, page)
	return found, err
}

func (a *API) listEntries(ctx context.Context, r request) (any, error) {
	return a.entries(ctx, r, service.MaxPage)
}

func (a *API) listBlocks(ctx context.Context, r request) (any, error) {
	page, err := a.entries(ctx, r, pageSize)
	if err != nil {
		return nil, err
	}
	blocks, err := a.Service.Blocks(ctx, page.Entries)
	return blockPage{blocks, page.NextPage}, err
}

func (a *API) getInbox(ctx context.Context, _ request) (any, error) {
	pending, err := a.Service.Unfinished(ctx, service.Filter{Status: signals.Pending})
	return inbox{pending[:min(len(pending), service.MaxPage)], len(pending)}, err
}

func (a *API) getPrevious(ctx context.Context, _ request, b signals.Block) (any, error) {
	attempts, err := a.Service.Attempts(ctx, b)
	return previous{attempts.RevisedBy(b)}, err
}

func (a *API) getBlock(ctx context.Context, r request) (any, error) {
	seconds, err := r.number("wait", 0, 0, maxWait)
	if err != nil {
		return nil, err
	}
	return a.Service.AwaitBlock(ctx, r.PathValue("id"), display.Seconds(seconds))
}

func (a *API) getReport(ctx context.Context, r request) (any, error) {
	budget, err := r.number("budget", display.OutputBudget, 100, 1<<20)
	if err != nil {
		return nil, err
	}
	b, err := a.Service.Block(ctx, r.PathValue("id"))
	return display.NewReport(b, int(budget)), err
}

func (a *API) approve(ctx context.Context, r request, d signals.Decision) (any, error) {
	return a.Service.Approve(ctx, r.PathValue("id"), d)
}

// deny takes any body, as the door takes any payload.
func (a *API) deny(ctx context.Context, r request) (any, error) {
	text, _ := r.body()
	var d signals.Decision
	if json.Unmarshal([]byte(text), &d) != nil {
		d.Reason = text
	}
	return a.Service.Deny(ctx, r.PathValue("id"), d.Reason)
}

func (a *API) cancel(ctx context.Context, r request) (any, error) {
	if err := a.Service.Cancel(ctx, r.PathValue("id")); err != nil {
		return nil, err
	}
	return a.Service.Block(ctx, r.PathValue("id"))
}
