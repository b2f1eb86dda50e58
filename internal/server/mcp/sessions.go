package mcp

import (
	"context"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// maxSessions bounds a list of sessions.
const maxSessions = 50

type sessionInput struct {
	Session string `json:"session" jsonschema:"The session's name."`
}

func (t caller) listSessions(ctx context.Context, _ noInput) (any, error) {
	sessions, err := t.client.Sessions(ctx, false, maxSessions+1)
	if t.server.hidesReading.Load() && !t.server.askOffer(ctx).mayNotRead {
		t.server.addReadingTools() // which has the client list the tools again
	}
	return map[string]any{"sessions": append([]signals.Session{}, first(sessions, maxSessions)...), "more": len(sessions) > maxSessions}, err
}

// profileFor returns the profile of a session that is open, which an operator may have chosen, and otherwise the server's.
func (t caller) profileFor(ctx context.Context, session string) string {
	if session != "" {
		if s, err := t.client.Session(ctx, session); err == nil && s.Status != signals.SessionClosed {
			return s.Profile
		}
	}
	return t.Profile
}

type undoInput struct {
	ID     string `json:"id" jsonschema:"The block's ID."`
	DryRun bool   `json:"dry_run,omitempty" jsonschema:"Only say what would be taken back."`
}

func (t caller) undo(ctx context.Context, in undoInput) (any, error) {
	done, err := t.client.UndoBlock(ctx, in.ID, in.DryRun)
	return display.Edit(done), err
}

func (t caller) restart(ctx context.Context, in sessionInput) (any, error) {
	if _, err := t.client.OpenSession(ctx, in.Session, t.profileFor(ctx, in.Session)); err != nil {
		return nil, err
	}
	return t.client.RestartSession(ctx, in.Session)
}

func (t caller) reopen(ctx context.Context, in sessionInput) (any, error) {
	s, err := t.client.Session(ctx, in.Session)
	if err == nil && s.Status == signals.SessionLost {
		_, err = t.client.CloseSession(ctx, in.Session)
	}
	if err != nil {
		return nil, err
	}
	return t.client.OpenSession(ctx, in.Session, s.Profile)
}

func (t caller) close(ctx context.Context, in sessionInput) (any, error) {
	return t.client.CloseSession(ctx, in.Session)
}
