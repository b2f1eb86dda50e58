package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// testAddedBackend has one host run examples/backend, an outside program that adds a backend with no guarantees.
func (m *team) testAddedBackend() {
	t := m.t
	example := filepath.Join(t.TempDir(), "example")
	sh(t, filepath.Join(repository, "examples/backend"), `go build -ldflags='-s -w' -o "$1" .`, example)
	assert.NotContains(t, sh(t, ".", `go version -m "$1"`, example), "go.temporal.io/server")

	w := prepareWorld(t, m.engines[0].Host, "", "")
	w.executable, w.marks, w.env = example, m.marks, m.workers[0].env
	w.flags = []string{"--data", string(w.dir), "--keys", m.keys(), "--listen", "127.0.0.1:0"}
	refusal := func(flags ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, example, append(flags, w.flags...)...)
		cmd.Env = append(w.command().Env, w.env...)
		output, err := cmd.CombinedOutput()
		require.Error(t, err)
		return string(output)
	}
	profile := fmt.Sprintf("[profiles.host]\nbackend = \"folder\"\nenv = { MARKS = %q }\noptions = { python = %q }", m.marks, testenv.Tool(t, "python3"))
	w.configure("", profile)
	assert.Contains(t, refusal("--allow-unsandboxed"), "needs allow_unsandboxed = true")
	w.configure("allow_unsandboxed = true", profile)
	assert.Contains(t, refusal(), "allow that with --allow-unsandboxed")

	// The example has no subcommand, so startWorker cannot start it.
	w.launch("--allow-unsandboxed")
	testenv.Eventually(t, "the example has joined", func() bool {
		require.NotContains(t, w.log(), "\ncountersign: ")
		return m.host(w).State == signals.HostUp
	})
	request := one("python", `import os
print("x", file=open(os.environ["MARKS"] + "/added", "a"))
print(6 * 7)`, "")
	request.Profile = "host"
	assert.Equal(t, []string{"default"}, m.host(w).Profiles, "the server has not consented")
	assert.Equal(t, signals.CauseBadProfile, m.submitAs(m.orchestrator, request)[0].Cause)

	usualFlags := m.flags
	restartServer := func(flags []string, hosts ...*world) {
		require.NoError(t, m.stop(syscall.SIGTERM))
		m.flags = flags
		m.start()
		for _, host := range slices.Concat(m.workers, hosts) {
			m.awaitHost(host, signals.HostUp)
		}
	}
	restartServer(slices.Concat(usualFlags, []string{"--allow-unsandboxed"}), w)
	assert.Equal(t, []string{"default", "host"}, m.host(w).Profiles)

	b := m.submitAs(m.orchestrator, request)[0]
	require.Equal(t, signals.Pending, b.Status, b.Reason)
	shown := m.cli("show", b.ID)
	for _, warning := range []string{"UNSANDBOXED", "This backend does not block the network", "The operator added this backend"} {
		assert.Contains(t, shown, warning)
	}
	assert.Zero(t, m.runs("added"))
	m.approve(b)
	b = m.ends(b, signals.Succeeded)
	assert.Equal(t, []string{w.hostID, "42\n"}, []string{b.Host, b.Output})

	// The ordinary command drains it, through the data directory.
	w.executable = ""
	w.cli("worker", "--drain")
	require.NoError(t, w.serve.Wait())
	w.serve = nil
	m.awaitHost(w, "")
	assert.Equal(t, 1, m.runs("added"))
	restartServer(usualFlags)
}
