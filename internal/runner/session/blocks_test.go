package session

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

func TestACheckThatRunsOutOfTimeKeepsWhatItLearned(t *testing.T) {
	h := newHost(t, "")
	h.cluster.Statuses.Store("1-ended", signals.Denied)
	h.cluster.Statuses.Store("2-waiting", signals.Pending)
	h.cluster.Statuses.Store("3-unanswered", context.DeadlineExceeded)
	require.NoError(t, h.Ledger.AddBlocks(ledger.Block{ID: "1-ended"}, ledger.Block{ID: "2-waiting"}, ledger.Block{ID: "3-unanswered"}))

	_, err := h.CheckBlocks(t.Context(), 100)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	next, err := h.Ledger.BlocksToCheck(100)
	require.NoError(t, err)
	assert.Equal(t, []ledger.Block{{ID: "3-unanswered"}, {ID: "2-waiting"}}, next, "the next check goes on where this one stopped")
}
