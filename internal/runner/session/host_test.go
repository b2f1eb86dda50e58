package session

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/fake"
	"github.com/countersign/countersign/signals"
)

// testHost is a host on a fake backend, with the session "s". It does nothing by itself.
type testHost struct {
	Op
	backend *fake.Backend
	cluster *fake.Cluster
}

func newHost(t *testing.T, settings string) testHost {
	dir := datadir.Dir(t.TempDir())
	hostLedger, err := ledger.Open(dir.Path(ledger.File))
	require.NoError(t, err)
	c, err := config.Parse(settings, "", "")
	require.NoError(t, err)
	backend, cluster := new(fake.Backend), new(fake.Cluster)
	h, err := NewHost(Options{Dir: dir, Ledger: hostLedger, Cluster: cluster, Secrets: new(secret.Set), Log: zap.NewNop()},
		Settings{Config: c, Backends: map[string]backends.Backend{signals.DefaultProfile: backend}})
	require.NoError(t, err)
	t.Cleanup(func() {
		h.Close()
		require.NoError(t, hostLedger.Close())
	})
	_, err = h.Open(ledger.Session{Name: "s", Owner: "agent", Profile: signals.DefaultProfile, Opening: "o"})
	require.NoError(t, err)
	return testHost{h.Begin(), backend, cluster}
}

func TestAnOwnerServesItsRequestsInOrderAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, "")
		var served []string
		note := func(name string) func(Turn) error {
			return func(Turn) error { served = append(served, name); return nil }
		}
		release := make(chan struct{})
		h.Go("a", func(Turn) { <-release })
		h.Go("a", func(t Turn) { _ = note("first")(t) })
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, h.do(impatient, "a", note("withdrawn")), context.DeadlineExceeded)
		require.NoError(t, h.doIfIdle("a", note("not worth waiting for")))
		require.NoError(t, h.do(t.Context(), "b", note("another owner's")))
		close(release)
		require.NoError(t, h.do(t.Context(), "a", note("second")))
		assert.Equal(t, []string{"another owner's", "first", "second"}, served)
	})
}

// A session's sandbox is made for its first block, and a tag can move before another block, approved first, comes to use it.
func TestASandboxMadeAheadServesOnlyItsOwnImageAndDoesNotWaitForEver(t *testing.T) {
	for approved, want := range map[string][]string{"old": {"old"}, "new": {"old", "new"}, "": {"old"}} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(t, "")
			var made []string
			h.backend.OnCreate = func(spec backends.Spec) error {
				made = append(made, spec.ImageID)
				h.backend.SetImage(spec.ImageID, "")
				return nil
			}
			require.True(t, h.Anticipate(t.Context(), backends.Run{Block: "b", Language: "sh"}, "", signals.Sandbox{Profile: signals.DefaultProfile, ImageID: "old"}, false))
			if approved != "" {
				require.NoError(t, h.do(t.Context(), OwnerFor("b", ""), func(turn Turn) error {
					_, err := turn.fresh(t.Context(), blockSandbox("b", signals.DefaultProfile), approved)
					return err
				}))
			}
			time.Sleep(2 * payload.WarmLife)
			synctest.Wait()
			assert.Equal(t, want, made)
			assert.Equal(t, approved != "", h.Scheduler.State().Slots == 1, "only a sandbox that a block took is left")
		})
	}
}

func TestOnlyASessionThatCannotSleepExpiresByDefault(t *testing.T) {
	for settings, want := range map[string]time.Duration{"": 0, "profiles.default.checkpoints = false": 30 * time.Minute, `session_idle = "7d"`: 7 * 24 * time.Hour} {
		h := newHost(t, settings)
		s, err := h.Ledger.Session("s")
		require.NoError(t, err)
		assert.Equal(t, want, h.IdleLimit(s), settings)
	}
}

func TestAWaitingBlockIsSentOnlyTheChangesToTheUploads(t *testing.T) {
	h, random := newHost(t, ""), rand.New(rand.NewPCG(23, 1))
	s, err := h.Ledger.Session("s")
	require.NoError(t, err)
	var known []signals.File
	for step := range 200 {
		file := signals.File{Name: strconv.Itoa(random.IntN(40)), SHA256: strconv.Itoa(step)}
		require.NoError(t, h.updateSession(s, func(now *ledger.Session) {
			recordUploads(now, Upload{}, []signals.File{file})
			s = *now
		}))
		view, err := h.View(t.Context(), "b", "s", effects.Program{}, false, payload.HashUploads(known))
		require.NoError(t, err)
		if step%50 == 49 { // the answer is lost, and the workflow asks again
			view, err = h.View(t.Context(), "b", "s", effects.Program{}, false, payload.HashUploads(known))
			require.NoError(t, err)
		} else {
			require.Equal(t, []signals.File{file}, view.Uploads)
		}
		known = view.Whole(known).Uploads
		require.Equal(t, s.Uploads, known)
	}
}
