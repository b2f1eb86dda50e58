package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// These tests act only through the command line, which keeps its form from release to release. They should never need editing.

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

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	release := testenv.FirstRelease(t)
	w := emptyWorld(t, "", "", fmt.Sprintf(everySetting, testenv.Image(t)))
	w.executable = release.Executable
	w.start()
	w.hostID = jsonLines[signals.Host](t, w.cli("hosts", "--json"))[0].ID
	c := newCommandLine(w)
	beside := func(name, contents string) string {
		require.NoError(t, os.WriteFile(w.dir.Path("..", name), []byte(contents), 0o600))
		return w.dir.Path("..", name)
	}

	c.cliAs(c.agent, "", "session", "open", "s")
	w.cli("files", "put", "s", beside("uploaded", "given\n"))
	finished := c.reply("--session s --origin a-test", "echo made | tee made; echo warning >&2")[0]
	c.output(finished)
	container := w.awaitSandbox("session:s:")
	denied := c.reply("", "true")[0]
	c.cliAs(c.ann, "", "deny", denied.ID, "--reason", "not now")
	w.ends(denied, signals.Denied)
	w.run("python", "import os; os.setuid(0)", "", signals.Halted)
	waiting := c.reply("--session s", mark("waiting")+"cat uploaded made")[0]
	full := c.reply("--profile full", "echo $GREETING; cat /tmp/init")[0]
	scripts := []string{"echo 1 >> f", "echo 2 >> f", "cat f"}
	batch := c.reply("--key the-batch", scripts...)
	c.allow(batch[1])

	questions := [][]string{{"session", "show", "s"}, {"files", "ls", "s"}, {"halts"}, {"alerts"}, {"token", "list"}, {"audit", "log", "--all"}, {"audit", "export", finished.ID}}
	for _, b := range append(batch, finished, denied, waiting, full) {
		questions = append(questions, []string{"show", b.ID})
	}
	answers := func() map[string]any {
		all := map[string]any{}
		for _, question := range questions {
			all[strings.Join(question, " ")] = jsonLines[any](t, w.cli(append(question, "--json")...))
		}
		return all
	}
	testenv.Eventually(t, "the listings have caught up", func() bool {
		return strings.Count(w.cli("alerts", "--json")+w.cli("halts", "--json")+w.cli("audit", "log", "--json"), "\n") == 2+1+3
	})
	before := answers()
	export := beside("export.json", w.cli("audit", "export", finished.ID))
	head := jsonLines[struct{ Head string }](t, w.cli("audit", "verify", "--json"))[0].Head
	backup := w.dir.Path("..", "backup.tar.gz")
	w.cli("backup", backup)
	require.NoError(t, w.stop(syscall.SIGTERM))
	assertStoredFieldsAreKnown(t, w.dir)

	w.executable = ""
	w.start()
	assert.NotContains(t, w.log(), "backup", "an upgrade is no restore")
	after := answers()
	// A reason that was empty may now explain the wait.
	delete(before["show "+batch[1].ID].([]any)[0].(map[string]any), "reason")
	assertKept(t, "", before, after)
	assert.Equal(t, "given\nmade\n", c.output(waiting))
	assert.Equal(t, container, w.awaitSandbox("session:s:"), "the session keeps the container that has the old guest")
	assert.Equal(t, "hello\nmade\n", c.output(full))
	assert.Equal(t, batch[2].Digest, c.reply("--key the-batch", scripts...)[2].Digest, "an old key finds its blocks")
	c.allow(batch[0])
	assert.Equal(t, "1\n2\n", c.output(batch[2]))
	assert.Equal(t, "uploaded", c.reply("--session s", "true")[0].Uploads[0].Name)
	assert.Equal(t, signals.CauseSubmitterHalted, w.submit("sh", "true", "").Cause)
	w.cli("resume", "--submitter", "orchestrator")
	w.cli("audit", "verify", "--head", head)
	w.cli("audit", "replay", export)
	w.cli("audit", "replay", beside("straddling.json", w.cli("audit", "export", batch[1].ID)))

	t.Run("its command line", func(*testing.T) {
		w.executable = release.Executable
		defer func() { w.executable = "" }()
		w.cli("files", "put", "s", beside("later", "new\n"))
		blocks := c.reply("--session s", "cp later copy", "cat copy")
		c.allow(blocks[0])
		assert.Equal(t, "new\n", c.output(blocks[1]))
		assert.Equal(t, "new\n", w.cli("files", "get", "s", "copy", "-"))
		assert.Contains(t, w.cli("list"), finished.ID)
		assert.Contains(t, w.cli("audit", "log"), blocks[1].ID)
		w.cli("session", "restart", "s")
		w.cli("session", "close", "s")
	})

	t.Run("its Python client", func(t *testing.T) {
		cmd := exec.CommandContext(w.ctx, testenv.Tool(t, "python3"), "-uBc", `import countersign
client = countersign.Client()
client.open_session("py")
block = client.submit([("sh", "echo 42 | tee answer")], session="py").blocks[0]
print(block.id)
print(client.wait(block.id).output.strip(), [f.name for f in client.files("py")], client.close_session("py").status)`)
		cmd.Env, cmd.Stderr = append(w.command().Env, "PYTHONPATH="+filepath.Join(release.Source, "clients/python/src")), t.Output()
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		var id, output, files, status string
		_, err = fmt.Fscanln(stdout, &id)
		require.NoError(t, err)
		c.allow(w.get(signals.Block{ID: id}))
		_, err = fmt.Fscanln(stdout, &output, &files, &status)
		require.NoError(t, err)
		require.NoError(t, cmd.Wait())
		assert.Equal(t, []string{"42", "['answer']", "closed"}, []string{output, files, status})
	})

	t.Run("its backup", func(*testing.T) {
		w.crash()
		require.NoError(t, os.RemoveAll(string(w.dir)))
		w.cli("restore", backup)
		w.start()
		w.cli("audit", "verify", "--head", head)
		assert.Equal(t, "hello\nmade\n", c.output(full))
	})
	assert.Equal(t, 1, w.runs("waiting"))
}

func TestBlocksQueuedByTheFirstReleaseKeepTheirApprovals(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			w := emptyWorld(t, "", "", "")
			w.executable = testenv.FirstRelease(t).Executable
			w.start()
			w.hostID = jsonLines[signals.Host](t, w.cli("hosts", "--json"))[0].ID
			c := newCommandLine(w)
			var blocks []signals.Block
			for _, script := range []string{mark("held") + untilReleased, inOrder("1"), inOrder("2"), inOrder("3")} {
				b := c.reply("--session s", script)[0]
				c.allow(b)
				w.awaitRun("held")
				blocks = append(blocks, w.awaitStatus(b, signals.Running)) // as that release shows a block that is queued
			}
			testenv.Eventually(t, "all are listed", func() bool { return strings.Count(w.cli("list", "--status", "running", "--json"), "\n") == len(blocks) })
			_ = w.stop(signal)
			w.executable = ""
			w.start()
			w.release()
			for _, b := range blocks {
				c.result(b)
			}
			assert.Equal(t, []any{1, []string{"1", "2", "3"}}, []any{w.runs("held"), w.order()})
			w.replay(map[string]string{"queued-by-first-release": blocks[1].ID})
		})
	}
}

// testReleasedWorker has one host run the first release, as it does while a cluster is upgraded, and then upgrades it.
func (m *team) testReleasedWorker() {
	t := m.t
	old := emptyWorld(t, m.engines[0].Host, "", "")
	old.executable, old.marks, old.flags, old.env = testenv.FirstRelease(t).Executable, m.marks, m.workers[0].flags, m.workers[0].env
	old.configure(`profiles.old.image = "`+testenv.Image(t)+`"`, "")
	old.launch("worker")
	testenv.Eventually(t, "the old worker has joined", func() bool {
		for _, h := range jsonLines[signals.Host](t, m.cli("hosts", "--json")) {
			if h.State == signals.HostUp && len(h.Profiles) == 2 {
				old.hostID = h.ID
			}
		}
		return old.hostID != ""
	})
	c := newCommandLine(m.world)
	blocks := c.reply("--session old --profile old", "echo 1 > f", "cat f")
	c.allow(blocks[1])
	c.allow(blocks[0])
	assert.Equal(t, "1\n", c.result(blocks[1]))
	assert.Equal(t, "1\n", m.cli("files", "get", "old", "f", "-"))
	m.moveFolder("old")
	assert.Equal(t, "alone\n", c.output(c.reply("--profile old", "echo alone")[0]))

	waiting := c.reply("--session old", "cat f")[0]
	require.NoError(t, old.stop(syscall.SIGTERM))
	old.executable = ""
	m.startWorker(old)
	assert.Equal(t, "1\n", c.output(waiting))
	m.moveFolder("old") // its sandbox still has the old guest
	m.cli("session", "close", "old")
	old.cli("worker", "--drain")
	m.awaitHost(old, "")
}
