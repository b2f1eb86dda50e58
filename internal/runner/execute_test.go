package runner

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/fake"
	"github.com/countersign/countersign/signals"
)

// host is a runner on a fake backend, which can be restarted. It has the session "s".
type host struct {
	*Runner
	t       *testing.T
	backend *fake.Backend
	cluster *fake.Cluster
}

func newHost(t *testing.T, settings string) *host {
	dir := datadir.Dir(t.TempDir())
	hostLedger, err := ledger.Open(dir.Path(ledger.File))
	require.NoError(t, err)
	c, err := config.Parse(settings, "", "")
	require.NoError(t, err)
	h := &host{t: t, backend: new(fake.Backend), cluster: new(fake.Cluster)}
	h.Runner, err = New(Options{
		Dir: dir, Config: c, Ledger: hostLedger, Cluster: h.cluster, Secrets: new(secret.Set), Log: zap.NewNop(),
		Backends: map[string]backends.Backend{signals.DefaultProfile: h.backend},
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		h.Close()
		require.NoError(t, hostLedger.Close())
	})
	_, err = h.OpenSession(ledger.Session{Name: "s", Owner: "agent", Profile: signals.DefaultProfile, Opening: "o"})
	require.NoError(t, err)
	return h
}

func (h *host) restart() {
	h.Close()
	var err error
	h.Runner, err = New(h.Options)
	require.NoError(h.t, err)
}

// job is a block that was approved when it was made.
type job struct {
	id string
	payload.ExecuteInput
}

func approved(id, session, code string) job {
	approval := payload.Decision{Signature: &signature.Signature{At: time.Now()}}
	return job{id, payload.ExecuteInput{Run: "run", Submitter: "agent", Session: session, Code: code, Profile: signals.DefaultProfile, TimeoutSeconds: 60, Approval: approval, Attempt: 1}}
}

func (h *host) try(j job) (payload.Result, error) {
	return h.Execute(h.t.Context(), j.id, j.ExecuteInput, signals.Sandbox{Profile: j.Profile, ImageID: j.ImageID})
}

func (h *host) execute(j job, want signals.Status) payload.Result {
	h.t.Helper()
	result, err := h.try(j)
	require.NoError(h.t, err)
	if result.Status == signals.Running && want.Finished() { // the machine is slow
		result = h.collect(j)
	}
	require.Equal(h.t, want, result.Status, result.Reason)
	return result
}

func (h *host) collect(j job) payload.Result {
	result, err := h.Collect(h.t.Context(), j.id, payload.CollectInput{Run: j.Run, ApprovedAt: j.Approval.Signature.At, Requeue: true, Attempt: j.Attempt})
	require.NoError(h.t, err)
	return result
}

// awaitTurn returns once the block no longer waits for the reason.
func (h *host) awaitTurn(j job, reason string) string {
	obstacle, err := h.AwaitTurn(h.t.Context(), j.id, payload.TurnInput{Session: j.Session, ApprovedAt: j.Approval.Signature.At, Reason: reason})
	require.NoError(h.t, err)
	return obstacle
}

func TestABlockStartsOnceAndItsResultGoesOnlyToItsApproval(t *testing.T) {
	h := newHost(t, "")
	j := approved("b", "s", "")
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { _, _ = h.try(j) })
	}
	all.Wait()
	h.restart()
	h.execute(j, signals.Succeeded)
	otherRun, otherApproval := j, approved("b", "s", "")
	otherRun.Run = "another"
	for _, other := range []job{otherRun, otherApproval} {
		assert.Equal(t, signals.RanMaybe, h.execute(other, signals.Escalated).Ran)
	}
	assert.Equal(t, []string{"b"}, h.backend.Started())
}

func TestTheOrderOfApprovalsOutlastsARestart(t *testing.T) {
	h := newHost(t, "")
	h.execute(approved("held", "s", "hold"), signals.Running)
	first, unheard, last := approved("first", "s", ""), approved("unheard", "s", ""), approved("last", "s", "")
	assert.Equal(t, waitsForBlock, h.awaitTurn(first, ""))
	// This one was approved too, but had not yet asked for its turn.
	require.NoError(t, h.Ledger.AddBlocks(ledger.Block{ID: unheard.id, Session: "s"}))
	h.cluster.Approvals.Store(unheard.id, unheard.Approval.Signature.At)
	h.restart()
	h.backend.Release()
	for _, next := range []job{first, unheard} {
		assert.Equal(t, waitsForBlock, h.execute(last, signals.Approved).Reason)
		for h.awaitTurn(next, waitsForBlock) != "" {
		}
		h.execute(next, signals.Succeeded)
	}
	h.execute(last, signals.Succeeded)
	assert.Equal(t, []string{"held", "first", "unheard", "last"}, h.backend.Started())
}

func TestNoBlockOvertakesOneThatCannotBeAskedAbout(t *testing.T) {
	h := newHost(t, "")
	stalled, second, third := approved("stalled", "s", ""), approved("second", "s", ""), approved("third", "s", "")
	for _, j := range []job{third, stalled, second} {
		require.NoError(t, h.Ledger.AddBlocks(ledger.Block{ID: j.id, Session: "s"}))
		h.cluster.Approvals.Store(j.id, j.Approval.Signature.At)
	}
	h.enqueue(third.id, "s", third.Approval.Signature.At) // as when another block has found it
	h.cluster.Approvals.Store(stalled.id, context.DeadlineExceeded)
	for _, j := range []job{second, third, second, third} {
		_, err := h.try(j)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	assert.Empty(t, h.backend.Started())
}

func TestAFreeSlotGoesToTheEarliestApprovalThatStillWantsIt(t *testing.T) {
	h := newHost(t, "max_sandboxes = 1")
	h.execute(approved("full", "", ""), signals.Succeeded)
	early, late := approved("early", "", ""), approved("late", "", "")
	assert.Equal(t, waitsForSlot, h.execute(early, signals.Approved).Reason)
	require.NoError(t, h.Cleanup(t.Context(), "full"))
	assert.Equal(t, waitsForSlot, h.execute(late, signals.Approved).Reason)
	h.cluster.Statuses.Store(early.id, signals.Cancelled)
	assert.Empty(t, h.awaitTurn(late, waitsForSlot))
	h.execute(late, signals.Succeeded)
}

func TestAnAttemptThatWasGivenUpCannotStartTheBlock(t *testing.T) {
	h := newHost(t, "")
	j := approved("b", "", "")
	h.backend.OnCreate = func(backends.Spec) error {
		assert.Equal(t, signals.Approved, h.collect(approved("b", "", "")).Status)
		return nil
	}
	_, err := h.try(j)
	require.ErrorIs(t, err, errFenced)
	assert.Empty(t, h.backend.Started())
	j.Attempt++
	h.execute(j, signals.Succeeded)
}

func TestAClaimWhoseCodeNeverLeftKeepsItsApproval(t *testing.T) {
	for _, restored := range []bool{false, true} {
		h := newHost(t, "")
		j := approved("b", "s", "")
		h.backend.OnStart = func(ctx context.Context) error {
			<-ctx.Done() // the process ends before it has sent the code
			return ctx.Err()
		}
		h.execute(j, signals.Running)
		h.Close()
		h.backend.OnStart = nil
		if restored {
			h.Ledger.RestoredAt = time.Now()
		}
		h.restart()
		if restored {
			assert.Equal(t, signals.Unknown, h.collect(j).Status)
			continue
		}
		assert.Equal(t, signals.Approved, h.collect(j).Status)
		j.Attempt++
		h.execute(j, signals.Succeeded)
		h.execute(j, signals.Succeeded)
		assert.Equal(t, []string{"b+1"}, h.backend.Started())
	}
}

func TestABlockThatTheFirstReleaseClaimedAsItStoppedKeepsItsApproval(t *testing.T) {
	h := newHost(t, "")
	held, next := approved("held", "s", "hold"), approved("a-next", "s", "")
	h.execute(held, signals.Running)
	claim, err := h.Ledger.Claimed(held.id)
	require.NoError(t, err)
	claim.Block, claim.Run, claim.ApprovedAt, claim.At = next.id, next.Run, next.Approval.Signature.At, time.Now()
	require.NoError(t, h.Ledger.Claim(claim))
	h.restart()
	h.backend.Release()
	assert.Equal(t, signals.Succeeded, h.collect(held).Status)
	assert.Equal(t, signals.Approved, h.collect(next).Status)
	next.Attempt++
	h.execute(next, signals.Succeeded)
	assert.Equal(t, []string{"held", "a-next+1"}, h.backend.Started())
}

func TestAnUnavailableBackendIsNotTriedAgain(t *testing.T) {
	h := newHost(t, "")
	h.backend.OnCreate = func(backends.Spec) error { return errors.New("no engine") }
	assert.Equal(t, signals.CauseBackendUnavailable, h.execute(approved("b", "", ""), signals.Escalated).Cause)
}

func TestAHaltedProfileHoldsItsBlocksInOrderAndOnlyOnItsHost(t *testing.T) {
	h := newHost(t, "")
	h.InCluster = true
	h.backend.OnCreate = func(backends.Spec) error { return errors.New("no engine") }
	starting, first, second := approved("starting", "s", ""), approved("first", "s", ""), approved("second", "s", "")
	h.execute(starting, signals.Escalated)
	halt, _ := h.cluster.Halted(t.Context(), signals.HaltProfile, signals.DefaultProfile)
	require.Equal(t, []string{h.ID()}, halt.Hosts)
	h.backend.OnCreate = nil
	held := waitsForResume(signals.DefaultProfile)
	for _, j := range []job{first, second} {
		assert.Equal(t, held, h.execute(j, signals.Approved).Reason)
	}
	h.cluster.Halts.Store(signals.DefaultProfile, &signals.Halt{Hosts: []string{"another"}})
	assert.Equal(t, waitsForBlock, h.awaitTurn(second, held))
	for _, j := range []job{first, second} {
		h.execute(j, signals.Succeeded)
	}
	starting.Attempt++
	h.execute(starting, signals.Escalated)
	assert.Equal(t, []string{"first", "second"}, h.backend.Started())
}

func TestOnlyASessionThatCannotSleepExpiresByDefault(t *testing.T) {
	for settings, want := range map[string]time.Duration{"": 0, "profiles.default.checkpoints = false": 30 * time.Minute, `session_idle = "7d"`: 7 * 24 * time.Hour} {
		h := newHost(t, settings)
		s, err := h.Ledger.Session("s")
		require.NoError(t, err)
		assert.Equal(t, want, h.IdleLimit(s), settings)
	}
}

func TestAHaltIsCheckedLastAndStopsWhatRuns(t *testing.T) {
	h := newHost(t, "")
	running := approved("running", "s", "hold")
	h.execute(running, signals.Running)
	h.backend.OnCreate = func(backends.Spec) error {
		return h.cluster.Halt(t.Context(), signals.Halt{Scope: signals.HaltSubmitter, Name: "agent"})
	}
	assert.Equal(t, signals.CauseSubmitterHalted, h.execute(approved("b", "", ""), signals.Skipped).Cause)
	stopped := h.collect(running)
	assert.Equal(t, []any{signals.Cancelled, signals.CauseSubmitterHalted, signals.RanYes}, []any{stopped.Status, stopped.Cause, stopped.Ran})
	assert.Equal(t, []string{"running"}, h.backend.Started())
}

func TestAnImageIsTheSameIfItsContentsAre(t *testing.T) {
	h := newHost(t, "")
	shownWith := func(id, session, image, contents string) job {
		h.backend.SetImage(image, contents)
		_, err := h.Resolve(t.Context(), signals.DefaultProfile)
		require.NoError(t, err)
		j := approved(id, session, "")
		j.ImageID = image
		return j
	}
	h.execute(shownWith("first", "s", "built", "same"), signals.Succeeded)
	beforeRebuild := shownWith("before", "", "built", "same")
	h.execute(shownWith("after", "s", "rebuilt", "same"), signals.Succeeded)
	h.execute(beforeRebuild, signals.Succeeded)

	stale := shownWith("stale", "", "rebuilt", "same")
	changed := shownWith("changed", "s", "changed", "other")
	for _, j := range []job{stale, changed} {
		assert.Equal(t, signals.CauseProfileChanged, h.execute(j, signals.Skipped).Cause)
	}
}

func TestAFailedRestartEndsAndClosedSessionsAreForgotten(t *testing.T) {
	h := newHost(t, "")
	held := approved("held", "s", "hold")
	h.execute(held, signals.Running)
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, h.RestartSession(interrupted, "s", "next"))
	h.backend.Release()
	h.collect(held)
	h.execute(approved("b", "s", ""), signals.Succeeded)

	require.NoError(t, h.CloseSession(t.Context(), "s", "o", "a test"))
	require.NoError(t, h.Ledger.ForgetSessions(time.Now().Add(-time.Hour)))
	_, err := h.Ledger.Session("s")
	require.NoError(t, err)
	require.NoError(t, h.Ledger.ForgetSessions(time.Now().Add(time.Hour)))
	_, err = h.Ledger.Session("s")
	require.ErrorIs(t, err, ledger.ErrNotFound)
}
