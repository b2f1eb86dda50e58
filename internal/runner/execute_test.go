package runner

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

func TestAResultGoesOnlyToTheApprovalThatEarnedIt(t *testing.T) {
	hostLedger, err := ledger.Open(filepath.Join(t.TempDir(), ledger.File))
	require.NoError(t, err)
	defer hostLedger.Close()
	first := Approval{Run: "run", At: time.Now()}
	require.NoError(t, hostLedger.Claim(ledger.Claim{Block: "b", Run: first.Run, ApprovedAt: first.At, Sandbox: blockSandbox("b", "default")}))
	require.NoError(t, hostLedger.Settle("b", payload.Result{Status: signals.Succeeded, Ran: signals.RanYes}))
	settings, err := config.Load("", "")
	require.NoError(t, err)
	r, err := New(Options{Config: settings, Ledger: hostLedger, Log: zap.NewNop()})
	require.NoError(t, err)
	defer r.Close()

	for approval, want := range map[Approval][]any{
		first:                                {signals.Succeeded, signals.RanYes},
		{"another run", first.At}:            {signals.Escalated, signals.RanMaybe},
		{first.Run, first.At.Add(time.Hour)}: {signals.Escalated, signals.RanMaybe},
	} {
		job := Job{Approval: approval}
		job.Block = "b"
		result, err := r.Execute(t.Context(), job)
		require.NoError(t, err)
		assert.Equal(t, want, []any{result.Status, result.Ran}, approval)
	}
}
