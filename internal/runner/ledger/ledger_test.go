package ledger

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func open(t *testing.T, path string) *Ledger {
	t.Helper()
	l, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "my ledger?#1.db") }

func TestABlockIsClaimedOnce(t *testing.T) {
	path := newPath(t)
	ledgers := []*Ledger{open(t, path), open(t, path)}
	errs := make([]error, 16)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = ledgers[i%2].Claim(Claim{Block: "b", Run: fmt.Sprint(i)}) })
	}
	wg.Wait()
	var winners []string
	for i, err := range errs {
		if err == nil {
			winners = append(winners, fmt.Sprint(i))
		} else {
			require.ErrorIs(t, err, ErrClaimed)
		}
	}
	for _, l := range ledgers {
		require.NoError(t, l.Close())
	}
	require.FileExists(t, path)

	reopened := open(t, path)
	require.ErrorIs(t, reopened.Claim(Claim{Block: "b"}), ErrClaimed)
	claim, err := reopened.Claimed("b")
	require.NoError(t, err)
	require.Equal(t, []string{claim.Run}, winners)
	require.Equal(t, ledgers[0].HostID, reopened.HostID)
	require.Equal(t, ledgers[0].Secret, reopened.Secret)
	require.NotEqual(t, reopened.HostID, open(t, newPath(t)).HostID, "a lost ledger is a new host")
}

func TestAClaimOutlivesItsResult(t *testing.T) {
	l := open(t, newPath(t))
	require.NoError(t, l.Claim(Claim{Block: "a"}))
	require.NoError(t, l.Claim(Claim{Block: "b"}))
	require.NoError(t, l.Settle("a", payload.Result{Status: signals.Succeeded}))
	require.NoError(t, l.Settle("a", payload.Result{Status: signals.Unknown}))
	unsettled, err := l.Unsettled()
	require.NoError(t, err)
	require.Equal(t, []Claim{{Block: "b"}}, unsettled)

	require.NoError(t, l.ForgetResults(time.Now().Add(-time.Hour)))
	result, err := l.Result("a")
	require.NoError(t, err)
	require.Equal(t, signals.Succeeded, result.Status, "the first result stands")

	require.NoError(t, l.ForgetResults(time.Now().Add(time.Hour)))
	_, err = l.Result("a")
	require.ErrorIs(t, err, ErrNotFound)
	require.ErrorIs(t, l.Claim(Claim{Block: "a"}), ErrClaimed)
}

func TestSessionsAndSandboxes(t *testing.T) {
	l := open(t, newPath(t))
	for _, generation := range []string{"1", "2"} {
		require.NoError(t, l.ChangeSession("s", func(s *Session) bool { *s = Session{Name: "s", Generation: generation}; return true }))
		require.NoError(t, l.AddSandbox(Sandbox{ID: generation, Session: "s"}))
	}
	require.NoError(t, l.RemoveSandbox("1"))
	session, err := l.Session("s")
	require.NoError(t, err)
	require.Equal(t, "2", session.Generation)
	sandboxes, err := l.Sandboxes()
	require.NoError(t, err)
	require.Equal(t, []Sandbox{{ID: "2", Session: "s"}}, sandboxes)
}

func TestANewerLedgerIsRefused(t *testing.T) {
	path := newPath(t)
	_, err := open(t, path).db.Exec(fmt.Sprint("PRAGMA user_version = ", len(migrations)+1))
	require.NoError(t, err)
	_, err = Open(path)
	require.ErrorContains(t, err, "upgrade countersign")
}
