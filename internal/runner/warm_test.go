package runner

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// imageLog is a backend that notes the image of each sandbox that it makes.
type imageLog struct {
	backends.Backend
	made []string
}

func (l *imageLog) Create(_ context.Context, spec backends.Spec) (backends.Sandbox, error) {
	l.made = append(l.made, spec.ImageID)
	return idleSandbox{image: spec.ImageID}, nil
}
func (*imageLog) List(context.Context) ([]string, error) { return nil, nil }
func (*imageLog) Remove(context.Context, string) error   { return nil }

type idleSandbox struct {
	backends.Sandbox
	image string
}

func (idleSandbox) Renew(context.Context) error { return nil }
func (idleSandbox) Close() error                { return nil }

// A session's sandbox is made for its first block, and a tag can move before another block, approved first, comes to use it.
func TestASandboxMadeAheadServesOnlyItsOwnImage(t *testing.T) {
	for approved, made := range map[string][]string{"old": {"old"}, "new": {"old", "new"}} {
		t.Run(approved, func(t *testing.T) {
			hostLedger, err := ledger.Open(filepath.Join(t.TempDir(), ledger.File))
			require.NoError(t, err)
			defer hostLedger.Close()
			settings, err := config.Load("", "")
			require.NoError(t, err)
			backend := &imageLog{}
			r, err := New(Options{Dir: datadir.Dir(t.TempDir()), Config: settings, Ledger: hostLedger, Backends: map[string]backends.Backend{signals.DefaultProfile: backend}, Log: zap.NewNop()})
			require.NoError(t, err)
			defer r.Close()

			require.True(t, r.Anticipate(t.Context(), backends.Run{Block: "b", Language: "sh"}, "", signals.Sandbox{Profile: signals.DefaultProfile, ImageID: "old"}, false))
			entry := blockSandbox("b", signals.DefaultProfile)
			done, err := r.turn(t.Context(), lockKey(entry))
			require.NoError(t, err)
			defer done()
			sandbox, err := r.fresh(t.Context(), entry, approved)
			require.NoError(t, err)
			assert.Equal(t, idleSandbox{image: approved}, sandbox)
			assert.Equal(t, made, backend.made)
		})
	}
}
