package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// refusal runs a command that must fail, and returns what it printed.
func (w *world) refusal(args ...string) string {
	w.t.Helper()
	output, err := w.command(args...).CombinedOutput()
	require.Error(w.t, err, "%s", output)
	return string(output)
}

func TestReload(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", `env = { WORD = "old" }`)
	w.run("sh", "echo kept > f", "idle", signals.Succeeded)
	running := w.submit("sh", mark("running")+untilReleased+"echo $WORD", "busy")
	w.approve(running)
	w.awaitRun("running")
	queued := w.submit("sh", "echo $WORD", "busy")
	w.approve(queued)
	waiting := []signals.Block{queued, w.submit("sh", "echo $WORD", ""), w.submit("sh", "echo $WORD; test -e f", "idle")}
	w.awaitSandbox("block:" + waiting[1].ID) // made ahead, the old way

	for fault, profile := range map[string]string{`"profiles.default.memroy" is unknown`: `memroy = "1g"`, "only with a restart": "[profiles.host]\nbackend = \"local\""} {
		w.configure("max_pending = 1\nallow_unsandboxed = true", profile)
		assert.Regexp(t, "nothing was changed.*"+fault, w.refusal("reload"))
	}
	w.configure(`lease = "5m"`, `env = { WORD = "new" }`)
	assert.Equal(t, "Changed: profiles.default.env. These need a restart: lease.\n", w.cli("reload"))
	w.release()
	assert.Equal(t, "old\n", w.ends(running, signals.Succeeded).Output)
	for _, b := range waiting {
		testenv.Eventually(t, "it waits with a new digest", func() bool { now := w.get(b); return now.Digest != b.Digest && now.Status == signals.Pending })
		w.approve(w.get(b))
		assert.Equal(t, "new\n", w.ends(b, signals.Succeeded).Output)
	}

	w.configure("max_pending = 1", `env = { WORD = "new" }`+"\norchestrator_downloads = true")
	require.NoError(t, w.serve.Process.Signal(syscall.SIGHUP))
	testenv.Eventually(t, "the reload is on record", func() bool { return strings.Contains(w.cli("audit", "events"), "local:SIGHUP") })
	_, _, err := w.orchestrator.GetFile(w.ctx, "idle", "f")
	require.NoError(t, err)
	_, err = w.orchestrator.Submit(w.ctx, batch("true", "true"))
	require.ErrorContains(t, err, "max_pending")
	assert.Equal(t, "Nothing has changed.\n", w.cli("reload"))
	w.configure(`services.crm = { url = "https://crm.test", secret_file = "absent" }`, `approvers = ["anne"]`)
	assert.Regexp(t, "crm lacks its secret_file.*absent.*no overseer's token for anne", w.cli("reload"))
}

func TestAnOperatorsActsAreOnRecord(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	address, operator := w.server().Address, w.token(auth.Operator)
	remotely := func(args ...string) string {
		cmd := w.command(args...)
		cmd.Env = append(cmd.Env, "COUNTERSIGN_DATA="+t.TempDir(), "COUNTERSIGN_ADDRESS="+address, "COUNTERSIGN_TOKEN="+operator)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return strings.TrimSpace(string(output))
	}
	follower := w.command("audit", "log", "--follow", "--json", "--after", "2")
	stream, err := follower.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follower.Start())
	defer func() { _, _ = follower.Process.Kill(), follower.Wait() }()

	agent := w.dial(remotely("token", "add", "agent", "--role", "orchestrator"))
	remotely("token", "add", "zoe", "--role", "auditor")
	assert.Empty(t, w.cli("alerts", "--json"))
	remotely("token", "roles", "zoe", "--role", "overseer")
	zoe := w.dial(remotely("token", "rotate", "zoe"))
	var alerts []signals.Alert
	testenv.Eventually(t, "each raised an alert", func() bool { alerts = jsonLines[signals.Alert](t, w.cli("alerts", "--json")); return len(alerts) == 2 })
	assert.Contains(t, alerts[0].Message, "operator gave zoe the role overseer")
	assert.Contains(t, w.refusal("alerts", "ack", alerts[0].ID), "stays open for a minute")

	b := w.submitAs(agent, one("python", "import time\nkept = b'x' * (200 << 20)\nwhile time.process_time() < 0.5: pass\nopen('f', 'w').write('123')", "s"))[0]
	require.NoError(t, zoe.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}))
	b = w.ends(b, signals.Succeeded)
	assert.InDelta(t, 1, b.Usage.CPUSeconds, 0.51)
	assert.InDelta(t, 220<<20, b.Usage.PeakMemory, 20<<20)
	light := w.run("sh", "sleep 0.3", "", signals.Succeeded).Usage
	assert.True(t, light.CPUSeconds < 0.2 && light.PeakMemory < 50<<20, "%+v", light)
	remotely("token", "revoke", "zoe")
	w.put("s", "data.csv", "1")
	w.cli("files", "get", "s", "f", "-")
	w.cli("undo", "--session", "s", "2")

	waiting := w.submitAs(agent, one("sh", mark("n"), ""))[0]
	assert.Contains(t, w.refusal("halt", "--submitter", "agnet", "--reason", "x"), "no agent has a token")
	remotely("halt", "--submitter", "agent", "--reason", "over budget")
	assert.Contains(t, w.ends(waiting, signals.Skipped).Reason, "operator said: over budget")
	remotely("resume", "--submitter", "agent")
	held := w.submit("sh", "true", "")
	remotely("halt", "--profile", "default", "--reason", "maintenance")
	w.approve(held)
	assert.Contains(t, w.awaitQueued(held), "resume")
	remotely("resume", "--profile", "default")
	w.ends(held, signals.Succeeded)

	used := jsonLines[signals.AgentUsage](t, w.cli("usage", "--json", "--submitter", "agent"))[0]
	assert.Equal(t, []any{map[signals.Status]int{signals.Succeeded: 1, signals.Skipped: 1}, b.Usage.CPUSeconds}, []any{used.Blocks, used.CPUSeconds})
	assert.True(t, used.WaitedSeconds > 0 && *used.StoredBytes > 0, "%+v", used)
	assert.Empty(t, jsonLines[signals.AgentUsage](t, w.cli("usage", "--json", "--until", "2000-01-01", "--submitter", "agent"))[0].Blocks)
	assert.Len(t, jsonLines[signals.Block](t, w.cli("list", "--json", "--submitter", "agent")), 2)
	for token, hasNames := range map[string]bool{"": false, w.token(auth.Orchestrator): false, operator: true} {
		response, err := (&http.Client{Transport: bearer(token)}).Get(address + "/metrics")
		require.NoError(t, err)
		metrics, _ := io.ReadAll(response.Body)
		response.Body.Close()
		assert.Equal(t, hasNames, strings.Contains(string(metrics), `agent="agent"`))
	}
	w.cli("session", "restart", "s")
	w.cli("session", "recover", "s")
	w.cli("session", "close", "s", "--purge")

	// What is done while the server is down is recorded too, even by hand.
	w.crash()
	w.cli("token", "add", "brief", "--role", "overseer")
	w.cli("token", "revoke", "brief")
	w.cli("key", "rotate")
	tokens, err := os.ReadFile(w.dir.Path("tokens.json"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(w.dir.Path("tokens.json"), []byte(strings.Replace(string(tokens), `"name": "agent"`, `"name": "renamed"`, 1)), 0o600))
	w.start()
	var kinds []string
	var able []string
	for lines, seq := bufio.NewScanner(stream), int64(3); len(kinds) == 0 || kinds[len(kinds)-1] != "token_missing"; seq++ {
		var entry audit.Receipt
		require.True(t, lines.Scan())
		require.NoError(t, json.Unmarshal(lines.Bytes(), &entry))
		require.Equal(t, seq, entry.Seq, "none is lost or repeated")
		if entry.Event != nil {
			kinds = append(kinds, entry.Event.Kind)
		} else if entry.ID == b.ID {
			able = entry.CouldApprove
		}
	}
	assert.Contains(t, able, "zoe")
	assert.ElementsMatch(t, strings.Fields(`token_added token_added token_added roles_changed token_rotated token_revoked file_uploaded file_downloaded undone
		submitter_halted submitter_resumed profile_halted profile_resumed session_recovered session_purged token_added token_revoked key_rotated token_found token_missing
		upload_requested undo_requested recovery_requested purge_requested`), kinds)
	chain := w.cli("audit", "log", "--all", "--json")
	assert.Contains(t, w.cli("audit", "verify", w.beside("chain", chain)), fmt.Sprintf("4 receipts and %d events", len(kinds)+2))
	assert.Contains(t, w.refusal("audit", "verify", w.beside("chain", strings.Replace(chain, `"name":"zoe"`, `"name":"joe"`, 1))), "(token_added) was changed or forged")
}
