package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

// serveFrom runs a block on a server started from another executable, far from the checkout and with no cached guest.
func serveFrom(t *testing.T, executable string, env ...string) {
	w := prepareWorld(t, "", "", "")
	w.executable, w.env = executable, append(env, "XDG_CACHE_HOME="+t.TempDir())
	w.start()
	assert.Equal(t, "42\n", w.run("python", "print(6 * 7)", "", signals.Succeeded).Output)
}

func TestInstalledFromGit(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Image(t)
	if _, err := os.Stat("../../../.git"); err != nil {
		testenv.Missing(t, "this is not a git checkout")
	}
	checkout, err := filepath.Abs("../../..")
	require.NoError(t, err)
	dir := t.TempDir()
	sh(t, dir, `git clone --quiet "file://$1" src; (cd src; GOBIN="$2" go install -ldflags='-s -w' ./cmd/countersign); rm -rf src`, checkout, dir)
	serveFrom(t, filepath.Join(dir, "countersign"), "GOCACHE="+sh(t, dir, "go env GOCACHE"))
}

func TestInstalledFromAnArchiveWithNoGo(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Image(t)
	dir := t.TempDir()
	sh(t, "../../..", `make dist VERSION=v0.0.0-test DIST="$1" PLATFORMS="$2"`, dir, runtime.GOOS+"/"+runtime.GOARCH)
	assert.Contains(t, sh(t, dir, `sha256sum --check SHA256SUMS; tar --strip-components=1 -xzf ./*.tar.gz; ./countersign version`), "countersign v0.0.0-test")
	for _, name := range []string{"CHANGELOG.md", "examples/reply.md", "clients/python/pyproject.toml", "clients/typescript/package.json"} {
		assert.FileExists(t, filepath.Join(dir, name), "the manual has its reader use it")
	}
	serveFrom(t, filepath.Join(dir, "countersign"), "PATH="+t.TempDir())
}

func TestTheExampleOrchestrator(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	example := filepath.Join(t.TempDir(), "example")
	sh(t, "../../..", `go build -o "$1" ./examples/orchestrator`, example)
	var output strings.Builder
	cmd := exec.CommandContext(w.ctx, example)
	cmd.Env, cmd.Stdout, cmd.Stderr = w.command().Env, &output, &output
	require.NoError(t, cmd.Start())
	w.approve(w.awaitPending())
	require.NoError(t, cmd.Wait(), "%s", &output)
	assert.Contains(t, output.String(), `succeeded: "42\n"`)
}

func (w *world) awaitPending() signals.Block {
	var pending []signals.Entry
	testenv.Eventually(w.t, "a block is pending", func() bool {
		pending, _, _ = w.overseer.List(w.ctx, client.Filter{Status: signals.Pending}, 1)
		return len(pending) > 0
	})
	return w.get(signals.Block{ID: pending[0].ID})
}
