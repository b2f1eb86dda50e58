package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// fetch reads a path of the server with no token.
func (w *world) fetch(path string, want int) string {
	w.t.Helper()
	response, err := http.Get(w.server().Address + path)
	require.NoError(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)
	require.Equal(w.t, want, response.StatusCode, "%s", body)
	return string(body)
}

func TestMetricsCountAndNameNobody(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.fetch("/healthz", http.StatusOK)
	w.fetch("/readyz", http.StatusOK)
	w.run("sh", "true", "a-session", signals.Succeeded)
	denied := w.submit("sh", "true", "")
	require.NoError(t, w.overseer.Deny(w.ctx, denied.ID, ""))
	w.submit("sh", "true", "a-session")
	for _, line := range []string{
		`blocks{status="pending"} 1`, `blocks{status="running"} 0`, `blocks_finished_total{status="succeeded"} 1`, `blocks_finished_total{status="denied"} 1`,
		`block_waiting_seconds_count 2`, `block_running_seconds_count 1`, `sandboxes{host="` + w.hostID + `"} 1`, `alerts_open 1`, `halts 0`, `hosts{state="up"} 1`, `temporal_up 1`,
	} {
		testenv.Eventually(t, line, func() bool { return strings.Contains(w.fetch("/metrics", http.StatusOK), "\ncountersign_"+line+"\n") })
	}
	assert.NotRegexp(t, "a-session|orchestrator|overseer|"+denied.ID, w.fetch("/metrics", http.StatusOK))
}

func TestAChangedProfileRevisesItsBlocksBeforeAnyoneIsAsked(t *testing.T) {
	t.Parallel()
	other := fmt.Sprintf("[profiles.other]\nimage = %q", testenv.Image(t))
	w := newWorld(t, "", other)
	w.run("sh", "true", "s", signals.Succeeded)
	w.put("s", "upload", "")
	changed := w.submit("sh", mark("n"), "")
	request := one("sh", "true", "")
	request.Profile = "other"
	kept := w.submitAs(w.orchestrator, request)[0]
	assert.Contains(t, w.cli("doctor"), "ends none")

	w.configure("", "egress = [\"index.test:443\"]\n"+other+"\ndescription = \"which changes nothing that runs\"")
	foretold := func() bool {
		output, err := w.command("doctor").Output()
		assert.NotContains(t, string(output), kept.ID)
		return err != nil && strings.Contains(string(output), changed.ID+", from orchestrator, would get a new digest") && strings.Contains(string(output), "the session s, because it has uploads")
	}
	testenv.Eventually(t, "doctor names the block", foretold)
	require.NoError(t, w.stop(syscall.SIGTERM))
	assert.True(t, foretold(), "with no server running")

	w.start()
	testenv.Eventually(t, "the block has a new digest", func() bool { return w.get(changed).Digest != changed.Digest })
	assert.Contains(t, w.get(changed).Hints[0], "egress was none and is index.test:443")
	assert.Zero(t, w.runs("n"))
	w.approve(kept)
	w.ends(kept, signals.Succeeded)
}

// The block is hidden from the listing that ends those of a changed profile, which leaves the gate.
func TestAChangedProfileIsNotWhatWasApproved(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	b := w.submit("sh", mark("n"), "")
	w.awaitPending()
	require.NoError(t, w.stop(syscall.SIGTERM))
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(w.dir.Path(embedded.Folder, "visibility.db")))
	require.NoError(t, err)
	_, err = db.Exec(`DELETE FROM executions_visibility; CREATE TRIGGER hide BEFORE INSERT ON executions_visibility BEGIN SELECT RAISE(IGNORE); END`)
	require.NoError(t, errors.Join(err, db.Close()))
	w.configure("", `env = { NEW = "1" }`)
	w.start()
	w.approve(b)
	testenv.Eventually(t, "the block has a new digest", func() bool { return w.get(b).Digest != b.Digest })
	assert.Equal(t, signals.Pending, w.get(b).Status)
	assert.Contains(t, w.get(b).Hints[0], "env was none and is NEW")
	assert.Zero(t, w.runs("n"))
}

func TestARestoredBackupRunsNothingOnAnOldApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "max_sandboxes = 1", "checkpoints = false") // so that a session keeps the one slot
	pending, refused, ranSince := w.submit("sh", mark("pending"), ""), w.submit("sh", mark("refused"), ""), w.submit("sh", mark("since"), "")
	// The backup holds these two with their approvals: one waits for room, and one for the block before it.
	queued, ordered := w.submit("sh", mark("queued"), ""), w.submitAs(w.orchestrator, batch(mark("first"), mark("ordered")))
	w.run("sh", "true", "full", signals.Succeeded)
	w.approve(queued)
	w.approve(ordered[1])
	testenv.Eventually(t, "both are held up", func() bool {
		hosts, _ := w.operator.Hosts(w.ctx)
		return len(hosts) == 1 && hosts[0].Waiting == 1 && w.get(ordered[1]).Status == signals.Approved
	})
	file := w.dir.Path("..", "backup.tar.gz")
	w.cli("backup", file)

	_, err := w.orchestrator.CloseSession(w.ctx, "full")
	require.NoError(t, err)
	w.approve(ranSince)
	w.approve(ordered[0])
	for _, b := range []signals.Block{queued, ranSince, ordered[1]} {
		w.ends(b, signals.Succeeded)
	}
	oldApproval := w.executeInput(w.behindTheDoor(), ranSince.ID).Approval
	w.awaitNoContainers()
	w.crash()
	require.NoError(t, os.RemoveAll(string(w.dir)))
	w.cli("restore", file)
	w.start()

	testenv.Eventually(t, "the overseer is warned", func() bool {
		return strings.Contains(strings.Join(w.get(ranSince).Hints, ""), "restored from a backup")
	})
	require.NoError(t, w.behindTheDoor().SignalWorkflow(w.ctx, ranSince.ID, "", signals.Approve, oldApproval))
	_, err = w.orchestrator.CloseSession(w.ctx, "full")
	require.NoError(t, err)
	w.approve(pending)
	w.ends(pending, signals.Succeeded)
	require.NoError(t, w.overseer.Deny(w.ctx, refused.ID, ""))
	w.ends(refused, signals.Denied)
	w.approve(ordered[0])
	for _, b := range []signals.Block{queued, ranSince, ordered[1]} {
		assert.Contains(t, w.ends(b, signals.Unknown).Reason, "restored from a backup")
	}
	for name, want := range map[string]int{"pending": 1, "refused": 0, "since": 1, "queued": 1, "ordered": 1} {
		assert.Equal(t, want, w.runs(name), name)
	}
	w.cli("audit", "verify")

	// A plain restart is no restore.
	later := w.submitAs(w.orchestrator, batch("true", "true"))
	w.approve(later[1])
	require.NoError(t, w.stop(syscall.SIGTERM))
	w.start()
	w.approve(later[0])
	w.ends(later[1], signals.Succeeded)
}

func TestABlockThatTemporalHasForgottenRunningIsNotOfferedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	ran, untouched := w.submit("sh", mark("n"), ""), w.submit("sh", "true", "")
	testenv.Eventually(t, "both are listed", func() bool {
		_, pending, _ := w.overseer.Inbox(w.ctx)
		return pending == 2
	})
	require.NoError(t, w.stop(syscall.SIGTERM))
	database, saved := w.dir.Path(embedded.Folder), t.TempDir()
	require.NoError(t, os.CopyFS(saved, os.DirFS(database)))
	w.start()
	w.approve(ran)
	w.ends(ran, signals.Succeeded)
	w.crash()
	require.NoError(t, errors.Join(os.RemoveAll(database), os.Rename(saved, database)))
	w.start()
	assert.Contains(t, w.ends(ran, signals.Unknown).Reason, "has started it before")
	w.approve(untouched)
	w.ends(untouched, signals.Succeeded)
	assert.Equal(t, 1, w.runs("n"))
}
