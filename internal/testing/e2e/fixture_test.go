package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

var releaseExecutable = flag.String("release", "", "a release's executable, in a folder named after its commit, from which to make a fixture")

// fixture describes the data directory that it is archived with. Its keys and tokens were made for it, and guard nothing.
type fixture struct {
	Host, Agent, Ann, Head string
	// Container and Sandbox name the sandbox of the session "s". Checkpointed says whether its files are in the store too.
	Container, Sandbox string
	Checkpointed       bool
	// The blocks that are to run later are in a local profile, since an image's ID is not the same on another machine.
	Denied, Waiting, Alone, Full signals.Block
	Batch                        []signals.Block
	// Answers has what the release printed for each command.
	Answers map[string]any
}

const batchFlags = "--profile host --key the-batch"

var batchScripts = []string{"echo 1 >> f", "echo 2 >> f", "cat f"}

// configureFixture names nothing that is particular to a machine, since a profile's hash covers its settings.
func configureFixture(w *world, settings string) {
	const image = "countersign-test:2" // the name that the fixtures were made with
	_, err := testenv.Docker(w.engine, "tag", testenv.Image(w.t), image)
	require.NoError(w.t, err)
	text := fmt.Sprintf("%s\nallow_unsandboxed = true\n[profiles.default]\nimage = %q\n[profiles.host]\nbackend = \"local\"\n"+everySetting, settings, image, image)
	require.NoError(w.t, os.WriteFile(w.dir.Path("countersign.toml"), []byte(text), 0o600))
}

func ask(w *world, commands []string) map[string]any {
	answers := map[string]any{}
	for _, command := range commands {
		answers[command] = jsonLines[any](w.t, w.cli(append(strings.Fields(command), "--json")...))
	}
	return answers
}

// beside writes a file next to the data directory, and returns its path.
func (w *world) beside(name, contents string) string {
	require.NoError(w.t, os.WriteFile(w.dir.Path("..", name), []byte(contents), 0o600))
	return w.dir.Path("..", name)
}

// TestMakeReleaseFixture is run once for each release. So that the fixture's blocks never expire, build the release with its
// limits on approval_timeout and retention raised to 36500 days, and with no other change.
func TestMakeReleaseFixture(t *testing.T) {
	if *releaseExecutable == "" {
		t.Skip("it makes a fixture, and tests nothing: give -release")
	}
	w := emptyWorld(t, "", "", "")
	w.executable, w.flags = *releaseExecutable, []string{"--allow-unsandboxed"}
	configureFixture(w, "approval_timeout = \"30000d\"\nretention = \"30000d\"")
	require.Empty(t, w.tryToStart())
	w.hostID = jsonLines[signals.Host](t, w.cli("hosts", "--json"))[0].ID
	c := newCommandLine(w)
	f := fixture{Host: w.hostID, Agent: c.agent, Ann: c.ann}
	ended := func(b signals.Block) {
		testenv.Eventually(t, b.ID+" has ended", func() bool { return jsonLines[signals.Block](t, w.cli("show", b.ID, "--json"))[0].Status.Finished() })
	}

	for session, profile := range map[string]string{"s": "default", "h": "host"} {
		c.cliAs(c.agent, "", "session", "open", session, "--profile", profile)
		w.cli("files", "put", session, w.beside("uploaded", "given\n"))
	}
	finished := c.reply("--session s --origin a-test", "echo made | tee made; echo warning >&2")[0]
	c.output(finished)
	names, err := testenv.Docker(w.engine, "inspect", "--format", `{{slice .Name 1}} {{index .Config.Labels "countersign.sandbox"}}`, w.awaitSandbox("session:s:"))
	require.NoError(t, err)
	f.Container, f.Sandbox, _ = strings.Cut(names, " ")
	f.Denied = c.reply("", "true")[0]
	c.cliAs(c.ann, "", "deny", f.Denied.ID, "--reason", "not now")
	ended(f.Denied)
	halted := commandLine{w, w.token(auth.Orchestrator), c.ann}.reply("", "python -c 'import os; os.setuid(0)'")[0]
	c.allow(halted)
	ended(halted)
	f.Waiting, f.Alone, f.Full = c.reply("--session h", "cat uploaded")[0], c.reply("--profile host", "echo alone")[0], c.reply("--profile full", "true")[0]
	f.Batch = c.reply(batchFlags, batchScripts...)
	c.allow(f.Batch[1])

	commands := []string{"session show s", "files ls s", "files ls h", "halts", "alerts", "token list", "audit log --all", "audit export " + finished.ID}
	for _, b := range append(f.Batch, finished, f.Denied, f.Waiting, f.Alone, f.Full) {
		commands = append(commands, "show "+b.ID)
	}
	testenv.Eventually(t, "the listings have caught up", func() bool {
		return strings.Count(w.cli("alerts", "--json")+w.cli("halts", "--json")+w.cli("audit", "log", "--json"), "\n") == 2+1+3
	})
	f.Answers, f.Head = ask(w, commands), jsonLines[struct{ Head string }](t, w.cli("audit", "verify", "--json"))[0].Head
	w.beside("export.json", w.cli("audit", "export", finished.ID))
	w.cli("backup", w.dir.Path("..", "backup.tar.gz"))
	require.NoError(t, w.stop(syscall.SIGTERM))
	_, err = os.Stat(w.dir.Path(workspace.Folder))
	f.Checkpointed = err == nil
	described, err := json.Marshal(f)
	require.NoError(t, err)
	w.beside("fixture.json", string(described))

	archive := filepath.Join("testdata", "releases", filepath.Base(filepath.Dir(*releaseExecutable))+".tar.gz")
	require.NoError(t, os.MkdirAll(filepath.Dir(archive), 0o755))
	output, err := exec.Command("tar", "-czf", archive, "--owner=0", "--group=0", "--numeric-owner", "--exclude=venv", "-C", w.dir.Path(".."),
		filepath.Base(string(w.dir)), "fixture.json", "export.json", "backup.tar.gz").CombinedOutput()
	require.NoError(t, err, "%s", output)
}
