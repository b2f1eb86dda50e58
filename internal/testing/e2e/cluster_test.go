package e2e

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// TestCluster is one test, since a cluster is slow to set up. Each part must leave it healthy, and with no container.
func TestCluster(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	m := newTeam(t, "host_timeout = \"8s\"\nmax_sandboxes = 2", "")
	for _, part := range []struct {
		name string
		test func(*team)
	}{
		{"sessions spread and stay, and files reach them", (*team).testSessions},
		{"blocks wait for room", (*team).testRoom},
		{"a halt on one host holds on the other", (*team).testHalt},
		{"an approval around the door is ignored", (*team).testAroundTheDoor},
		{"only the server reaches a worker", (*team).testLink},
		{"a bad start says why", (*team).testBadStarts},
		{"one host's engine halts the profile only there", (*team).testOneEngineFails},
		{"an absent host's blocks wait for it and never move", (*team).testDeadHost},
		{"a new key leaves old approvals and receipts good", (*team).testKeyRotation},
		{"a worker of another release is refused", (*team).testOtherRelease},
		{"an outside program's worker runs blocks on its added backend", (*team).testAddedBackend},
		{"a host drains", (*team).testDrain},
		{"with no host up, every kind of block raises an alert", (*team).testNoHost},
	} {
		passed := t.Run(part.name, func(own *testing.T) {
			m.t = own
			defer func() { m.t = t }()
			part.test(m)
			// Sandboxes are removed after their blocks have ended, and the next part may count containers or crash a host.
			for _, w := range m.workers {
				w.awaitNoContainers()
			}
		})
		require.True(t, passed)
	}
}

func (m *team) testSessions() {
	t := m.t
	names, on := []string{"a", "b", "c", "d"}, map[string][]string{}
	for _, name := range names {
		first := m.run("sh", "echo "+name+" > kept", name, signals.Succeeded)
		on[first.Host] = append(on[first.Host], name)
		contents := "only for " + name + strings.Repeat(".", 3<<20)
		_, err := m.operator.PutFile(m.ctx, name, "in put/ü #1", int64(len(contents)), strings.NewReader(contents))
		require.NoError(t, err)
		second := m.run("sh", "cat kept; head -c 10 in*/* | tee out", name, signals.Succeeded)
		assert.Equal(t, []string{first.Host, name + "\nonly for " + name}, []string{second.Host, second.Output})
		file, _, err := m.operator.GetFile(m.ctx, name, "in put/ü #1")
		require.NoError(t, err)
		back, err := io.ReadAll(file)
		require.NoError(t, errors.Join(err, file.Close()))
		assert.Equal(t, sha256.Sum256([]byte(contents)), sha256.Sum256(back))
		for _, event := range m.history(m.temporal.admin, signals.SessionID(name)) {
			assert.NotContains(t, event.String(), "only for")
		}
	}
	for _, w := range m.workers {
		assert.Len(t, on[w.hostID], 2)
		assert.Len(t, w.containers(), 2)
	}
	_, _, err := m.operator.GetFile(m.ctx, "a", "absent")
	assert.Equal(t, codes.NotFound, status.Code(err))
	assert.Contains(t, m.cli("files", "ls", "b"), "kept")
	m.moveFolder("b")
	lone := m.run("sh", "echo alone > f", "", signals.Succeeded)
	assert.Equal(t, "alone\n", m.cli("files", "get", lone.ID, "f", "-"))
	assert.Contains(t, m.cli("profiles"), "python")
	assert.Equal(t, signals.CauseBadProfile, m.submitAs(m.orchestrator, client.Request{Blocks: []code.Block{{Language: "sh", Code: "true"}}, Profile: "nope"})[0].Cause)

	// The block cannot end until its output has come through.
	b := m.submit("sh", "echo early; until [ -e /marks/seen ]; do sleep 0.05; done", "a")
	m.approve(b)
	b, err = m.orchestrator.Follow(m.ctx, b.ID, client.Following{}, func(signals.Piece) { _ = os.WriteFile(filepath.Join(m.marks, "seen"), nil, 0o644) })
	require.NoError(t, err)
	assert.Equal(t, signals.Succeeded, b.Status)
	m.close(names...)
}

// moveFolder uploads a folder to a session, and downloads it again.
func (m *team) moveFolder(session string) {
	local := m.t.TempDir()
	sh(m.t, local, "mkdir -p in/sub; echo x > in/sub/f")
	m.cli("files", "put", session, filepath.Join(local, "in"), "folder")
	m.cli("files", "get", session, "folder", filepath.Join(local, "out"))
	sh(m.t, local, "diff -r in out")
}

func (m *team) testRoom() {
	var blocks []signals.Block
	// Five on one host, since none takes room until it is approved.
	for w := m.workers[0]; len(blocks) < 5; {
		if b := m.submit("sh", mark("room")+untilReleased, ""); b.Host == w.hostID {
			blocks = append(blocks, b)
		} else {
			require.NoError(m.t, m.orchestrator.Cancel(m.ctx, b.ID))
		}
	}
	for _, b := range blocks {
		m.approve(b)
	}
	testenv.Eventually(m.t, "two run and three wait", func() bool { return m.runs("room") == 2 && m.host(m.workers[0]).Waiting == 3 })
	assert.Len(m.t, m.workers[0].containers(), 2)
	busy := []signals.Block{m.submit("sh", untilReleased, "x"), m.submit("sh", untilReleased, "y")}
	for _, b := range busy {
		assert.Equal(m.t, m.workers[1].hostID, b.Host)
		m.approve(b)
		m.awaitStatus(b, signals.Running)
	}

	testenv.Eventually(m.t, "both are full", func() bool { return m.host(m.workers[1]).Sandboxes == 2 })
	var late signals.Block
	run, err := m.sdkAs(auth.Orchestrator).ExecuteWorkflow(m.ctx, sdk.StartWorkflowOptions{ID: "late", TaskQueue: signals.TaskQueue}, signals.BlockWorkflow, signals.Submission{Language: "sh", Code: "true"})
	require.NoError(m.t, err)
	late.ID = run.GetID()
	testenv.Eventually(m.t, "the block waits to be placed", func() bool {
		described, err := m.temporal.admin.DescribeWorkflowExecution(m.ctx, late.ID, "")
		return err == nil && len(described.GetPendingActivities()) == 1 && described.GetPendingActivities()[0].GetLastHeartbeatTime() != nil
	})
	assert.Equal(m.t, signals.Preparing, m.get(late).Status)
	// An idle session gives up its room.
	for _, b := range busy {
		require.NoError(m.t, m.orchestrator.Cancel(m.ctx, b.ID))
	}
	testenv.Eventually(m.t, "the block is placed", func() bool { return m.get(late).Status == signals.Pending })
	m.approve(m.get(late))
	assert.Equal(m.t, m.workers[1].hostID, m.ends(late, signals.Succeeded).Host)
	m.close("x", "y")
	m.replay(map[string]string{"cluster-placed-late": late.ID, "cluster-session": signals.SessionID("x"), "cluster-host": payload.HostID(m.workers[0].hostID)})

	m.release()
	for _, b := range blocks {
		m.ends(b, signals.Succeeded)
	}
	m.workers[0].awaitNoContainers()
	require.NoError(m.t, os.Remove(filepath.Join(m.marks, "release")))
}

func (m *team) sdkAs(role auth.Role) sdk.Client {
	c, err := sdk.NewLazyClient(sdk.Options{
		HostPort: m.server().TemporalAddress, Namespace: clusterNamespace, Credentials: sdk.NewAPIKeyStaticCredentials(m.token(role)),
		ConnectionOptions: sdk.ConnectionOptions{TLSDisabled: true}, Logger: logging.SDK(zap.NewNop()),
	})
	require.NoError(m.t, err)
	m.t.Cleanup(c.Close)
	return c
}

func (m *team) testHalt() {
	here, there := m.sessionOn(m.workers[0]), m.sessionOn(m.workers[1])
	waiting := m.submit("sh", mark("halt"), there)
	m.run("python", "import os; os.setuid(0)", here, signals.Halted)
	_ = m.overseer.Approve(m.ctx, waiting.ID, signals.Decision{Digest: waiting.Digest}) // it may have ended already
	assert.Equal(m.t, signals.CauseSubmitterHalted, m.ends(waiting, signals.Skipped).Cause)
	assert.Equal(m.t, signals.CauseSubmitterHalted, m.submit("sh", mark("halt"), there).Cause)
	assert.Zero(m.t, m.runs("halt"))
	require.NoError(m.t, m.operator.Resume(m.ctx, signals.HaltSubmitter, "orchestrator"))
	m.run("sh", "true", there, signals.Succeeded)
	m.close(here, there)
}

func (m *team) testOneEngineFails() {
	t := m.t
	here, there := m.sessionOn(m.workers[0]), m.sessionOn(m.workers[1])
	starting, held := m.submit("sh", "true", here), m.submit("sh", "true", here)
	last := m.submit("sh", "true", there)
	m.engines[0].Stop()
	m.approve(starting)
	m.ends(starting, signals.Escalated)
	m.approve(held)
	m.awaitReason(held, "countersign resume")
	for _, session := range []string{there, "", "", "", "new-while-halted"} {
		assert.Equal(t, m.workers[1].hostID, m.run("sh", "true", session, signals.Succeeded).Host)
	}
	// The other fails too, and one command resumes both.
	m.engines[1].Stop()
	m.approve(last)
	m.ends(last, signals.Escalated)
	testenv.Eventually(t, "the halt names both", func() bool { return strings.Contains(m.cli("halts"), m.workers[0].hostID+","+m.workers[1].hostID) })
	for _, engine := range m.engines {
		engine.Start()
	}
	m.cli("resume", "--profile", "default")
	m.ends(held, signals.Succeeded)
	m.run("sh", "true", there, signals.Succeeded)
	m.close(here, there, "new-while-halted")
	m.replay(map[string]string{"cluster-held": held.ID, "cluster-halt": payload.HaltID(signals.HaltProfile, signals.DefaultProfile)})
}

func (m *team) testAroundTheDoor() {
	b := m.submit("sh", mark("around"), "")
	cmd := exec.Command(testenv.Tool(m.t, "temporal"), "workflow", "signal", "--address", m.temporal.addresses[0], "--workflow-id", b.ID, "--name", "approve", "--input", `{"digest": "`+b.Digest+`"}`)
	cmd.Env = append(os.Environ(), m.temporal.env()...)
	output, err := cmd.CombinedOutput()
	require.NoError(m.t, err, "%s", output)
	assert.Equal(m.t, signals.Pending, m.get(b).Status)
	assert.Regexp(m.t, `Ignored.*approve.*did not come through Countersign's door`, m.cli("show", b.ID))
	require.NoError(m.t, m.overseer.Deny(m.ctx, b.ID, ""))
	m.ends(b, signals.Denied)
	assert.Zero(m.t, m.runs("around"))
}

func (m *team) testLink() {
	t, w := m.t, m.workers[0]
	address := m.host(w).Address
	certificate := func(dir string) tls.Certificate {
		signer, err := auth.LoadSigner(dir)
		require.NoError(t, err)
		certificate, err := link.Certificate(signer)
		require.NoError(t, err)
		return certificate
	}
	own := certificate(m.dir.Path(auth.KeyFolder))
	_, err := link.Dial(w.hostID, address, own).Status(m.ctx)
	require.NoError(t, err)
	_, err = link.Dial(m.workers[1].hostID, address, own).Status(m.ctx)
	require.ErrorContains(t, err, "something else answers there")
	for _, other := range []tls.Certificate{{}, certificate(t.TempDir())} {
		_, err = link.Dial(w.hostID, address, other).Files(m.ctx, session.Selection{Session: "a"})
		require.ErrorContains(t, err, "does not trust")
	}
	probe := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}} //nolint:gosec // as a health check does
	response, err := probe.Get("https://" + address + "/readyz")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusOK, response.StatusCode)

	key, err := os.ReadFile(m.dir.Path(auth.KeyFolder, "signing.key"))
	require.NoError(t, err)
	assert.NotContains(t, w.stored(), strings.Split(string(key), "\n")[1])
	assert.NotContains(t, w.stored()+m.stored(), clusterAPIKey)
	assert.NoFileExists(t, w.dir.Path("tokens.json"))
}

func (m *team) testBadStarts() {
	address, fresh := m.temporal.addresses[0], m.t.TempDir()
	worker := func(more ...string) []string {
		return append([]string{"worker", "--data", fresh, "--keys", m.keys(), "--listen", "127.0.0.1:0", "--temporal-address", address}, more...)
	}
	for want, c := range map[string]struct {
		args []string
		env  string
	}{
		"refused the server's credentials": {worker(), "TEMPORAL_API_KEY=not-the-key"},
		"is a Countersign token":           {worker(), "TEMPORAL_API_KEY=" + m.token(auth.Operator)},
		`has no namespace "other"`:         {worker(), "TEMPORAL_NAMESPACE=other"},
		"certificate is valid for":         {worker(), "TEMPORAL_TLS_SERVER_NAME=other.test"},
		"private key":                      {args: worker("--data", string(m.dir))},
		"--keys is needed":                 {args: worker("--keys", "")},
		"is not host:port":                 {args: worker("--temporal-address", "https://temporal.test")},
		"cannot dial 0.0.0.0":              {args: worker("--advertise", "0.0.0.0")},
		"is a worker's":                    {args: []string{"token", "list", "--data", string(m.workers[0].dir)}},
		"belongs to `countersign worker`":  {args: []string{"serve", "--data", string(m.workers[0].dir)}},
		"belongs to `countersign serve --": {args: []string{"serve"}},
	} {
		cmd := m.command(c.args...)
		cmd.Env = slices.DeleteFunc(slices.Concat(cmd.Env, m.temporal.env(), []string{c.env}), func(s string) bool { return s == "" })
		output, err := cmd.CombinedOutput()
		require.Error(m.t, err, want)
		assert.Contains(m.t, string(output), want)
	}

	diagnosis, _ := m.workers[0].command("doctor").CombinedOutput()
	assert.Regexp(m.t, `WARN +waiting blocks +not checked`, string(diagnosis), "a worker is not at fault for being checked without its cluster's address")

	// A worker's directory belongs with the namespace that it first joined.
	w := m.workers[0]
	require.NoError(m.t, w.stop(syscall.SIGTERM))
	binding, err := os.ReadFile(w.dir.Path("binding.json"))
	require.NoError(m.t, err)
	require.NoError(m.t, os.WriteFile(w.dir.Path("binding.json"), regexp.MustCompile(`"namespace": ?"`).ReplaceAll(binding, []byte("${0}other-")), 0o600))
	cmd := w.command(append([]string{"worker"}, w.flags...)...)
	cmd.Env = append(cmd.Env, w.env...)
	output, _ := cmd.CombinedOutput()
	assert.Contains(m.t, string(output), "belongs with another Temporal namespace")
	require.NoError(m.t, os.WriteFile(w.dir.Path("binding.json"), binding, 0o600))
	m.startWorker(w)
}

func (m *team) testDeadHost() {
	t, dead := m.t, m.workers[0]
	busy, idle, elsewhere := m.sessionOn(dead), m.sessionOn(dead), m.sessionOn(m.workers[1])
	running := m.submit("sh", "touch kept\n"+mark("running")+untilReleased, busy)
	m.approve(running)
	m.awaitRun("running")
	m.awaitStatus(running, signals.Running)
	pending, approved := m.submit("sh", mark("moved"), idle), m.submit("sh", mark("moved"), idle)
	dead.crash()
	m.awaitHost(dead, signals.HostDown)
	m.approve(approved)

	m.run("sh", "true", elsewhere, signals.Succeeded)
	assert.Equal(t, m.workers[1].hostID, m.run("sh", "true", "", signals.Succeeded).Host)
	_, err := m.operator.Files(m.ctx, busy)
	require.ErrorContains(t, err, "does not answer")
	m.awaitReason(approved, "waits for its host")
	assert.Equal(t, signals.AlertHost, m.awaitAlertSaying(dead.hostID).Kind)
	assert.Equal(t, signals.RanMaybe, m.ends(running, signals.Unknown).Ran)
	m.awaitAlert(running.ID + ".unknown")
	assert.Contains(t, m.fetch("/metrics", http.StatusOK), `countersign_hosts{state="down"} 1`)

	assert.Zero(t, m.runs("moved"))
	assert.Len(t, dead.containers(), 1)
	m.release()
	m.startWorker(dead)
	assert.Equal(t, "kept\n", m.run("sh", "ls", busy, signals.Succeeded).Stdout, "the session has waited for its host")
	m.approve(pending)
	for _, b := range []signals.Block{approved, pending} {
		assert.Equal(t, dead.hostID, m.ends(b, signals.Succeeded).Host)
	}
	assert.Equal(t, []int{1, 2}, []int{m.runs("running"), m.runs("moved")})
	m.replay(map[string]string{"cluster-host-died": running.ID, "cluster-host-away": approved.ID})
	m.close(busy, idle, elsewhere)
	m.replay(map[string]string{"cluster-session-host-died": signals.SessionID(busy)})
}

func (m *team) testKeyRotation() {
	before := m.submit("sh", "true", "")
	m.cli("key", "rotate")
	m.shareKeys()
	require.NoError(m.t, m.stop(syscall.SIGTERM))
	m.start()
	m.approve(before)
	m.ends(before, signals.Succeeded)
	assert.Contains(m.t, m.cli("audit", "verify"), "receipts")

	hosts, keys := map[string]bool{}, map[string]bool{}
	for line := range strings.Lines(m.cli("audit", "log", "--all", "--json")) {
		receipt, err := audit.ParseReceipt([]byte(line))
		require.NoError(m.t, err)
		if keys[receipt.Signature.KeyID] = true; receipt.Ran == signals.RanYes {
			hosts[m.get(signals.Block{ID: receipt.ID}).Host] = true
		}
	}
	assert.Equal(m.t, []int{2, 2}, []int{len(hosts), len(keys)}, "one chain has both hosts and both keys")
}

func (m *team) testDrain() {
	w := m.workers[0]
	session := m.sessionOn(w)
	b := m.submit("sh", "true", session)
	drain := w.command("worker", "--drain")
	require.NoError(m.t, drain.Start())
	defer drain.Process.Kill() //nolint:errcheck // it has ended, unless the test failed
	m.awaitHost(w, signals.HostDraining)
	for range 4 {
		assert.Equal(m.t, m.workers[1].hostID, m.run("sh", "true", "", signals.Succeeded).Host)
	}
	m.approve(b)
	assert.Equal(m.t, w.hostID, m.ends(b, signals.Succeeded).Host)
	m.close(session)
	require.NoError(m.t, drain.Wait())
	require.NoError(m.t, w.serve.Wait())
	w.serve = nil
	m.awaitHost(w, "")
	assert.Empty(m.t, w.containers())
}

func (m *team) testNoHost() {
	w := m.workers[1]
	w.crash()
	m.awaitHost(w, signals.HostDown)
	for _, session := range []string{"", "new"} {
		b := m.submit("sh", "true", session)
		assert.Equal(m.t, []any{signals.Escalated, signals.CauseHostUnavailable}, []any{b.Status, b.Cause})
		m.awaitAlert(b.ID + ".escalated")
	}
	m.startWorker(w)
	m.run("sh", "true", "new", signals.Succeeded)
	m.close("new")
}
