//go:build linux

package local_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/backends/local"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func options(t *testing.T, settings string) local.Options {
	if exec.Command(testenv.Tool(t, "python3"), "-c", "import ensurepip").Run() != nil {
		testenv.Missing(t, "python3 cannot make a virtual environment: install python3-venv")
	}
	c, err := config.Parse("allow_unsandboxed = true\n[profiles.host]\nbackend = \"local\"\n"+settings, t.TempDir(), "")
	require.NoError(t, err)
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	return local.Options{Settings: c.Profiles["host"].Settings(), Venv: c.Profiles["host"].Venv, Dir: t.TempDir(), CacheDir: filepath.Join(cache, "countersign"), Lease: time.Hour, AllowUnsandboxed: true}
}

func TestConformance(t *testing.T) {
	backend := local.New(options(t, ""))
	backendtest.Run(t, backend)
	backendtest.RunOptional(t, backend)
}

func TestTheEnvironmentIsTheSandboxsOwnOrTheOperators(t *testing.T) {
	o := options(t, "")
	b := backendtest.NewBox(t, local.New(o), "")
	assert.Regexp(t, "^"+o.Dir+"/.*/venv/bin/python\n"+o.Dir+"/.*/venv/bin/pip\n$", b.Must("sh", "command -v python; command -v pip"))

	venv := t.TempDir()
	require.NoError(t, exec.Command("python3", "-m", "venv", "--without-pip", venv).Run())
	b = backendtest.NewBox(t, local.New(options(t, fmt.Sprintf("venv = %q", venv))), "")
	assert.Equal(t, venv+"\n", b.Must("python", "import sys; print(sys.prefix)"))
}

func TestWithoutConsentItOnlyCleansUp(t *testing.T) {
	o := options(t, "")
	b := backendtest.NewBox(t, local.New(o), "")
	o.AllowUnsandboxed = false
	refusing := local.New(o)
	_, resolveErr := refusing.Resolve(t.Context())
	_, createErr := refusing.Create(t.Context(), backends.Spec{ID: "block:x"})
	_, attachErr := refusing.Attach(t.Context(), b.Spec)
	for _, err := range []error{resolveErr, createErr, attachErr} {
		assert.ErrorContains(t, err, "--allow-unsandboxed")
	}
	listed, err := refusing.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{b.Spec.ID}, listed)
}

func TestNoProcessOutlivesAKilledGuest(t *testing.T) {
	b := backendtest.NewBox(t, local.New(options(t, "")), "")
	b.Begin(backends.Run{Language: "sh", Code: "setsid sleep 999 & echo $PPID $$ $! > p; mv p pids; sleep 999"})
	b.AwaitFile("pids")
	text, err := b.Read("pids")
	require.NoError(t, err)
	var guest, shell, child int
	_, err = fmt.Sscan(text, &guest, &shell, &child)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(guest, syscall.SIGKILL))
	for _, pid := range []int{shell, child} {
		testenv.Eventually(t, "the process is gone", func() bool {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return len(command) == 0
		})
	}
}
