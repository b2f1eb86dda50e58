package e2e

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// awaitReason waits until a block gives a reason with that text.
func (w *world) awaitReason(b signals.Block, text string) {
	w.t.Helper()
	testenv.Eventually(w.t, b.ID+" says "+text, func() bool {
		b = w.get(b)
		require.False(w.t, b.Status.Finished(), b.Reason)
		return strings.Contains(b.Reason, text)
	})
}

func TestAnEngineThatGoesAway(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	engine := testenv.StartEngine(t)
	w := prepareWorld(t, engine.Host, "", "")
	w.start()
	w.run("sh", "touch kept", "s", signals.Succeeded)

	// A block that is running is lost with its sandbox. The one that waits behind it is not.
	running, behind := w.submit("sh", mark("running")+untilReleased, "s"), w.submit("sh", "ls", "s")
	w.approve(running)
	w.awaitRun("running")
	w.approve(behind)
	w.awaitQueued(behind)
	w.removeContainers()
	w.ends(running, signals.Unknown)
	behind = w.ends(behind, signals.Succeeded)
	assert.Equal(t, "kept\n", behind.Stdout)
	assert.Contains(t, behind.Notice, running.ID)

	w.saved("s")
	starting, pending := w.submit("sh", mark("n"), ""), w.submit("sh", mark("pending"), "s")
	held := []signals.Block{w.submit("sh", inOrder("2"), "s"), w.submit("sh", inOrder("1"), "s"), w.submit("sh", mark("alone"), "")}
	engine.Stop()
	w.approve(starting)
	assert.Equal(t, signals.CauseBackendUnavailable, w.ends(starting, signals.Escalated).Cause)
	for _, i := range []int{1, 0, 2} {
		w.approve(held[i])
		w.awaitReason(held[i], "countersign resume --profile default")
	}
	_, err := w.operator.PutFile(w.ctx, "s", "late", 1, strings.NewReader("x"))
	require.ErrorContains(t, err, "its profile is halted")
	assert.Contains(t, w.awaitAlert(starting.ID+".cleanup").Message, "is being retried")
	engine.Start()
	w.crash()
	w.start()
	assert.Equal(t, signals.CauseProfileHalted, w.ends(w.submit("sh", mark("n"), ""), signals.Skipped).Cause, "no retry until an operator says so")
	assert.Empty(t, w.order())

	require.NoError(t, w.operator.Resume(w.ctx, signals.HaltProfile, "default"))
	w.approve(pending)
	for _, b := range append(held, pending) {
		w.ends(b, signals.Succeeded)
	}
	assert.Equal(t, []string{"1", "2"}, w.order())
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Stdout)
	w.cli("session", "close", "s")
	assert.Zero(t, w.runs("n"))
	w.awaitNoContainers()
}

func TestASandboxThatStopsAnsweringIsReplaced(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", "touch kept", "s", signals.Succeeded)
	w.saved("s")
	output, err := testenv.Docker("", "kill", "--signal", "STOP", w.awaitSandbox("session:s:"))
	require.NoError(t, err, output)
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Stdout)
	assert.Empty(t, w.cli("halts"))
	assert.Len(t, w.containers(), 1)

	// Nor does an upload that has stalled hold up a close.
	body, sender := io.Pipe()
	defer sender.Close()
	failed := make(chan error)
	go func() {
		_, err := w.operator.PutFile(w.ctx, "s", "slow", 64<<20, body)
		body.Close()
		failed <- err
	}()
	_, err = sender.Write(make([]byte, 32<<20))
	require.NoError(t, err)
	w.cli("session", "close", "s")
	assert.ErrorContains(t, <-failed, "it was closed during the upload")
}
