package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Server is what only the server itself can do, from behind the door.
type Server interface {
	Halt(ctx context.Context, halt signals.Halt) error
	Halted(ctx context.Context, scope signals.HaltScope, name string) (*signals.Halt, error)
	RaiseAlert(ctx context.Context, alert signals.Alert) error
	Reload(ctx context.Context, by string) (signals.Reload, error)
}

// agent returns the token of the orchestrator with a name, in any letter case. It may have expired.
func (s *Service) agent(name string) (auth.Token, error) {
	tokens, err := s.tokens.Known()
	at := slices.IndexFunc(tokens, func(t auth.Token) bool { return t.IsNamed(name) && t.Has(auth.Orchestrator) })
	if at < 0 {
		return auth.Token{}, cmp.Or(err, apierror.NotFound("no agent has a token called %.80q: see `countersign token list`", name))
	}
	return tokens[at], nil
}

// Tokens lists the tokens, and the people who have signed in.
func (s *Service) Tokens(ctx context.Context) ([]auth.Token, error) {
	if err := need(ctx, "manage tokens", auth.Operator); err != nil {
		return nil, err
	}
	return s.tokens.Known()
}

// EditToken changes a token, and returns any new one. So that no operator becomes an approver unseen, an alert comes first if one could.
func (s *Service) EditToken(ctx context.Context, edit auth.Edit) (string, error) {
	by := callerOf(ctx)
	if err := auth.Need(by, "manage tokens", auth.Operator); err != nil {
		return "", err
	}
	return s.tokens.Edit(by.Name, edit, func() error {
		message := fmt.Sprintf("%s gave %s the role overseer, so whoever holds that token can approve", by.Name, edit.Name)
		if edit.Action == auth.ActionRotate {
			message = fmt.Sprintf("%s replaced the token of the overseer %s, and was given the new one", by.Name, edit.Name)
		}
		return s.server.RaiseAlert(ctx, signals.Alert{ID: "access." + strings.ToLower(rand.Text()[:12]), Kind: signals.AlertAccess, Message: message})
	})
}

// Reload has the server read its configuration again.
func (s *Service) Reload(ctx context.Context) (signals.Reload, error) {
	if err := need(ctx, "reload the configuration", auth.Operator); err != nil {
		return signals.Reload{}, err
	}
	return s.server.Reload(context.WithoutCancel(ctx), callerOf(ctx).Name)
}

// Halt halts a submitter or a profile, and returns once that applies.
func (s *Service) Halt(ctx context.Context, scope signals.HaltScope, name, reason string) error {
	by := callerOf(ctx)
	if err := auth.Need(by, "halt", auth.Operator); err != nil {
		return err
	}
	isOffered := func(h signals.Host) bool { return slices.Contains(h.Profiles, name) }
	switch reason = strings.TrimSpace(reason); {
	case reason == "" || len(reason) > signals.MaxText:
		return apierror.Invalid("a halt needs a reason of up to %d bytes, which agents are told", signals.MaxText)
	case scope == signals.HaltSubmitter:
		agent, err := s.agent(name)
		if err != nil {
			return err
		}
		name = agent.Name
	case scope != signals.HaltProfile || !slices.ContainsFunc(s.fleet.Hosts(ctx), isOffered):
		return apierror.NotFound("there is no %.20s called %.80q: see `countersign profiles`", scope, name)
	}
	halt := signals.Halt{Scope: scope, Name: name, By: by.Name, Reason: by.Name + " said: " + display.Line(s.secrets.String(reason))}
	defer s.index.Touch(payload.HaltID(scope, name))
	if err := s.server.Halt(ctx, halt); err != nil {
		return err
	}
	now, err := s.server.Halted(ctx, scope, name)
	if now == nil {
		return err
	} else if now.Reason != halt.Reason {
		return apierror.Conflict("the %s %s is halted already, because %s: see `countersign halts`", scope, name, now.Reason)
	}
	_ = s.recorder.Note(ctx, audit.HaltEvent(*now)) // failing that, the recorder finds it
	return nil
}

// Usage sums up each agent's blocks in a filter's period, with what it stores now.
func (s *Service) Usage(ctx context.Context, filter audit.Filter) (agents []signals.AgentUsage, err error) {
	if err := need(ctx, "read usage", auth.Readers...); err != nil {
		return nil, err
	}
	s.recorder.CatchUp(ctx)
	used, err := s.recorder.Store.Usage(ctx, filter)
	if err != nil {
		return nil, err
	}
	stored := map[string]int64{}
	sessions, hostErr := s.fleet.IdleSessions(ctx, -1)
	for _, session := range sessions {
		stored[session.Owner] += session.Size
		used[session.Owner] = cmp.Or(used[session.Owner], &signals.AgentUsage{Submitter: session.Owner, Blocks: map[signals.Status]int{}})
	}
	for _, name := range slices.Sorted(maps.Keys(used)) {
		if hostErr == nil {
			used[name].StoredBytes = new(stored[name])
		}
		if cmp.Or(filter.Agent, name) == name {
			agents = append(agents, *used[name])
		}
	}
	return agents, nil
}
