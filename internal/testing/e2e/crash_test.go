package e2e

import (
	"crypto/sha256"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestBlocksSurviveTheServersEnd(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "", "")
			w.run("sh", "echo kept > file", "s", signals.Succeeded)
			waiting := w.submit("sh", mark("waiting"), "")
			var running []signals.Block
			for _, session := range []string{"s", ""} {
				b := w.submit("sh", "echo before\n"+mark("in"+session)+untilReleased+"echo after; exit 7", session)
				w.approve(b)
				w.awaitRun("in" + session)
				running = append(running, b)
			}
			if err := w.stop(signal); signal == syscall.SIGTERM {
				require.NoError(t, err)
			}
			w.start()
			w.approve(waiting)
			w.ends(waiting, signals.Succeeded)
			w.release()
			for _, b := range running {
				b = w.ends(b, signals.Failed)
				assert.Equal(t, []any{7, "before\nafter\n"}, []any{*b.ExitCode, b.Output})
			}
			assert.Equal(t, []int{1, 1, 1}, []int{w.runs("waiting"), w.runs("ins"), w.runs("in")})
			assert.Equal(t, "kept\n", w.run("sh", "cat file", "s", signals.Succeeded).Output)
			_, err := w.orchestrator.CloseSession(w.ctx, "s")
			require.NoError(t, err)
			w.awaitNoContainers()
		})
	}
}

func TestContainersGoWhenTheirLeaseEnds(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, `lease = "6s"`, `timeout = "5s"`)
	w.run("sh", "touch kept", "idle", signals.Succeeded)
	b := w.submit("sh", mark("n")+"sleep 99", "")
	w.approve(b)
	w.awaitRun("n")
	w.crash()
	require.Len(t, w.containers(), 2)
	w.awaitNoContainers()

	w.start()
	assert.Equal(t, signals.RanMaybe, w.ends(b, signals.Unknown).Ran)
	w.awaitAlert(b.ID + ".unknown")
	assert.Equal(t, 1, w.runs("n"))
	assert.Equal(t, "kept\n", w.run("sh", "ls", "idle", signals.Succeeded).Stdout)
}

func TestTheSweepRemovesWhatNoWorkflowWill(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", `lease = "9s"`, "")
	// Never started, so it has no lease to end it.
	out, err := testenv.Docker("", "create", "--name", fmt.Sprintf("countersign-%.10x", sha256.Sum256([]byte(w.hostID+"/stray"))),
		"--label", "countersign.host="+w.hostID, "--label", "countersign.sandbox=stray", testenv.Image(t), "true")
	require.NoError(t, err, out)
	w.start()
	w.awaitNoContainers()

	w.run("sh", "true", "s", signals.Succeeded)
	b := w.submit("sh", mark("n")+untilReleased, "")
	w.approve(b)
	w.awaitRun("n")
	admin := w.behindTheDoor()
	for _, id := range []string{b.ID, signals.SessionID("s")} {
		require.NoError(t, admin.TerminateWorkflow(w.ctx, id, "", "a test"))
	}
	w.release()
	w.awaitNoContainers()
	w.ends(b, signals.Succeeded)
	assert.Equal(t, signals.CauseSessionClosed, w.ends(w.submit("sh", "true", "s"), signals.Skipped).Cause)
}

func TestNoEngineEscalatesAndHaltsTheProfile(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "unix://"+t.TempDir()+"/absent.sock", "", "")
	w.start()
	b := w.ends(w.submit("sh", "echo x >> "+w.marks+"/n", ""), signals.Escalated)
	assert.Equal(t, []any{signals.CauseBackendUnavailable, signals.RanNo}, []any{b.Cause, b.Ran})
	assert.Contains(t, b.Reason, "no Docker engine answers")
	assert.Regexp(t, `"msg":"alert".*"kind":"escalated"`, w.log())
	assert.Zero(t, w.runs("n"), "nothing runs on the host")

	require.NoError(t, w.stop(syscall.SIGTERM))
	w.engine = ""
	w.configure("", "")
	w.start()
	assert.Equal(t, signals.CauseProfileHalted, w.ends(w.submit("sh", "true", ""), signals.Skipped).Cause)
	w.cli("resume", "--profile", "default")
	w.run("sh", "true", "", signals.Succeeded)
}
