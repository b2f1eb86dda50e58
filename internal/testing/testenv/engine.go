package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Engine is a Docker engine that belongs to one test, which may restart it.
// It has the test image, and gVisor as the runtime "runsc" if that is installed.
type Engine struct {
	Host string

	t       testing.TB
	dir     string
	process *exec.Cmd
}

// StartEngine starts a private engine, which needs root.
func StartEngine(t testing.TB) *Engine {
	t.Helper()
	Image(t)
	Tool(t, "dockerd")
	if os.Getuid() != 0 {
		Missing(t, "a private Docker engine needs root")
	}
	dir, err := os.MkdirTemp("", "engine") // short, since sockets go in it
	require.NoError(t, err)
	e := &Engine{Host: "unix://" + filepath.Join(dir, "docker.sock"), t: t, dir: dir}
	t.Cleanup(func() {
		e.Stop()
		_ = exec.Command("umount", filepath.Join(dir, "exec/netns/default")).Run()
		_ = os.RemoveAll(dir)
	})
	settings := "{}"
	if runsc, err := exec.LookPath("runsc"); err == nil {
		settings = `{"runtimes": {"runsc": {"path": "` + runsc + `", "runtimeArgs": ["--network=none"]}}}`
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "daemon.json"), []byte(settings), 0o600))
	e.Start()
	// A copy without Python's packages other than pip, which are most of its size.
	output, err := exec.Command("sh", "-c", `docker run --rm --network none --log-driver none --entrypoint sh "$0" -c '
		cd /; tar c --exclude="*-packages/[!p]*" --exclude="*-packages/p[!i]*" --exclude=usr/share --exclude=usr/include --exclude=usr/lib/gcc \
			--exclude="*.a" $(ls -d bin etc lib lib64 sbin usr 2>/dev/null)' | docker --host "$1" import - "$0"`, image, e.Host).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return e
}

// Start starts the engine, and returns once it answers.
func (e *Engine) Start() {
	in := func(name string) string { return filepath.Join(e.dir, name) }
	log, err := os.OpenFile(in("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(e.t, err)
	defer log.Close()
	e.process = exec.Command("dockerd", "--config-file", in("daemon.json"), "--host", e.Host, "--pidfile", in("pid"),
		"--data-root", in("data"), "--exec-root", in("exec"), "--shutdown-timeout", "1",
		"--containerd-namespace", filepath.Base(e.dir), "--containerd-plugins-namespace", filepath.Base(e.dir)+"-plugins",
		"--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")
	e.process.Stdout, e.process.Stderr = log, log
	require.NoError(e.t, e.process.Start())
	Eventually(e.t, "the private engine answers", func() bool {
		_, err := Docker(e.Host, "version")
		return err == nil
	})
}

// Stop stops the engine, and with it its containers.
func (e *Engine) Stop() {
	if e.process != nil {
		_ = e.process.Process.Signal(syscall.SIGTERM)
		_ = e.process.Wait()
		e.process = nil
	}
	// An engine that is stopped while it starts a container can leave that one's root mounted, and then can never remove it.
	roots, _ := filepath.Glob(filepath.Join(e.dir, "data/overlay2/*/merged"))
	for _, root := range roots {
		_ = exec.Command("umount", "--lazy", root).Run() // most are not mounted
	}
}
