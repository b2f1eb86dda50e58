package service_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/signals"
)

func TestADecidedBlockLeavesTheInboxAtOnce(t *testing.T) {
	s := inprocess.Start(t)
	blocks := s.Submit(t, "1", "2", "3")
	pending := func() int {
		entries, err := s.Service.Unfinished(s.Ann, service.Filter{Status: signals.Pending, Submitter: "agent"})
		require.NoError(t, err)
		return len(entries)
	}
	require.Equal(t, 3, pending())
	_, err := s.Service.Approve(s.Ann, blocks[0].ID, signals.Decision{Digest: blocks[0].Digest})
	require.NoError(t, err)
	assert.Equal(t, 2, pending())
	denied, err := s.Service.Deny(s.Ann, blocks[1].ID, "no")
	require.NoError(t, err)
	assert.Equal(t, []any{signals.Denied, 1}, []any{denied.Status, pending()})
}

func TestAnOrchestratorGetsNothingThatDoesNotPassTheDoor(t *testing.T) {
	s := inprocess.Start(t)
	require.NoError(t, s.Conn.RaiseAlert(t.Context(), signals.Alert{ID: "a", Submitter: "agent"}))
	failure := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"unfinished blocks": failure(s.Service.Unfinished(s.Agent, service.Filter{})),
		"hosts":             failure(s.Service.Hosts(s.Agent)),
		"idle sessions":     failure(s.Service.IdleSessions(s.Agent, time.Hour)),
		"receipts":          failure(s.Service.Receipts(s.Agent, audit.Filter{}, false)),
		"an export":         failure(s.Service.Export(s.Agent, "b", "")),
		"pruning":           failure(s.Service.PruneHistories(s.Agent, time.Now())),
		"live output":       failure(s.Service.OutputSoFar(s.Agent, "h", "b")),
		"an upload":         failure(s.Service.Upload(s.Agent, session.Upload{}, nil)),
		"a block's file":    failure(s.Service.BlockFile(s.Agent, signals.Block{SubmittedBy: "agent"}, "f")),
		"resuming":          s.Service.Resume(s.Agent, signals.HaltSubmitter, "agent", time.Time{}),
	} {
		assert.Equal(t, codes.PermissionDenied, status.Code(err), name)
	}
	alerts, _, err := s.Service.Alerts(s.Agent, "", false, service.Page{Size: 10})
	require.NoError(t, err)
	assert.Empty(t, alerts)
}

func TestADenialIsOpenUntilItIsAcknowledgedAlthoughItsWorkflowHasEnded(t *testing.T) {
	s := inprocess.Start(t)
	for _, id := range []string{"a.denied", "b.denied", "c.denied"} {
		require.NoError(t, s.Conn.RaiseAlert(t.Context(), signals.Alert{ID: id, Kind: signals.AlertDenied}))
	}
	list := func(all bool, page service.Page) (described []string, next string) {
		alerts, next, err := s.Service.Alerts(s.Olga, "", all, page)
		require.NoError(t, err)
		for _, alert := range alerts {
			described = append(described, alert.ID+" "+alert.AcknowledgedBy)
		}
		return described, next
	}
	first, next := list(false, service.Page{Size: 2})
	assert.Equal(t, []string{"c.denied ", "b.denied "}, first)
	s.Temporal.List(payload.AlertID("b.denied"))
	for range 2 {
		require.NoError(t, s.Service.Acknowledge(s.Olga, "b.denied"))
	}
	s.Temporal.List(payload.AlertID("b.denied"))
	rest, next := list(false, service.Page{Size: 2, Token: next})
	assert.Equal(t, []any{[]string{"a.denied "}, ""}, []any{rest, next})
	all, _ := list(true, service.Page{Size: 10})
	assert.Equal(t, []string{"b.denied olga"}, all, "of its two runs, only the second is listed")
}

func TestARevisionIsOfTheClosestAttemptUnlessThatSucceeded(t *testing.T) {
	attempt := func(id, code string, status signals.Status) signals.Block {
		return signals.Block{ID: id, Language: "python", Code: code, Status: status}
	}
	revision := attempt("", "import csv\nrows = read('a.csv')\nprint(sum(rows))\n", signals.Pending)
	attempts := service.Attempts{attempt("other", "print('something else')", signals.Failed), attempt("close", "import csv\nrows = read('b.csv')\nprint(sum(rows))\n", signals.Failed)}
	assert.Equal(t, "close", attempts.RevisedBy(revision).ID)
	attempts[1].Status = signals.Succeeded
	assert.Nil(t, attempts.RevisedBy(revision))
}
