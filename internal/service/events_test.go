package service_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/signals"
)

// actingHost calls act in place of each change to a session's files.
type actingHost struct {
	link.Host
	act func() error
}

func (h *actingHost) Move(context.Context, string, string) error { return h.act() }
func (h *actingHost) Purge(context.Context, string) error        { return h.act() }

func (h *actingHost) Edit(context.Context, session.Edit) (signals.Edit, error) {
	return signals.Edit{}, h.act()
}

func (h *actingHost) Put(context.Context, session.Upload, io.Reader) ([]signals.File, error) {
	return nil, h.act()
}

func TestNoActOnFilesHappensWithoutARecord(t *testing.T) {
	s := inprocess.Start(t)
	host, recorder, secrets := new(actingHost), s.Door.Records.(*audit.Recorder), new(secret.Set)
	secrets.Add("a-credential")
	operations := service.New(s.Door, s.Conn.Index, fleet.Of(payload.Registration{ID: "h"}, host), nil, s.Door.Tokens, recorder, secrets, zap.NewNop())
	opened := payload.SessionInput{Session: signals.Session{Name: "s", Owner: "agent", Profile: "default", Host: "h", Status: signals.SessionOpen}}
	_, err := s.Conn.Service().StartWorkflowExecution(t.Context(), &workflowservice.StartWorkflowExecutionRequest{
		WorkflowId: signals.SessionID("s"), WorkflowType: &commonpb.WorkflowType{Name: signals.SessionWorkflow},
		Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{payload.MemoKey: temporal.Payload(opened)}},
	})
	require.NoError(t, err)

	var seen int64
	newEvents := func() (events []audit.Event) {
		rows, err := recorder.Store.Log(t.Context(), audit.Filter{Entries: audit.OnlyEvents, After: &seen, Limit: 10})
		require.NoError(t, err)
		for _, row := range rows {
			seen, events = row.Receipt.Seq, append(events, *row.Receipt.Event)
		}
		return events
	}
	newEvent := func(kind string) audit.Event {
		events := newEvents()
		require.Len(t, events, 1, kind)
		assert.Equal(t, []string{kind, "olga", "s"}, []string{events[0].Kind, events[0].By, events[0].Session})
		return events[0]
	}
	failure := func(_ any, err error) error { return err }
	acts := []struct {
		action, done string
		do           func(context.Context) error
	}{
		{"upload", "file_uploaded", func(ctx context.Context) error {
			return failure(operations.Upload(ctx, session.Upload{Session: "s", Name: "f"}, nil))
		}},
		{"removal", "file_removed", func(ctx context.Context) error { return failure(operations.RemoveFile(ctx, "s", "f", false)) }},
		{"purge", "file_purged", func(ctx context.Context) error { return failure(operations.RemoveFile(ctx, "s", "f", true)) }},
		{"purge", "session_purged", func(ctx context.Context) error { return operations.Purge(ctx, opened.Session) }},
		{"undo", "undone", func(ctx context.Context) error { return failure(operations.Undo(ctx, "s", "", 1, false)) }},
		{"recovery", "session_recovered", func(ctx context.Context) error { return failure(operations.RecoverSession(ctx, "s")) }},
		{"move", "session_moved", func(ctx context.Context) error { return failure(operations.MoveSession(ctx, "s", "default")) }},
	}
	auditor := auth.WithCaller(t.Context(), auth.Caller{Name: "aud", Roles: []auth.Role{auth.Auditor}})
	for _, a := range acts {
		for outcome, answer := range map[string]error{
			a.done:                    nil,
			a.action + "_failed":      apierror.Conflict("a-credential is in the way"),
			a.action + "_interrupted": apierror.New(codes.Unavailable, "the host went away"),
		} {
			var request audit.Event
			host.act = func() error {
				request = newEvent(a.action + "_requested") // which is all that a crash would leave
				return answer
			}
			assert.Equal(t, answer, a.do(s.Olga))
			event := newEvent(outcome)
			assert.Equal(t, request.ID+" outcome", event.ID)
			assert.NotContains(t, event.Detail, "a-credential")
		}
		require.ErrorContains(t, a.do(auditor), "needs the role")
		assert.Empty(t, newEvents(), "what a role rules out is never requested")
	}

	host.act = func() error { return nil }
	require.NoError(t, failure(operations.Undo(s.Olga, "s", "", 1, true)))
	assert.Empty(t, newEvents(), "a dry run is no act")

	require.NoError(t, recorder.Store.Close())
	host.act = func() error { return errors.New("it acted") }
	for _, a := range acts {
		require.ErrorContains(t, a.do(s.Olga), "cannot be put on record", a.done)
	}
	require.ErrorContains(t, failure(operations.PruneHistories(s.Olga, time.Now())), "cannot be put on record")
	require.ErrorContains(t, failure(operations.Open(s.Olga, "new", signals.SessionRequest{For: "AGENT", AllowDownloads: true})), "cannot be put on record")
}
