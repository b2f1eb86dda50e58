package runner

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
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
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/fake"
	"github.com/countersign/countersign/signals"
)

// host is a runner on a fake backend, which can be restarted. It has the session "s".
type host struct {
	Op
	t       *testing.T
	runner  *Runner
	backend *fake.Backend
	cluster *fake.Cluster
}

// onHost runs a test on a new host, with a clock that moves only when all is at rest.
func onHost(t *testing.T, settings string, test func(*testing.T, *host)) {
	synctest.Test(t, func(t *testing.T) {
		dir := datadir.Dir(t.TempDir())
		hostLedger, err := ledger.Open(dir.Path(ledger.File))
		require.NoError(t, err)
		defer hostLedger.Close()
		c, err := config.Parse(settings, "", "")
		require.NoError(t, err)
		h := &host{t: t, backend: new(fake.Backend), cluster: new(fake.Cluster)}
		h.open(session.Options{Dir: dir, Ledger: hostLedger, Cluster: h.cluster, Secrets: new(secret.Set), Log: zap.NewNop()},
			session.Settings{Config: c, Backends: map[string]backends.Backend{signals.DefaultProfile: h.backend}})
		defer func() {
			h.Close()
			time.Sleep(time.Minute) // for what only sleeps
		}()
		_, err = h.Open(ledger.Session{Name: "s", Owner: "agent", Profile: signals.DefaultProfile, Opening: "o"})
		require.NoError(t, err)
		test(t, h)
	})
}

func (h *host) open(options session.Options, settings session.Settings) {
	var err error
	h.runner, err = New(options, settings, true)
	require.NoError(h.t, err)
	h.Op = h.runner.Begin()
}

func (h *host) restart() {
	h.Close()
	h.open(h.Options, *h.Settings)
}

// job is a block that was approved when it was made.
type job struct {
	id string
	payload.ExecuteInput
}

func approved(id, session, code string) job {
	time.Sleep(time.Millisecond) // no two are approved at once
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
	synctest.Wait()
	require.Equal(h.t, want, result.Status, result.Reason)
	return result
}

func (h *host) collect(j job) payload.Result {
	result, err := h.Collect(h.t.Context(), j.id, payload.CollectInput{Run: j.Run, ApprovedAt: j.Approval.Signature.At, Requeue: true, Attempt: j.Attempt})
	require.NoError(h.t, err)
	return result
}

// told returns what the block was last told by a signal, once the host has had a moment.
func (h *host) told(j job) any {
	time.Sleep(3 * checkInterval)
	reason, _ := h.cluster.Told.Load(j.id)
	return reason
}

func TestWaitingCostsNoCallAndEachBlockIsToldItsTurnOnce(t *testing.T) {
	onHost(t, "lease = \"1h\"", func(t *testing.T, h *host) {
		h.execute(approved("held", "s", "hold"), signals.Running)
		var jobs []job
		for i := range 50 {
			jobs = append(jobs, approved(strconv.Itoa(i), "s", ""))
			require.True(t, h.execute(jobs[i], signals.Approved).Queued)
		}
		before := h.cluster.Asked.Load()
		time.Sleep(30 * time.Second)
		require.Equal(t, before, h.cluster.Asked.Load())
		h.backend.Release()
		for _, j := range jobs {
			synctest.Wait()
			reason, told := h.cluster.Told.Load(j.id)
			require.Equal(t, []any{"", true}, []any{reason, told}, j.id)
			h.execute(j, signals.Succeeded)
		}
		assert.Equal(t, before+int64(len(jobs)), h.cluster.Asked.Load())
	})
}

func TestATurnIsToldAgainUntilItArrivesAndIsNotKeptForABlockThatLostItsApproval(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.execute(approved("held", "s", "hold"), signals.Running)
		withdrawn, next := approved("withdrawn", "s", ""), approved("next", "s", "")
		h.execute(withdrawn, signals.Approved)
		h.execute(next, signals.Approved)
		h.cluster.Statuses.Store(withdrawn.id, signals.Pending)
		h.cluster.Statuses.Store(next.id, context.DeadlineExceeded)
		h.backend.Release()
		assert.Nil(t, h.told(next))
		h.cluster.Statuses.Delete(next.id)
		assert.Equal(t, "", h.told(next))
		h.execute(next, signals.Succeeded)
	})
}

func TestAnOperationKeepsTheSettingsThatItBeganWith(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		later := new(fake.Backend)
		h.Apply(session.Settings{Config: h.Config, Backends: map[string]backends.Backend{signals.DefaultProfile: later}})
		h.execute(approved("before", "", ""), signals.Succeeded)
		h.Op = h.runner.Begin()
		h.execute(approved("after", "", ""), signals.Succeeded)
		assert.Equal(t, [][]string{{"before"}, {"after"}}, [][]string{h.backend.Started(), later.Started()})
	})
}

func TestAnExecuteOfTheFirstReleaseStartsNothing(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		j := approved("b", "", "")
		j.Attempt = 0
		_, err := h.try(j)
		require.Error(t, err)
		assert.Equal(t, signals.Approved, h.collect(j).Status)
		assert.Empty(t, h.backend.Started())
	})
}

func TestABlockStartsOnceAndItsResultGoesOnlyToItsApproval(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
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
	})
}

func TestTheOrderOfApprovalsOutlastsARestart(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.execute(approved("held", "s", "hold"), signals.Running)
		first, unheard, last := approved("first", "s", ""), approved("unheard", "s", ""), approved("last", "s", "")
		assert.Equal(t, waitsForBlock, h.execute(first, signals.Approved).Reason)
		// This one was approved too, but had not yet asked for its turn.
		require.NoError(t, h.Ledger.AddBlocks(ledger.Block{ID: unheard.id, Session: "s"}))
		h.cluster.Approvals.Store(unheard.id, unheard.Approval.Signature.At)
		h.restart()
		h.backend.Release()
		assert.Equal(t, "", h.told(first))
		for _, next := range []job{first, unheard} {
			assert.Equal(t, waitsForBlock, h.execute(last, signals.Approved).Reason)
			h.execute(next, signals.Succeeded)
		}
		h.execute(last, signals.Succeeded)
		assert.Equal(t, []string{"held", "first", "unheard", "last"}, h.backend.Started())
	})
}

func TestNoBlockOvertakesOneThatCannotBeAskedAbout(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		stalled, second, third := approved("stalled", "s", ""), approved("second", "s", ""), approved("third", "s", "")
		for _, j := range []job{third, stalled, second} {
			require.NoError(t, h.Ledger.AddBlocks(ledger.Block{ID: j.id, Session: "s"}))
			h.cluster.Approvals.Store(j.id, j.Approval.Signature.At)
		}
		h.Scheduler.Add(requestFor(queued(third.id, "s", third.Profile, third.Approval.Signature.At))) // as when another block has found it
		h.cluster.Approvals.Store(stalled.id, context.DeadlineExceeded)
		for _, j := range []job{second, third, second, third} {
			_, err := h.try(j)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		assert.Empty(t, h.backend.Started())
	})
}

func TestAFreeSlotGoesToTheEarliestApprovalThatStillWantsIt(t *testing.T) {
	onHost(t, "max_sandboxes = 1", func(t *testing.T, h *host) {
		h.execute(approved("full", "", ""), signals.Succeeded)
		early, late := approved("early", "", ""), approved("late", "", "")
		assert.Equal(t, waitsForSlot, h.execute(early, signals.Approved).Reason)
		require.NoError(t, h.Cleanup(t.Context(), "full"))
		assert.Equal(t, waitsForSlot, h.execute(late, signals.Approved).Reason)
		h.cluster.Statuses.Store(early.id, signals.Cancelled)
		assert.Equal(t, "", h.told(late))
		h.execute(late, signals.Succeeded)
	})
}

func TestAnAttemptThatWasGivenUpCannotStartTheBlock(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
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
	})
}

// claimedButNotSent leaves a block as a process does that ends between claiming it and sending its code.
func (h *host) claimedButNotSent() job {
	j := approved("b", "s", "")
	h.backend.OnStart = func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	h.execute(j, signals.Running)
	h.Close()
	h.backend.OnStart = nil
	return j
}

func TestAClaimWhoseCodeNeverLeftKeepsItsApproval(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		j := h.claimedButNotSent()
		h.restart()
		assert.Equal(t, signals.Approved, h.collect(j).Status)
		j.Attempt++
		h.execute(j, signals.Succeeded)
		h.execute(j, signals.Succeeded)
		assert.Equal(t, []string{"b+1"}, h.backend.Started())
	})
}

func TestASandboxsWordIsNoProofAfterARestore(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		j := h.claimedButNotSent()
		h.Ledger.RestoredAt = time.Now()
		h.restart()
		assert.Equal(t, signals.Unknown, h.collect(j).Status)
	})
}

func TestASandboxsWordIsNoProofIfAnotherBlockMayHaveRunInIt(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		j := h.claimedButNotSent()
		other, err := h.Ledger.Claimed(j.id)
		require.NoError(t, err)
		other.Block = "other"
		require.NoError(t, h.Ledger.Claim(other))
		h.restart()
		assert.Equal(t, signals.Unknown, h.collect(j).Status)
	})
}

func TestAnUnavailableBackendIsNotTriedAgain(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.backend.OnCreate = func(backends.Spec) error { return errors.New("no engine") }
		assert.Equal(t, signals.CauseBackendUnavailable, h.execute(approved("b", "", ""), signals.Escalated).Cause)
	})
}

func TestAHaltedProfileHoldsItsBlocksInOrderAndOnlyOnItsHost(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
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
		assert.Equal(t, []any{"", waitsForBlock}, []any{h.told(first), h.told(second)})
		for _, j := range []job{first, second} {
			h.execute(j, signals.Succeeded)
		}
		starting.Attempt++
		h.execute(starting, signals.Escalated)
		assert.Equal(t, []string{"first", "second"}, h.backend.Started())
	})
}

func TestAHaltIsCheckedLastAndStopsWhatRuns(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		running := approved("running", "s", "hold")
		h.execute(running, signals.Running)
		h.backend.OnCreate = func(backends.Spec) error {
			return h.cluster.Halt(t.Context(), signals.Halt{Scope: signals.HaltSubmitter, Name: "agent"})
		}
		assert.Equal(t, signals.CauseSubmitterHalted, h.execute(approved("b", "", ""), signals.Skipped).Cause)
		stopped := h.collect(running)
		assert.Equal(t, []any{signals.Cancelled, signals.CauseSubmitterHalted, signals.RanYes}, []any{stopped.Status, stopped.Cause, stopped.Ran})
		assert.Equal(t, []string{"running"}, h.backend.Started())
	})
}

func TestAnImageIsTheSameIfItsContentsAre(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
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
	})
}

func TestAFailedRestartEndsAndClosedSessionsAreForgotten(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		held := approved("held", "s", "hold")
		h.execute(held, signals.Running)
		interrupted, cancel := context.WithCancel(t.Context())
		cancel()
		require.Error(t, h.Restart(interrupted, "s", "next"))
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
	})
}
