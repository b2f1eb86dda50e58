package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// inOrder is shell code that notes the order in which blocks run.
func inOrder(name string) string { return "echo " + name + " >> /marks/order\n" }

func (w *world) order() []string {
	data, _ := os.ReadFile(filepath.Join(w.marks, "order"))
	return strings.Fields(string(data))
}

// hold starts a block that runs until release.
func (w *world) hold(session string) signals.Block {
	w.t.Helper()
	b := w.submit("sh", mark("held"+session)+untilReleased+"echo done", session)
	w.approve(b)
	w.awaitRun("held" + session)
	return b
}

func TestApprovedBlocksKeepTheirPlaceThroughAnyInterruption(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*world){
		"SIGTERM":          func(w *world) { require.NoError(w.t, w.stop(syscall.SIGTERM)); w.start() },
		"SIGKILL":          func(w *world) { w.crash(); w.start() },
		"SIGSTOP":          func(w *world) { suspend(w.t, w.serve, 10*time.Second) },
		"a database stall": func(w *world) { w.stallDatabase(4 * time.Second) },
		"chown": func(w *world) {
			require.NoError(w.t, w.stop(syscall.SIGTERM))
			sh(w.t, "", `chown -R "$(id -u)" "$1"`, string(w.dir))
			w.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "max_sandboxes = 1", "")
			second, first := w.submit("sh", inOrder("2"), "s"), w.submit("sh", inOrder("1"), "s")
			third, alone := w.submit("sh", inOrder("3"), "s"), w.submit("sh", inOrder("4"), "")
			held := w.hold("s")
			for b, reason := range map[*signals.Block]string{&first: "an earlier block in its session", &alone: "a free sandbox"} {
				w.approve(*b)
				assert.Contains(t, w.awaitQueued(*b), reason)
			}
			// These two are interrupted wherever they have got to.
			w.approve(second)
			w.approve(third)
			interrupt(w)
			w.release()
			assert.Contains(t, w.cli("show", held.ID, "--wait"), "done")
			w.ends(third, signals.Succeeded)
			w.cli("session", "close", "s")
			w.ends(alone, signals.Succeeded)
			assert.Equal(t, []string{"1", "2", "3", "4"}, w.order())
			assert.Empty(t, w.cli("alerts", "--json"))
			export := w.dir.Path("..", "export.json")
			require.NoError(t, os.WriteFile(export, []byte(w.cli("audit", "export", alone.ID)), 0o600))
			w.cli("audit", "replay", export)
			w.replay(map[string]string{"queued-" + strings.ReplaceAll(name, " ", "-"): first.ID})
		})
	}
}

// The suspension outlasts the block's time limit and the two minutes for which a result is then waited for.
func TestALaptopsSleepLosesNoResult(t *testing.T) {
	t.Parallel()
	if !testenv.Long() {
		testenv.Skip(t, "it takes over two minutes: `make chaos` runs it")
	}
	w := newWorld(t, "", `timeout = "6s"`)
	b := w.submit("sh", mark("n")+"sleep 4; touch kept; echo done", "s")
	w.approve(b)
	w.awaitRun("n")
	suspend(t, w.serve, 135*time.Second)
	assert.Equal(t, "done\n", w.ends(b, signals.Succeeded).Output)
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Output)
}

func TestAFullDiskIsNamedAndDestroysNothing(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", "", "")
	w.onOwnDisk()
	w.start()
	w.run("sh", "touch kept", "s", signals.Succeeded)
	b, next := w.submit("sh", mark("n")+untilReleased+"seq 99999", "s"), w.submit("sh", "ls", "s")
	w.approve(b)
	w.awaitRun("n")
	w.approve(next)
	w.whileDiskIsFull(func() {
		w.release()
		// Each database fails once it has used up the room that its log has already.
		testenv.Eventually(t, "a submission is refused", func() bool {
			_, err := w.orchestrator.Submit(w.ctx, one("sh", strings.Repeat("#", 200<<10), ""))
			return err != nil && assert.ErrorContains(t, err, "disk that holds "+string(w.dir)+" is full")
		})
		testenv.Eventually(t, "the server has noticed", func() bool { return strings.Contains(w.log(), `"the disk is full"`) })
		report, err := w.command("doctor").Output()
		require.Error(t, err)
		assert.Regexp(t, "FAIL +storage .* is full", string(report))
	})
	assert.Contains(t, w.ends(b, signals.Succeeded).Output, "99999")
	assert.Equal(t, "kept\n", w.ends(next, signals.Succeeded).Output)
	testenv.Eventually(t, "an alert names the disk", func() bool { return strings.Contains(w.cli("alerts"), "is full") })
}

func TestDoctorNamesADamagedDatabase(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", "true", "", signals.Succeeded)
	require.NoError(t, w.stop(syscall.SIGTERM))
	for _, file := range []string{audit.StoreFile, ledger.File} {
		whole, err := os.ReadFile(w.dir.Path(file))
		require.NoError(t, err)
		commands := [][]string{{"doctor"}, {"serve", "--listen", "127.0.0.1:0", "--temporal-listen", "127.0.0.1:0"}, {"backup", filepath.Join(t.TempDir(), "backup")}}
		for length, commands := range map[int][][]string{8192: commands, len(whole) - 900: commands[:2]} {
			require.NoError(t, os.WriteFile(w.dir.Path(file), whole[:length], 0o600))
			for _, command := range commands {
				output, err := w.command(command...).CombinedOutput()
				require.Error(t, err)
				assert.Regexp(t, file+" is damaged .*countersign restore", string(output))
			}
		}
		require.NoError(t, os.WriteFile(w.dir.Path(file), whole, 0o600))
	}
	w.cli("doctor")

	require.NoError(t, os.Remove(w.dir.Path(audit.StoreFile)))
	output, err := w.command("doctor").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "audit.db was deleted or emptied")
	w.start()
	testenv.Eventually(t, "an alert says so", func() bool { return strings.Contains(w.cli("alerts", "--json"), "audit.db was deleted or emptied") })
}

func TestAStaleImageEndsOneBlockAndHaltsNothing(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", "warm_sandboxes = 0", "")
	tag := "countersign-test:" + strings.ToLower(rand.Text())
	// Each is a new image. The label is part of its contents, and the message is not.
	build := func(label, message string) string {
		return sh(t, "", `old=$(docker images --quiet "$2"); container=$(docker create "$1" true)
			docker commit --change "LABEL test=$3" --message "$4" "$container" "$2" >/dev/null; docker rm "$container" >/dev/null
			[ -z "$old" ] || docker rmi "$old"`, testenv.Image(t), tag, label, message)
	}
	build("old", "first")
	t.Cleanup(func() { _, _ = testenv.Docker("", "rmi", "--force", tag) })
	w.env = []string{"COUNTERSIGN_IMAGE=" + tag}
	w.start()
	stale := w.submit("sh", mark("n"), "")
	build("new", "second")
	w.approve(stale)
	assert.Equal(t, signals.CauseProfileChanged, w.ends(stale, signals.Skipped).Cause)
	assert.Zero(t, w.runs("n"))
	w.run("sh", "true", "", signals.Succeeded)
	assert.Empty(t, w.cli("halts", "--json"))
	w.awaitNoContainers()
}

func TestRevokingATokenWithdrawsWhatHasNotStarted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	ann := w.dial(w.newToken("ann", auth.Overseer))
	blocks := w.submitAs(w.orchestrator, batch("true", mark("second")))
	require.NoError(t, ann.Approve(w.ctx, blocks[1].ID, signals.Decision{Digest: blocks[1].Digest}))
	w.awaitQueued(blocks[1])
	w.cli("token", "revoke", "ann")
	w.approve(blocks[0])
	w.ends(blocks[0], signals.Succeeded)
	assert.Contains(t, w.awaitStatus(blocks[1], signals.Pending).Hints[0], "ann approved this block, but that token has been revoked")
	assert.Zero(t, w.runs("second"))
	w.approve(blocks[1])
	assert.NotEqual(t, "ann", w.ends(blocks[1], signals.Succeeded).DecidedBy)

	agent := w.dial(w.newToken("agent", auth.Orchestrator))
	rotated := w.submitAs(agent, one("sh", "true", ""))[0]
	pending, tried := w.submitAs(agent, one("sh", mark("n"), ""))[0], w.submitAs(agent, one("sh", mark("n"), ""))[0]
	w.cli("token", "rotate", "agent")
	w.approve(rotated)
	w.ends(rotated, signals.Succeeded)
	w.cli("token", "revoke", "agent")
	require.Error(t, w.overseer.Approve(w.ctx, tried.ID, signals.Decision{Digest: tried.Digest}))
	for _, b := range []signals.Block{pending, tried} {
		assert.Equal(t, signals.CauseSubmitterRevoked, w.ends(b, signals.Skipped).Cause)
	}
	assert.Zero(t, w.runs("n"))
	w.replay(map[string]string{"approval-withdrawn": blocks[1].ID, "submitter-revoked": pending.ID})
}

func TestADenialIsNeverLostBehindAnApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", "true", "s", signals.Succeeded)
	for delay := range 12 {
		b := w.submit("sh", "true", "s")
		w.approve(b)
		time.Sleep(time.Duration(delay*delay) * time.Millisecond) // the overseer's second thought
		refusal := w.overseer.Deny(w.ctx, b.ID, "wait")
		b, err := w.overseer.Wait(w.ctx, b.ID)
		require.NoError(t, err)
		if b.Status != signals.Succeeded {
			assert.Equal(t, signals.CauseDenied, b.Cause)
		} else if refusal != nil {
			require.ErrorContains(t, refusal, "too late")
		} else {
			require.NotEmpty(t, b.LateDenial)
		}
		if b.LateDenial != "" {
			assert.Contains(t, w.cli("show", b.ID), "Denied too late")
			assert.Contains(t, w.awaitAlert(b.ID+".denied").Message, "too late")
		}
	}
}

func TestAHaltStopsItsSubmittersOtherBlocks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", fmt.Sprintf("[profiles.slow]\nimage = %q\nmounts = [{ source = \"../marks\", target = \"/marks\", writable = true }]\ninit = %q", testenv.Image(t), mark("init")+untilReleased))
	running := w.hold("s")
	request := one("sh", mark("n"), "")
	request.Profile = "slow"
	starting := w.submitAs(w.orchestrator, request)[0]
	w.approve(starting)
	w.awaitRun("init")
	w.run("python", "import os; os.setuid(0)", "", signals.Halted)
	stopped := w.ends(running, signals.Cancelled)
	assert.Equal(t, []any{signals.CauseSubmitterHalted, signals.RanYes}, []any{stopped.Cause, stopped.Ran})
	w.release()
	assert.Equal(t, signals.CauseSubmitterHalted, w.ends(starting, signals.Skipped).Cause)
	assert.Zero(t, w.runs("n"))
}

func TestATerminatedWorkflowGetsItsBlocksTrueResult(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	running, queued, pending := w.hold("s"), w.submit("sh", mark("n"), "s"), w.submit("sh", mark("n"), "")
	w.approve(queued)
	w.awaitQueued(queued)
	w.awaitStatus(running, signals.Running)
	for _, b := range []signals.Block{running, queued, pending} {
		require.NoError(t, w.behindTheDoor().TerminateWorkflow(w.ctx, b.ID, "", "a test"))
	}
	for _, b := range []signals.Block{queued, pending} {
		b = w.ends(b, signals.Cancelled)
		assert.Equal(t, []any{signals.CauseTerminated, signals.RanNo}, []any{b.Cause, b.Ran})
	}
	assert.Equal(t, signals.Running, w.get(running).Status)
	w.release()
	assert.Equal(t, "done\n", w.ends(running, signals.Succeeded).Output)
	assert.Contains(t, w.awaitAlert(running.ID+".terminated").Message, "succeeded")
	assert.Contains(t, w.cli("list", "--status", "succeeded"), running.ID)
	assert.Contains(t, w.cli("audit", "log", "--status", "succeeded"), running.ID)
	export := w.dir.Path("..", "export.json")
	require.NoError(t, os.WriteFile(export, []byte(w.cli("audit", "export", running.ID)), 0o600))
	w.cli("audit", "replay", export)
	w.run("sh", "true", "s", signals.Succeeded)
	assert.Zero(t, w.runs("n"))
}

func TestNothingIsDecidedFromAListing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "max_pending = 3", "")
	w.whileListingsLag(func() {
		request := batch("echo ran", "true")
		request.Blocks[1].Language = "mermaid"
		blocks := w.submitAs(w.orchestrator, request)
		assert.Equal(t, signals.Invalid, blocks[1].Status)
		testenv.Eventually(t, "the session has been told that its batch is over", func() bool {
			return len(w.resetPoints(w.behindTheDoor(), signals.SessionID(blocks[0].Session))) > 5
		})
		w.submitAs(w.orchestrator, batch("true", "true"))
		_, err := w.orchestrator.Submit(w.ctx, one("sh", "true", ""))
		require.ErrorContains(t, err, "has 3 unfinished blocks")

		w.approve(blocks[0])
		assert.Equal(t, "ran\n", w.ends(blocks[0], signals.Succeeded).Output)
		store, err := audit.OpenStore(w.dir.Path(audit.StoreFile))
		require.NoError(t, err)
		defer store.Close()
		testenv.Eventually(t, "it has a receipt, which nobody asked for", func() bool {
			_, err := store.Export(w.ctx, blocks[0].ID, "")
			return err == nil
		})
	})
}

func TestABatchIsAcceptedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "warm_sandboxes = 0", "")
	shown := func(first string) (count int) {
		for position := 1; position <= signals.MaxBatch; position++ {
			if b, _ := w.overseer.Get(w.ctx, signals.BatchID(first, position)); b.Digest != "" {
				count++
			}
		}
		return count
	}
	// Its caller goes away once the second block has arrived.
	request := batch(slices.Repeat([]string{"true"}, signals.MaxBatch)...)
	request.Key = "broken"
	first, err := w.orchestrator.NewID(w.ctx, request.Key)
	require.NoError(t, err)
	leaving, leave := context.WithCancel(w.ctx)
	var submitting sync.WaitGroup
	submitting.Go(func() { _, _ = w.orchestrator.Submit(leaving, request) })
	testenv.Eventually(t, "the second block has arrived", func() bool {
		_, err := w.overseer.Get(w.ctx, signals.BatchID(first, 2))
		return err == nil
	})
	leave()
	submitting.Wait()
	if _, err := w.overseer.Get(w.ctx, signals.BatchID(first, signals.MaxBatch)); err != nil {
		assert.Zero(t, shown(first))
	}
	blocks := w.submitAs(w.orchestrator, request)
	assert.Equal(t, signals.MaxBatch, shown(first), "repeating it with its key completes it")
	assert.Contains(t, w.cli("show", blocks[1].ID), "block 2 of 50")

	// The door refuses its last block.
	request = batch("true", "true", "true")
	request.Key, request.Blocks[2].Language = "refused", strings.Repeat("x", 100)
	first, err = w.orchestrator.NewID(w.ctx, request.Key)
	require.NoError(t, err)
	_, err = w.orchestrator.Submit(w.ctx, request)
	require.ErrorContains(t, err, "the language is longer")
	assert.Equal(t, signals.Preparing, w.get(signals.Block{ID: first}).Status)
	assert.Zero(t, shown(first))
}

func TestAStalledRequestIsClosed(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	var all sync.WaitGroup
	for _, start := range []string{"POST /v1/blocks HTTP/1.1\r\nHost: a", "POST /v1/blocks HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{", "POST /console/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(w.server().Address, "http://"))
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience/2)))
		all.Go(func() {
			_, _ = io.WriteString(conn, start)
			_, err := io.ReadAll(conn)
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, start)
		})
	}
	all.Wait()
}
