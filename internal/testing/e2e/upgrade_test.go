package e2e

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "go.temporal.io/sdk/client"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// everySetting is a profile that sets what a profile's hash covers. A new setting left at its default must not change that hash.
const everySetting = `[profiles.full]
image = %q
timeout = "50s"
max_timeout = "5m"
env = { GREETING = "hello" }
init = "echo made > /tmp/init"
languages = { dash = ["sh"] }
allow_uploads_with_egress = true
memory = "1GiB"
cpus = 0.5
processes = 128
workspace_size = "64MiB"
tmp_size = "32MiB"
home_size = "16MiB"
max_files = 5000
extra_hosts = { "index.test" = "127.0.0.1" }
egress = ["index.test:443"]`

// cliAs runs a command that must succeed, with a token. Its standard input is given.
func (w *world) cliAs(token, stdin string, args ...string) string {
	w.t.Helper()
	cmd := w.command(args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stderr = append(cmd.Env, "COUNTERSIGN_TOKEN="+token), strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	require.NoError(w.t, err, "%v: %s%s", args, stdout, &stderr)
	return string(stdout)
}

func jsonLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		require.NoError(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// commandLine submits and decides blocks with whichever executable its world has now.
type commandLine struct {
	*world
	agent, ann string
}

func newCommandLine(w *world) commandLine {
	add := func(name, role string) string { return strings.TrimSpace(w.cli("token", "add", name, "--role", role)) }
	return commandLine{w, add("agent", "orchestrator"), add("ann", "overseer")}
}

// reply submits shell scripts as one reply.
func (c commandLine) reply(flags string, scripts ...string) []signals.Block {
	c.t.Helper()
	text := "```sh\n" + strings.Join(scripts, "\n```\n```sh\n") + "\n```\n"
	return jsonLines[signals.Block](c.t, c.cliAs(c.agent, text, append(strings.Fields(flags), "submit", "-", "--lang", "markdown", "--json")...))
}

func (c commandLine) allow(b signals.Block) {
	c.t.Helper()
	c.cliAs(c.ann, "", "approve", b.ID, "--digest", b.Digest, "--reason", "read it")
}

// output approves a block, which must succeed, and returns what it printed.
func (c commandLine) output(b signals.Block) string {
	c.t.Helper()
	c.allow(b)
	return c.result(b)
}

func (c commandLine) result(b signals.Block) string {
	c.t.Helper()
	ended := jsonLines[signals.Block](c.t, c.cliAs(c.agent, "", "show", b.ID, "--wait", "--json"))[0]
	assert.Equal(c.t, b.Digest, ended.Digest)
	return ended.Output
}

// assertKept fails if a field or element of before is missing from after, or has another value.
func assertKept(t *testing.T, where string, before, after any) {
	t.Helper()
	switch before := before.(type) {
	case map[string]any:
		object, _ := after.(map[string]any)
		for name, value := range before {
			if assert.Contains(t, object, name, where) {
				assertKept(t, where+"."+name, value, object[name])
			}
		}
	case []any:
		if list, _ := after.([]any); assert.Len(t, list, len(before), where) {
			for i := range before {
				assertKept(t, fmt.Sprint(where, ".", i), before[i], list[i])
			}
		}
	default:
		assert.Equal(t, before, after, where)
	}
}

// Each release has a data directory in testdata/releases, which it wrote once. TestMakeReleaseFixture says how.
func TestWhatEachReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob("testdata/releases/*.tar.gz")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(archives), 2)
	for _, archive := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(archive), ".tar.gz"), func(t *testing.T) {
			t.Parallel()
			testUpgrade(t, archive)
		})
	}
}

// unpackFixture returns a world on a release's data directory, which is as that release would have left it in this place.
func unpackFixture(t *testing.T, archive string) (*world, fixture) {
	w := emptyWorld(t, "", "", "")
	output, err := exec.Command("tar", "-xzf", archive, "--no-same-owner", "-C", w.dir.Path("..")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	var f fixture
	data, err := os.ReadFile(w.dir.Path("..", "fixture.json"))
	require.NoError(t, cmp.Or(err, json.Unmarshal(data, &f)))
	w.hostID, w.flags = f.Host, []string{"--allow-unsandboxed"}
	configureFixture(w, "")

	witness, firstReleases, err := w.dir.Witness(ledger.File)
	require.NoError(t, err)
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(w.dir.Path(ledger.File)))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec(`UPDATE host SET witness = iif((SELECT user_version FROM pragma_user_version) = 1, ?, ?)`, firstReleases, witness)
	require.NoError(t, err)
	return w, f
}

func testUpgrade(t *testing.T, archive string) {
	w, f := unpackFixture(t, archive)
	c := commandLine{w, f.Agent, f.Ann}
	assertStoredFieldsAreKnown(t, w.dir)

	// The session's container stands in for the release's own, which had no label for its protocol either.
	_, err := testenv.Docker(w.engine, "run", "--detach", "--rm", "--network", "none", "--name", f.Container,
		"--label", "countersign.host="+f.Host, "--label", "countersign.sandbox="+f.Sandbox, testenv.Image(t), "sleep", "600")
	require.NoError(t, err)
	if !f.Checkpointed {
		before, err := os.ReadFile(w.dir.Path(embedded.Folder, "schema"))
		require.NoError(t, err)
		assert.Regexp(t, "nothing was upgraded.* the session s has files that are only in its sandbox.*countersign files get", w.tryToStart())
		after, _ := os.ReadFile(w.dir.Path(embedded.Folder, "schema"))
		require.Equal(t, before, after)
		require.Len(t, w.containers(), 1)
		_, err = testenv.Docker(w.engine, "rm", "--force", f.Container)
		require.NoError(t, err)
		delete(f.Answers, "session show s")
		delete(f.Answers, "files ls s")
	}
	w.start()
	assert.NotContains(t, w.log(), "backup", "an upgrade is no restore")
	// A reason that was empty may now explain the wait.
	delete(f.Answers["show "+f.Batch[1].ID].([]any)[0].(map[string]any), "reason")
	if f.Answers["files ls h"] == nil { // that release listed nothing for a local session
		f.Answers["files ls h"] = []any{map[string]any{"name": "uploaded"}}
	}
	answers := ask(w, slices.Collect(maps.Keys(f.Answers)))
	// The chain goes on with events, which say what tokens were found.
	answers["audit log --all"] = slices.DeleteFunc(answers["audit log --all"].([]any), func(entry any) bool { return entry.(map[string]any)["event"] != nil })
	assertKept(t, "", f.Answers, answers)
	assert.Regexp(t, `token_found .* ann +overseer`, w.cli("audit", "events"))
	assert.Positive(t, jsonLines[signals.AgentUsage](t, w.cli("usage", "--json", "--since", "2000-01-01", "--submitter", "agent"))[0].WaitedSeconds)

	if f.Checkpointed {
		assert.Equal(t, "given\nmade\n", c.output(c.reply("--session s", "cat uploaded made")[0]))
	}
	assert.Equal(t, "given\n", c.output(f.Waiting))
	assert.Equal(t, "uploaded", c.reply("--session h", "true")[0].Uploads[0].Name)
	assert.Equal(t, f.Batch[2].Digest, c.reply(batchFlags, batchScripts...)[2].Digest, "an old key finds its blocks")
	c.allow(f.Batch[0])
	assert.Equal(t, "1\n2\n", c.output(f.Batch[2]))
	assert.Equal(t, signals.Pending, w.get(f.Full).Status, "no setting's default has changed the profile's hash")
	assert.Equal(t, signals.CauseSubmitterHalted, w.submit("sh", "true", "").Cause)
	w.cli("resume", "--submitter", "orchestrator")
	w.cli("alerts", "ack", f.Denied.ID+".denied")
	w.cli("audit", "verify", "--head", f.Head)
	w.cli("audit", "replay", w.dir.Path("..", "export.json"))
	w.cli("audit", "replay", w.beside("straddling.json", w.cli("audit", "export", f.Batch[1].ID)))

	w.crash()
	require.NoError(t, os.RemoveAll(string(w.dir)))
	w.cli("restore", w.dir.Path("..", "backup.tar.gz"))
	configureFixture(w, "")
	w.start()
	w.cli("audit", "verify", "--head", f.Head)
	assert.Equal(t, "alone\n", c.output(f.Alone))
}

// testOtherRelease registers a host as an earlier release's worker would.
func (m *team) testOtherRelease() {
	admin := m.behindTheDoor()
	old := payload.Registration{Route: payload.Route{Queue: "countersign-old", HostTimeout: time.Hour}, ID: "old", Address: "127.0.0.1:1", Version: "v0", Capacity: 1}
	_, err := admin.ExecuteWorkflow(m.ctx, sdk.StartWorkflowOptions{ID: payload.HostID(old.ID), TaskQueue: signals.TaskQueue, Memo: map[string]any{payload.MemoKey: old}}, payload.HostWorkflow)
	require.NoError(m.t, err)
	testenv.Eventually(m.t, "the host is listed with the reason", func() bool { return strings.Contains(m.cli("hosts"), `its worker is the release "v0"`) })
	require.NoError(m.t, admin.TerminateWorkflow(m.ctx, payload.HostID(old.ID), "", "the test is over"))
	testenv.Eventually(m.t, "the host has left", func() bool { return !strings.Contains(m.cli("hosts"), "v0") })
}
