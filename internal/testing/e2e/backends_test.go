package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/azuretest"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func (w *world) submitTo(profile, language, code, session string) signals.Block {
	w.t.Helper()
	request := one(language, code, session)
	request.Profile = profile
	return w.submitAs(w.orchestrator, request)[0]
}

func TestANotebookSession(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "notebook = true")
	w.run("python", "x = 41", "s", signals.Succeeded)
	assert.Equal(t, "42\n", w.run("python", "x + 1", "s", signals.Succeeded).Output)
	assert.Equal(t, "figure-1.png", w.run("python", "import matplotlib.pyplot as plt; plt.plot([x]);", "s", signals.Succeeded).Files[0].Name)
	_, err := w.orchestrator.RestartSession(w.ctx, "s")
	require.NoError(t, err)
	assert.Contains(t, w.run("python", "x", "s", signals.Failed).Stderr, "NameError")
	assert.Contains(t, w.run("python", "import os; os._exit(0)", "s", signals.Failed).Reason, "variables are gone")
}

func TestTheHostRunsNothingWithoutBothAuthorisations(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		testenv.Skip(t, "the local backend needs Linux")
	}
	testenv.Tool(t, "python3")
	const key, profile, flag = "allow_unsandboxed = true", "[profiles.host]\nbackend = \"local\"", "--allow-unsandboxed"
	w := prepareWorld(t, "unix://"+t.TempDir()+"/absent.sock", "", "")
	onHost := "echo x >> '" + w.marks + "/n'\n"
	script := filepath.Join(t.TempDir(), "script.sh")
	require.NoError(t, os.WriteFile(script, []byte(onHost), 0o600))
	serve := []string{"serve", "--listen", "127.0.0.1:0", "--temporal-listen", "127.0.0.1:0"}
	for _, c := range []struct {
		settings, profile string
		args              []string
		says              string
	}{
		{"", profile, append(serve, flag), "needs allow_unsandboxed = true"},
		{key, profile, serve, flag},
		{key, profile, []string{"run", script, "--profile", "host"}, flag},
		{key, profile, []string{"serve", flag, "--listen", "0.0.0.0:0"}, "beyond loopback"},
		{key, `backend = "local"`, append(serve, flag), "profiles.default"},
	} {
		w.configure(c.settings, c.profile)
		output, err := w.command(c.args...).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(output), c.says)
	}

	w.configure(key, profile)
	w.flags = []string{flag}
	w.start()
	w.ends(w.submit("sh", onHost, ""), signals.Escalated) // Docker is away, and the host is no fallback
	assert.Zero(t, w.runs("n"))

	b := w.submitTo("host", "sh", "touch kept; env > '"+w.marks+"/env'; setsid sleep 999 & echo $! > '"+w.marks+"/pid'\n"+onHost+"sleep 999", "s")
	assert.Contains(t, w.cli("show", b.ID), "UNSANDBOXED")
	w.approve(b)
	w.awaitRun("n")
	env, err := os.ReadFile(filepath.Join(w.marks, "env"))
	require.NoError(t, err)
	assert.NotRegexp(t, "canary|COUNTERSIGN_", string(env))
	text, err := os.ReadFile(filepath.Join(w.marks, "pid"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)

	w.crash()
	testenv.Eventually(t, "no process is left", func() bool { return syscall.Kill(pid, 0) != nil })
	w.start()
	assert.True(t, w.ends(b, signals.Unknown).Sandbox.Unsandboxed)
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Output)
	assert.Equal(t, 1, w.runs("n"))
	_, err = w.orchestrator.CloseSession(w.ctx, "s")
	require.NoError(t, err)
	left, err := os.ReadDir(w.dir.Path("local"))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAzureFaultsEndInATrueStatus(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	pool := azuretest.Start(t)
	profile := func(name, more string) string {
		return fmt.Sprintf("[profiles.%s]\nbackend = \"azure\"\n%s\nazure = { endpoint = %q, egress = \"disabled\", credential = \"azure-cli\" }\n", name, more, pool.Endpoint)
	}
	w := prepareWorld(t, "", "", profile("pool", "")+profile("cells", "notebook = true")+profile("off", "checkpoints = false"))
	w.env = pool.Env()
	w.start()
	run := func(profile, code, session string) signals.Block {
		b := w.submitTo(profile, "python", code, session)
		w.approve(b)
		b, err := w.overseer.Wait(w.ctx, b.ID)
		require.NoError(t, err)
		return b
	}
	first := run("pool", "import os; print(os.environ)", "s")
	require.Equal(t, signals.Succeeded, first.Status, first.Reason)
	assert.Regexp(t, "(?s)none, as the operator declares.*not detected", w.cli("show", first.ID))
	assert.Equal(t, signals.CauseBadLanguage, w.submitTo("pool", "sh", "true", "").Cause)
	assert.Equal(t, signals.CauseBadCode, w.submitTo("pool", "python", strings.Repeat("#", 100<<10), "").Cause)

	run("cells", "x = 41", "notebook")
	assert.Equal(t, "42\n", run("cells", "x + 1", "notebook").Output)

	// A session that Azure replaced gets its files back, or else runs nothing more.
	run("off", "pass", "unsaved")
	run("pool", "open('f', 'w').write('kept')", "s")
	w.saved("s")
	waiting := w.submitTo("off", "python", fmt.Sprintf("open(%q, 'a').write('x\\n')", filepath.Join(w.marks, "replaced")), "unsaved")
	pool.ReplaceSessions()
	w.approve(waiting)
	assert.Equal(t, signals.CauseSandboxLost, w.ends(waiting, signals.Skipped).Cause)
	assert.Zero(t, w.runs("replaced"))
	assert.Equal(t, "kept\n", run("pool", "print(open('f').read())", "s").Output)
	w.shuffle("pool", "[0o700, 0o755, 0o777]", 10, func(*rand.Rand) { pool.ReplaceSessions() })

	for name, fault := range map[string]azuretest.Fault{
		"503": {Status: 503}, "503-after": {Status: 503, After: true}, "429": {Status: 429}, "dropped-after": {Drop: true, After: true},
		"redirect": {Status: 307}, "expired": {ExpireToken: true},
	} {
		pool.FailBlock(fault)
		b := run("pool", fmt.Sprintf("open(%q, 'a').write('x\\n')", filepath.Join(w.marks, name)), "s")
		want := []any{signals.Escalated, signals.RanNo, 0}
		if fault.After {
			want = []any{signals.Succeeded, signals.RanYes, 1}
		}
		assert.Equal(t, want, []any{b.Status, b.Ran, w.runs(name)}, "%s: %s", name, b.Reason)
		assert.Equal(t, !fault.After, w.operator.Resume(w.ctx, signals.HaltProfile, "pool") == nil, "%s: a failure before the run halts the profile", name)
	}

	doctor := w.command("doctor")
	doctor.Env = append(doctor.Env, pool.Env()...)
	report, _ := doctor.CombinedOutput()
	assert.Regexp(t, "ok +egress pool", string(report))
	for _, hidden := range append(pool.Identifiers(), pool.Token) {
		assert.False(t, strings.Contains(w.stored()+string(report), hidden), "a token or session identifier was stored")
	}
}
