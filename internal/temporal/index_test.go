package temporal_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func unfinished(t *testing.T, c *temporal.Conn) (ids []string) {
	all, err := c.Index.Unfinished(t.Context())
	require.NoError(t, err)
	for _, b := range all.Blocks {
		ids = append(ids, b.ID)
	}
	for _, alert := range all.Alerts {
		ids = append(ids, alert.ID)
	}
	return ids
}

func TestTheIndexNeedsNoListingAndTrustsNone(t *testing.T) {
	s := inprocess.Start(t)
	unlisted, decided, terminated := s.Submit(t, "1")[0], s.Submit(t, "2")[0], s.Submit(t, "3")[0]
	require.NoError(t, s.Conn.RaiseAlert(t.Context(), signals.Alert{ID: "b.denied", Kind: signals.AlertDenied}))
	assert.Equal(t, []string{unlisted.ID, decided.ID, terminated.ID, "b.denied"}, unfinished(t, s.Conn))

	s.Temporal.List(decided.ID)
	s.Temporal.List(payload.AlertID("b.denied"))
	_, err := s.Service.Deny(s.Ann, decided.ID, "")
	require.NoError(t, err)
	restarted, err := temporal.Dial(t.Context(), temporal.Target{Address: s.Temporal.Address, Namespace: "n"}, zap.NewNop())
	require.NoError(t, err)
	defer restarted.Close()
	restarted.Index.Enable([]string{unlisted.ID, terminated.ID, "never-started"})
	assert.Subset(t, unfinished(t, restarted), []string{unlisted.ID, terminated.ID, "b.denied"})
	s.Temporal.Terminate(terminated.ID)
	go restarted.Index.Verify(t.Context())
	testenv.Eventually(t, "what the listing had wrong, and what happened unseen, have been read", func() bool {
		return slices.Equal(unfinished(t, restarted), []string{unlisted.ID, "b.denied"})
	})
	assert.LessOrEqual(t, restarted.VisibilityCalls.Load(), int64(2))
}
