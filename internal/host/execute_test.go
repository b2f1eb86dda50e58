package host

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

func TestAResultGoesOnlyToTheApprovalThatEarnedIt(t *testing.T) {
	book, err := ledger.Open(filepath.Join(t.TempDir(), ledger.File))
	require.NoError(t, err)
	defer book.Close()
	first := Approval{Run: "run", At: time.Now()}
	require.NoError(t, book.Claim(ledger.Claim{Block: "b", Run: first.Run, ApprovedAt: first.At, Sandbox: blockSandbox("b", "default")}))
	require.NoError(t, book.Settle("b", wire.Result{Status: signals.Succeeded, Ran: signals.RanYes}))
	settings, err := config.Load("", "")
	require.NoError(t, err)
	h, err := New(Options{Config: settings, Ledger: book, Log: zap.NewNop()})
	require.NoError(t, err)
	defer h.Close()

	for approval, want := range map[Approval][]any{
		first:                                {signals.Succeeded, signals.RanYes},
		{"another run", first.At}:            {signals.Escalated, signals.RanMaybe},
		{first.Run, first.At.Add(time.Hour)}: {signals.Escalated, signals.RanMaybe},
	} {
		job := Job{Approval: approval}
		job.Block = "b"
		result, err := h.Execute(t.Context(), job)
		require.NoError(t, err)
		assert.Equal(t, want, []any{result.Status, result.Ran}, approval)
	}
}
