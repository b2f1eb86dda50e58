package session

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

func TestWhatAFailedFirstSaveLeftGoesWithItsSession(t *testing.T) {
	for name, files := range map[string]map[string]string{"an empty folder": nil, "an empty file": {"partial": ""}, "part of a file": {"partial": "x"}} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, "")
			s, err := h.Ledger.Session("s")
			require.NoError(t, err)
			folder := h.Dir.Path(workspace.Folder, storeKey(s))
			require.NoError(t, os.MkdirAll(folder, 0o700))
			for name, contents := range files {
				require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(contents), 0o600))
			}
			h.Store.Measure(storeKey(s))
			require.NoError(t, h.endSession(s, signals.SessionClosed, payload.ClosedBatch))
			require.NoError(t, h.pruneStore())
			if _, expires := h.Store.Expiry(storeKey(s)); !expires {
				require.NoDirExists(t, folder)
			}
		})
	}
}
