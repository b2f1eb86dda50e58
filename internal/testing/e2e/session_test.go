package e2e

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func (w *world) awaitSession(name string, status signals.SessionStatus) (s signals.Session) {
	w.t.Helper()
	testenv.Eventually(w.t, "the session is "+string(status), func() bool {
		s, _ = w.operator.Session(w.ctx, name)
		return s.Status == status
	})
	return s
}

func TestASessionKeepsStateUntilItRestartsOrCloses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	_, err := w.orchestrator.OpenSession(w.ctx, "s", "")
	require.NoError(t, err)
	w.run("python", "# filename: m.py\nX = 3", "s", signals.Succeeded)
	w.run("sh", "touch ~/h /tmp/t", "s", signals.Succeeded)
	assert.Equal(t, "3\n", w.run("python", "import m; print(m.X)", "s", signals.Succeeded).Output)
	assert.Empty(t, w.run("sh", "ls -A", "other", signals.Succeeded).Output)

	waiting := w.submit("sh", mark("n"), "s")
	s, err := w.orchestrator.RestartSession(w.ctx, "s")
	require.NoError(t, err)
	assert.Equal(t, 1, s.Restarts)
	assert.Equal(t, signals.CauseSessionRestarted, w.ends(waiting, signals.Skipped).Cause)
	assert.Empty(t, w.run("sh", "find . ~ /tmp -mindepth 1", "s", signals.Succeeded).Output)

	waiting = w.submit("sh", mark("n"), "s")
	for _, name := range []string{"s", "s", "other"} {
		_, err = w.orchestrator.CloseSession(w.ctx, name)
		require.NoError(t, err)
	}
	assert.Empty(t, w.containers())
	assert.Equal(t, signals.CauseSessionClosed, w.ends(waiting, signals.Skipped).Cause)
	assert.Contains(t, w.ends(w.submit("sh", mark("n"), "s"), signals.Skipped).Reason, "orchestrator closed it")
	assert.Zero(t, w.runs("n"))

	_, err = w.orchestrator.OpenSession(w.ctx, "s", "")
	require.NoError(t, err)
	w.run("sh", "true", "s", signals.Succeeded)
}

func TestWithoutCheckpointsALostSandboxIsNeverReplacedSilently(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "checkpoints = false")
	running, next := w.submit("sh", mark("running")+untilReleased, "s"), w.submit("sh", mark("n"), "s")
	w.approve(running)
	w.awaitRun("running")
	_, err := testenv.Docker("", append([]string{"kill"}, w.containers()...)...)
	require.NoError(t, err)

	assert.Equal(t, signals.CauseSandboxLost, w.ends(running, signals.Unknown).Cause)
	assert.Equal(t, signals.CauseSandboxLost, w.ends(next, signals.Skipped).Cause)
	w.awaitSession("s", signals.SessionLost)
	_, err = w.operator.Files(w.ctx, "s")
	assert.ErrorContains(t, err, "is lost")
	_, err = w.orchestrator.RestartSession(w.ctx, "s")
	require.NoError(t, err)
	w.run("sh", mark("n"), "s", signals.Succeeded)
	assert.Equal(t, []int{1, 1}, []int{w.runs("running"), w.runs("n")})
}

func TestAnIdleSessionClosesUnlessABlockWaits(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "session_idle = \"4s\"\nlease = \"6s\"", "")
	first, waiting := w.submit("sh", "touch kept", "held"), w.submit("sh", "ls", "held")
	w.approve(first)
	w.ends(first, signals.Succeeded)
	// Two sessions in turn are idle for longer than a lease, and the held one was last used before either.
	for _, name := range []string{"idle1", "idle2"} {
		w.run("sh", "true", name, signals.Succeeded)
		assert.Contains(t, w.awaitSession(name, signals.SessionClosed).Reason, "idle")
	}
	w.approve(waiting)
	assert.Equal(t, "kept\n", w.ends(waiting, signals.Succeeded).Output)
	w.awaitSession("held", signals.SessionClosed)
	w.awaitNoContainers()
}

func batch(codes ...string) (r client.Request) {
	for _, script := range codes {
		r.Blocks = append(r.Blocks, code.Block{Language: "sh", Code: script})
	}
	return r
}

func TestABatchRunsInOrderInOneSandbox(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	blocks := w.submitAs(w.orchestrator, batch("echo 1 >> f", "echo 2 >> f", "cat f"))
	w.approve(blocks[2])
	w.approve(blocks[1])
	assert.Equal(t, signals.Approved, w.get(blocks[1]).Status)
	w.approve(blocks[0])
	assert.Equal(t, "1\n2\n", w.ends(blocks[2], signals.Succeeded).Output)
	w.awaitNoContainers()

	blocks = w.submitAs(w.orchestrator, batch("exit 3", mark("n"), mark("n")))
	w.approve(blocks[1])
	w.approve(blocks[0])
	for _, b := range blocks[1:] {
		assert.Equal(t, signals.CauseEarlierBlock, w.ends(b, signals.Skipped).Cause)
	}

	// Denying a later block leaves an earlier one its sandbox.
	blocks = w.submitAs(w.orchestrator, batch("touch f", "ls", mark("n"), mark("n")))
	w.approve(blocks[0])
	require.NoError(t, w.overseer.Deny(w.ctx, blocks[2].ID, ""))
	w.ends(blocks[3], signals.Skipped)
	w.approve(blocks[1])
	assert.Equal(t, "f\n", w.ends(blocks[1], signals.Succeeded).Output)
	assert.Zero(t, w.runs("n"))
	w.awaitNoContainers()
}

func TestABoundWorkDirectoryHasAFolderPerSession(t *testing.T) {
	t.Parallel()
	work := t.TempDir()
	w := newWorld(t, "", fmt.Sprintf("work_dir = %q", work))
	w.run("sh", "touch a", "one", signals.Succeeded)
	assert.Equal(t, "b\n", w.run("sh", "touch b; ls", "two", signals.Succeeded).Output)
	_, err := w.orchestrator.RestartSession(w.ctx, "one")
	require.NoError(t, err)
	_, err = w.orchestrator.CloseSession(w.ctx, "two")
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(work, "one", "a"))
	assert.FileExists(t, filepath.Join(work, "two", "b"))
}

func TestASessionContinuesAsNew(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", "touch kept", "s", signals.Succeeded)
	admin := w.behindTheDoor()
	testenv.Eventually(t, "the session continues as new", func() bool {
		for range 20 {
			require.NoError(t, admin.SignalWorkflow(w.ctx, signals.SessionID("s"), "", payload.RecheckSignal, nil))
		}
		described, err := admin.DescribeWorkflowExecution(w.ctx, signals.SessionID("s"), "")
		require.NoError(t, err)
		info := described.GetWorkflowExecutionInfo()
		return info.GetFirstRunId() != info.GetExecution().GetRunId()
	})
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Output)
	_, err := w.orchestrator.CloseSession(w.ctx, "s")
	require.NoError(t, err)
	assert.Empty(t, w.containers())
}

func TestLongSession(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	count := 30
	if testenv.Long() {
		count = 5000
	}
	for range count {
		w.run("sh", "echo >> n", "s", signals.Succeeded)
	}
	assert.Equal(t, fmt.Sprintln(count), w.run("sh", "wc -l < n", "s", signals.Succeeded).Output)
	events := len(w.history(w.behindTheDoor(), signals.SessionID("s")))
	t.Logf("%d blocks; the session's history has %d events", count, events)
	assert.Less(t, events, 30, "the session's history must not grow with its blocks")
}

func TestARestartSkipsQueuedBlocksAndNeverUndoesAClose(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	running, queued := w.submit("sh", mark("running")+untilReleased, "s"), w.submit("sh", mark("n"), "s")
	w.approve(running)
	w.awaitRun("running")
	w.approve(queued)
	var both sync.WaitGroup
	both.Go(func() { _, _ = w.orchestrator.RestartSession(w.ctx, "s") })
	testenv.Eventually(t, "the restart is under way", func() bool { return w.submit("sh", mark("n"), "s").Cause == signals.CauseSessionRestarted })
	both.Go(func() { _, _ = w.orchestrator.CloseSession(w.ctx, "s") })
	testenv.Eventually(t, "the close is under way", func() bool { return w.submit("sh", mark("n"), "s").Cause == signals.CauseSessionClosed })
	w.release()
	both.Wait()
	w.ends(running, signals.Succeeded)
	w.ends(queued, signals.Skipped)
	assert.Equal(t, signals.CauseSessionClosed, w.submit("sh", mark("n"), "s").Cause)
	assert.Zero(t, w.runs("n"))
	assert.Empty(t, w.containers())
}

func TestASessionThatReadsAsClosedCanBeOpenedAgainAtOnce(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	running := w.submit("sh", "touch old\n"+mark("running")+untilReleased, "s")
	w.approve(running)
	w.awaitRun("running")
	var closing sync.WaitGroup
	closing.Go(func() {
		closed, err := w.orchestrator.CloseSession(w.ctx, "s")
		assert.NoError(t, err)
		assert.Equal(t, signals.SessionClosed, closed.Status, "a close must answer for the opening that it closed")
	})
	w.awaitSession("s", signals.SessionClosed)
	_, err := w.orchestrator.OpenSession(w.ctx, "s", "")
	require.ErrorContains(t, err, "still closing", "the wait for a running block has a limit")

	w.release()
	w.openSession("s", "")
	w.ends(running, signals.Succeeded)
	w.run("sh", "test ! -e old", "s", signals.Succeeded)
	closing.Wait()
}
