// Package e2e tests the whole product: real countersign processes, their
// embedded Temporal server, and a real Docker engine.
package e2e

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"
	sdk "go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/cli"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// repository is the root of the checkout.
const repository = "../../.."

// TestMain puts this binary on PATH as "countersign", so that it is linked once.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"countersign": func() { os.Exit(cli.Main()) }, "temporal-on-postgres": temporalOnPostgres})
}

// world is one data directory, and the server that runs on it.
type world struct {
	t   *testing.T
	ctx context.Context
	dir datadir.Dir
	// marks is a host folder that blocks of the default profile can write to, as /marks.
	marks  string
	engine string
	hostID string
	// executable, flags and env change how the server is started.
	executable string
	flags, env []string
	serve      *exec.Cmd
	// temporal is nil unless the server is in front of a cluster.
	temporal *temporalCluster

	orchestrator, overseer, operator *client.Client
}

// newWorld starts a server. The settings come before the default profile's table, and more of that may follow as profile.
func newWorld(t *testing.T, settings, profile string) *world {
	w := prepareWorld(t, "", settings, profile)
	w.start()
	return w
}

// prepareWorld makes a data directory whose host ID is known, and starts nothing.
func prepareWorld(t *testing.T, engine, settings, profile string) *world {
	w := emptyWorld(t, engine, settings, profile)
	require.NoError(t, w.dir.Create())
	hostLedger, err := ledger.Open(w.dir.Path(ledger.File))
	require.NoError(t, err)
	w.hostID = hostLedger.HostID
	require.NoError(t, hostLedger.Close())
	return w
}

// emptyWorld makes a data directory that holds only a configuration, so that any release can start on it.
func emptyWorld(t *testing.T, engine, settings, profile string) *world {
	testenv.Image(t)
	root := t.TempDir()
	w := &world{t: t, ctx: t.Context(), dir: datadir.Dir(filepath.Join(root, "data #1?")), marks: filepath.Join(root, "marks"), engine: engine}
	require.NoError(t, os.Mkdir(w.marks, 0o777))
	require.NoError(t, os.Chmod(w.marks, 0o777))
	require.NoError(t, os.Mkdir(string(w.dir), 0o700))
	w.configure(settings, profile)
	t.Cleanup(func() {
		w.crash()
		for _, id := range append(w.containers(), w.parsers()...) {
			_, _ = testenv.Docker(w.engine, "rm", "--force", "--volumes", id)
		}
		if log := w.log(); t.Failed() {
			t.Logf("the end of the server's log:\n%s", log[max(len(log)-6000, 0):])
		}
	})
	return w
}

// part runs a subtest on a world that it shares with others, one after another.
func (w *world) part(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(own *testing.T) {
		w.t = own
		defer func() { w.t = t }()
		test(own)
	})
}

func (w *world) configure(settings, profile string) {
	text := fmt.Sprintf("docker.host = %q\n%s\n[profiles.default]\nimage = %q\nmounts = [{ source = %q, target = \"/marks\", writable = true }]\n%s\n",
		w.engine, settings, testenv.Image(w.t), w.marks, profile)
	require.NoError(w.t, os.WriteFile(w.dir.Path("countersign.toml"), []byte(text), 0o600))
}

// command is a countersign command on this world's directory.
func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(w.executable, "countersign"), args...)
	cmd.Env = append(os.Environ(), "COUNTERSIGN_DATA="+string(w.dir), "COUNTERSIGN_ADDRESS=", "COUNTERSIGN_TOKEN=", "COUNTERSIGN_CONFIG=", "COUNTERSIGN_IMAGE=")
	return cmd
}

// cli runs a command that must succeed, and returns its stdout.
func (w *world) cli(args ...string) string {
	w.t.Helper()
	cmd := w.command(args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(w.t, err, "%s", &stderr)
	return string(stdout)
}

// launch starts the world's long-running command.
func (w *world) launch(args ...string) {
	log, err := os.OpenFile(w.dir.Path("..", "serve.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(w.t, err)
	defer log.Close()
	w.serve = w.command(append(args, w.flags...)...)
	w.serve.Env, w.serve.Stderr = append(append(w.serve.Env, "FOO_DSN=canary"), w.env...), log
	require.NoError(w.t, w.serve.Start())
}

// tryToStart starts the server, or returns why it refused.
func (w *world) tryToStart() (refusal string) {
	w.t.Helper()
	before := len(w.log())
	w.launch("serve", "--listen", "127.0.0.1:0", "--temporal-listen", "127.0.0.1:0")
	testenv.Eventually(w.t, "the server is up, or has refused", func() bool {
		_, refusal, _ = strings.Cut(w.log()[before-1:], "\ncountersign: ")
		server, up := w.dir.Server()
		return refusal != "" || up && server.PID == w.serve.Process.Pid
	})
	if refusal != "" {
		w.crash()
	}
	return refusal
}

func (w *world) start() {
	w.t.Helper()
	require.Empty(w.t, w.tryToStart())
	if w.orchestrator == nil {
		w.orchestrator, w.overseer, w.operator = w.dial(w.token(auth.Orchestrator)), w.dial(w.token(auth.Overseer)), w.dial(w.token(auth.Operator))
	}
	for _, c := range []*client.Client{w.orchestrator, w.overseer, w.operator} {
		testenv.Eventually(w.t, "the clients reconnect", func() bool {
			_, err := c.Halts(w.ctx)
			return err == nil
		})
	}
}

func (w *world) stop(signal syscall.Signal) (err error) {
	if w.serve != nil {
		_ = w.serve.Process.Signal(signal)
		err, w.serve = w.serve.Wait(), nil
	}
	return err
}

func (w *world) crash() { _ = w.stop(syscall.SIGKILL) }

func (w *world) log() string {
	data, _ := os.ReadFile(w.dir.Path("..", "serve.log"))
	return "\n" + string(data)
}

func (w *world) token(role auth.Role) string {
	token, err := auth.OpenTokens(w.dir).Default(role)
	require.NoError(w.t, err)
	return token
}

func (w *world) newToken(name string, roles ...auth.Role) string {
	token, err := auth.OpenTokens(w.dir).Add(name, roles)
	require.NoError(w.t, err)
	return token
}

func (w *world) dial(token string) *client.Client {
	c, err := client.Dial(client.Target{Dir: w.dir, Token: token})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { c.Close() })
	return c
}

func (w *world) server() datadir.Server {
	server, up := w.dir.Server()
	require.True(w.t, up)
	return server
}

// behindTheDoor is a Temporal client with every right.
func (w *world) behindTheDoor() sdk.Client {
	if w.temporal != nil {
		return w.temporal.admin
	}
	settings, err := embedded.AdminTLS(w.dir.Path("temporal"))
	require.NoError(w.t, err)
	c, err := sdk.NewLazyClient(sdk.Options{HostPort: w.server().Upstream, ConnectionOptions: sdk.ConnectionOptions{TLS: settings}, Logger: logging.SDK(zap.NewNop())})
	require.NoError(w.t, err)
	w.t.Cleanup(c.Close)
	return c
}

func (w *world) namespace() string {
	if w.temporal != nil {
		return clusterNamespace
	}
	return embedded.Namespace
}

// containers lists the host's containers, apart from its parsers, which stay between blocks.
func (w *world) containers() []string { return w.listContainers(false) }
func (w *world) parsers() []string    { return w.listContainers(true) }

func (w *world) listContainers(parsers bool) (ids []string) {
	list, err := testenv.Docker(w.engine, "ps", "--all", "--format", `{{.ID}} {{.Label "countersign.sandbox"}}`, "--filter", "label=countersign.host="+w.hostID)
	for line := range strings.Lines(list) {
		if id, sandbox, _ := strings.Cut(line, " "); err == nil && strings.HasPrefix(sandbox, "parser:") == parsers {
			ids = append(ids, id)
		}
	}
	return ids
}

func (w *world) awaitNoContainers() {
	w.t.Helper()
	testenv.Eventually(w.t, "no container is left", func() bool { return len(w.containers()) == 0 })
}

func (w *world) awaitNoVolumes() {
	w.t.Helper()
	testenv.Eventually(w.t, "no volume is left", func() bool {
		names, err := testenv.Docker(w.engine, "volume", "ls", "--quiet", "--filter", "label=countersign.host="+w.hostID)
		return err == nil && strings.TrimSpace(names) == ""
	})
}

// mark is shell code that counts a run of itself, independently of the ledger.
func mark(name string) string { return "echo x >> /marks/" + name + "\n" }

// untilReleased is shell code that waits for release.
const untilReleased = "until [ -e /marks/release ]; do sleep 0.05; done\n"

func (w *world) release() {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.marks, "release"), nil, 0o644))
}

func (w *world) runs(name string) int {
	data, _ := os.ReadFile(filepath.Join(w.marks, name))
	return bytes.Count(data, []byte("\n"))
}

func (w *world) awaitRun(name string) {
	w.t.Helper()
	testenv.Eventually(w.t, name+" runs", func() bool { return w.runs(name) > 0 })
}

func one(language, source, session string) client.Request {
	return client.Request{Blocks: []code.Block{{Language: language, Code: source}}, Session: session}
}

func (w *world) submitAs(c *client.Client, r client.Request) []signals.Block {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, testenv.Patience)
	defer cancel()
	blocks, err := c.Submit(ctx, r)
	require.NoError(w.t, err)
	return blocks
}

func (w *world) submit(language, code, session string) signals.Block {
	w.t.Helper()
	return w.submitAs(w.orchestrator, one(language, code, session))[0]
}

func (w *world) approve(b signals.Block) {
	w.t.Helper()
	require.NoError(w.t, w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}), b.Reason)
}

// ends waits for a block, which must end with the given status.
func (w *world) ends(b signals.Block, status signals.Status) signals.Block {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, testenv.Patience)
	defer cancel()
	b, err := w.overseer.Wait(ctx, b.ID)
	require.NoError(w.t, err)
	require.Equal(w.t, status, b.Status, "%s\n%.2000s", b.Reason, b.Output)
	return b
}

// run takes a block through its approval to the given status.
func (w *world) run(language, code, session string, status signals.Status) signals.Block {
	w.t.Helper()
	b := w.submit(language, code, session)
	w.approve(b)
	return w.ends(b, status)
}

func (w *world) get(b signals.Block) signals.Block {
	w.t.Helper()
	b, err := w.overseer.Get(w.ctx, b.ID)
	require.NoError(w.t, err)
	return b
}

// awaitQueued waits until an approved block says what it waits for, and returns that.
func (w *world) awaitQueued(b signals.Block) string {
	w.t.Helper()
	testenv.Eventually(w.t, b.ID+" waits for its turn", func() bool {
		b = w.get(b)
		require.Contains(w.t, []signals.Status{signals.Pending, signals.Approved}, b.Status, b.Reason)
		return b.Status == signals.Approved && b.Ran == signals.RanNo && b.Reason != ""
	})
	return b.Reason
}

func (w *world) awaitStatus(b signals.Block, status signals.Status) signals.Block {
	w.t.Helper()
	testenv.Eventually(w.t, b.ID+" is "+string(status), func() bool {
		b = w.get(b)
		return b.Status == status
	})
	return b
}

func (w *world) awaitAlert(id string) (found signals.Alert) {
	w.t.Helper()
	testenv.Eventually(w.t, "the alert "+id+" is listed", func() bool {
		alerts, _ := w.operator.Alerts(w.ctx, client.AlertFilter{}, 1000)
		for _, found = range alerts {
			if found.ID == id {
				return true
			}
		}
		return false
	})
	return found
}

// stored returns every byte that the server keeps, its log included and its token files aside.
func (w *world) stored() string {
	all := w.log()
	require.NoError(w.t, filepath.WalkDir(string(w.dir), func(path string, entry fs.DirEntry, err error) error {
		if path == w.dir.Path(workspace.Folder) { // where files' contents belong
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() && filepath.Base(filepath.Dir(path)) != "tokens" {
			data, _ := os.ReadFile(path)
			all += string(data)
		}
		return err
	}))
	return all
}
