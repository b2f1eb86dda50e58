package docker_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/backends/docker"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/testing/testenv"
)

// liveBackend makes the backend of a default profile with the given settings, on the engine at address.
func liveBackend(t *testing.T, address, settings string) backends.Backend {
	t.Helper()
	return backendWithImage(t, address, testenv.Image(t), settings)
}

func backendWithImage(t *testing.T, address, image, settings string) backends.Backend {
	t.Helper()
	c, err := config.Parse("[profiles.default]\n"+settings, t.TempDir(), image)
	require.NoError(t, err)
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	return docker.NewEngine(docker.Options{
		Address: address, HostID: "test-" + rand.Text(), DataDir: t.TempDir(), CacheDir: filepath.Join(cache, "countersign"), Lease: 10 * time.Minute, Log: zap.NewNop(),
	}).Backend(c.Profiles["default"].Container())
}

func newBox(t *testing.T, settings string) *backendtest.Box {
	t.Helper()
	return backendtest.NewBox(t, liveBackend(t, "", settings), "")
}

func TestConformance(t *testing.T) {
	backend := liveBackend(t, "", "")
	backendtest.Run(t, backend)
	backendtest.RunOptional(t, backend)
}

func TestWhyAContainerEndsAtOnceIsReported(t *testing.T) {
	backend := liveBackend(t, "", "")
	image, err := backend.Resolve(t.Context())
	require.NoError(t, err)
	stream, err := backend.(interface {
		StartParser(context.Context, string, []string) (io.ReadWriteCloser, error)
	}).StartParser(t.Context(), image.ID, []string{"-c", "raise SystemExit('operation not permitted')"})
	require.NoError(t, err)
	_, err = sandbox.Connect(t.Context(), stream, sandbox.Settings{})
	require.ErrorContains(t, err, `its container said "operation not permitted"`)
}

func TestLockDown(t *testing.T) {
	b := newBox(t, "")
	languages := []string{"bash", "python", "sh"}
	if b.Run("sh", "command -v node").ExitCode == 0 { // the virtual machines' image has none
		languages = []string{"bash", "javascript", "js", "python", "sh"}
	}
	assert.Equal(t, languages, b.Image.Languages)
	assert.Equal(t, "65534\n", b.Must("sh", "id -u"))
	status := b.Must("sh", "cat /proc/self/status")
	for _, line := range []string{"CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
		assert.Contains(t, status, line)
	}
	assert.Regexp(t, `^lo +UNKNOWN .*\n$`, b.Must("sh", "ip -brief link show up; ip route"))
	assert.Regexp(t, `(?m)^\S+ / \S+ ro[, ]`, b.Must("sh", "cat /proc/mounts"))
	for _, path := range []string{"/etc/x", "/var/tmp/x", "/.countersign/bin/guest"} {
		r := b.Run("sh", "echo > "+path)
		assert.Equal(t, outcome.Exited, r.End, "a failed write is an ordinary error")
		assert.Regexp(t, "Read-only file system|Permission denied", r.Stderr)
	}
	b.Must("sh", "touch ~/x /tmp/x; ! ls /proc/1/fd")
	assert.Empty(t, b.Names(), "the home is outside the workspace")

	container, err := testenv.Docker("", "ps", "--quiet", "--filter", "label=countersign.sandbox="+b.Spec.ID, "--filter", "label=countersign.session=test", "--filter", "label=countersign.host")
	require.NoError(t, err)
	settings, err := testenv.Docker("", "inspect", "--format", "{{with .HostConfig}}{{.Memory}} {{.MemorySwap}} {{.CPUQuota}} {{.LogConfig.Type}} {{len .PortBindings}}{{end}}", container)
	require.NoError(t, err, settings)
	assert.Equal(t, "2147483648 2147483648 100000 none 0", settings)
}

func TestRunawayBlocksLeaveTheSandboxWorking(t *testing.T) {
	const limits = "memory = \"256MiB\"\nprocesses = 96\nworkspace_size = \"64MiB\"\nmax_files = 8192\n"
	onDisk, inMemory := newBox(t, limits), newBox(t, limits+"checkpoints = false")
	const fillDisk, fillFolder = "trap 'rm big' EXIT; cat /dev/zero > big", "import itertools\nfor i in itertools.count(): open(f'/tmp/{i}', 'w').close()"
	for name, c := range map[string]struct {
		language, code string
		timeout        time.Duration
		end            outcome.End
		says           string
	}{
		"one memory hog":          {"python", "x = []\nwhile True: x.append(bytes(range(256)) * 4096)", 0, outcome.OutOfMemory, ""},
		"many memory hogs":        {"sh", "for i in $(seq 40); do python -c 'import time; x = b\"x\" * (12 << 20); time.sleep(5)' & p=\"$p $!\"; done; for i in $p; do wait $i || exit 1; done", 0, outcome.OutOfMemory, ""},
		"a process hog":           {"python", "import os, time\nwhile os.fork(): pass\ntime.sleep(999)", 0, outcome.Exited, "Resource temporarily unavailable"},
		"a fork bomb":             {"python", "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass", 2 * time.Second, outcome.TimedOut, ""},
		"a full disk":             {"sh", fillDisk, 0, outcome.OutOfSpace, ""},
		"endless files":           {"python", fillFolder, 0, outcome.OutOfSpace, ""},
		"a full disk in memory":   {"sh", fillDisk, 0, outcome.Exited, "No space left"},
		"endless files in memory": {"python", fillFolder, 0, outcome.Exited, "No space left"},
		"endless output":          {"sh", "yes & yes >&2", 2 * time.Second, outcome.TimedOut, "bytes dropped"},
		"signals to PID 1":        {"sh", "for s in $(seq 64); do kill -$s 1; done; exit 3", 0, outcome.Exited, ""},
		"a wrecked floor":         {"sh", "cd /.countersign/run; rm -f *; mkdir -p block.py/x block.sh; chmod 0 block.py . /workspace; exit 3", 0, outcome.Exited, ""},
	} {
		b := onDisk
		if strings.HasSuffix(name, "in memory") {
			b = inMemory
		}
		r := b.Await(b.Begin(backends.Run{Language: c.language, Code: c.code, Timeout: c.timeout}))
		assert.Equal(t, c.end, r.End, "%s: %.300s", name, r.Both)
		assert.NotZero(t, r.ExitCode, name)
		assert.Contains(t, r.Both, c.says, name)
		assert.Equal(t, "2\n", b.Must("python", "import os; print(sum(p.isdigit() for p in os.listdir('/proc')))"), "processes after %s", name)
	}
}

func TestAResultOutlivesItsWorker(t *testing.T) {
	b := newBox(t, "")
	block := b.Begin(backends.Run{Language: "sh", Code: "echo before; touch started; until [ -e go ]; do sleep 0.05; done; echo after; exit 7"})
	b.AwaitFile("started")
	require.NoError(t, b.Close())
	var err error
	b.Sandbox, err = b.Backend.Attach(t.Context(), b.Spec)
	require.NoError(t, err)
	require.ErrorIs(t, b.Start(t.Context(), backends.Run{Block: "other", Language: "sh", Code: "true", Timeout: time.Minute}), backends.ErrNotStarted)
	b.Write("go", "")
	r := b.Await(block)
	assert.Equal(t, []any{7, "before\nafter\n"}, []any{r.ExitCode, r.Both})
}

// makeWheel writes a minimal wheel of the package "tiny" in the working directory.
const makeWheel = `import zipfile
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as z:
    z.writestr("tiny.py", "ANSWER = 42")
    z.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    z.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    z.writestr("tiny-1.0.dist-info/RECORD", "")`

func TestPipWorksOffline(t *testing.T) {
	b := newBox(t, "")
	b.Must("python", makeWheel)
	b.Must("sh", "pip install tiny-*.whl pip")
	assert.Equal(t, "42\n", b.Must("python", "import tiny; print(tiny.ANSWER)"))
	r := b.Run("sh", "pip install absent")
	assert.Equal(t, []any{outcome.Exited, 1}, []any{r.End, r.ExitCode})
	assert.Contains(t, r.Stderr, "No matching distribution found")
}

func TestProfileSettings(t *testing.T) {
	readOnly, writable, work := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "s")
	require.NoError(t, os.Chmod(readOnly, 0o777))
	require.NoError(t, os.Chmod(writable, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(readOnly, "helpers.py"), []byte("def double(x): return 2 * x\n"), 0o644))
	b := backendtest.NewBox(t, liveBackend(t, "", fmt.Sprintf(`
work_dir = %q
init = "echo ready > ~/init"
helpers = %q
env = { GREETING = "hello there" }
extra_hosts = { "db.test" = "127.0.0.9" }
languages = { awk = ["awk", "-f"] }
mounts = [{ source = %q, target = "/data" }, { source = %q, target = "/results", writable = true }]`,
		filepath.Dir(work), filepath.Join(readOnly, "helpers.py"), readOnly, writable)), work)

	assert.Equal(t, "ready\nhello there\nhelpers.py\n", b.Must("sh", `cat ~/init; echo "$GREETING"; ls /data; touch /results/r; ! touch /data/x`))
	assert.FileExists(t, filepath.Join(writable, "r"))
	assert.Equal(t, "4 127.0.0.9\n", b.Must("python", "import functions, socket; print(functions.double(2), socket.gethostbyname('db.test'))"))
	assert.Equal(t, "3\n", b.Must("awk", "BEGIN { print 1 + 2 }"))

	b.Must("sh", "mkdir -p a/b; touch a/b/f; chmod 4000 a/b/f; chmod 0 a/b a")
	for name, mode := range map[string]fs.FileMode{"a": fs.ModeDir | 0o700, "a/b": fs.ModeDir | 0o700, "a/b/f": 0o600} {
		info, err := os.Stat(filepath.Join(work, name))
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode(), "the folder's owner must be able to read and remove %s", name)
	}
}

func TestAFailingInitMakesNoSandbox(t *testing.T) {
	backend := liveBackend(t, "", `init = "echo broken; exit 3"`)
	image, err := backend.Resolve(t.Context())
	require.NoError(t, err)
	_, err = backend.Create(t.Context(), backends.Spec{ID: "block:x", ImageID: image.ID})
	assert.ErrorContains(t, err, "init command: it exited with 3: broken")
	require.NoError(t, backend.Remove(t.Context(), "block:x"))
}

func TestGVisor(t *testing.T) {
	testenv.Slow(t)
	testenv.Tool(t, "runsc")
	engine := testenv.StartEngine(t)
	b := backendtest.NewBox(t, liveBackend(t, engine.Host, "runtime = \"runsc\"\nunwatched = true"), "")
	assert.Contains(t, b.Must("sh", "dmesg; touch made"), "gVisor")
	assert.Equal(t, "['made']\n", b.Must("python", "import os; print(os.listdir())"))
	r := b.Await(b.Begin(backends.Run{Language: "sh", Code: "sleep 999 & sleep 999", Timeout: time.Second}))
	assert.Equal(t, outcome.TimedOut, r.End)
}

func TestNoHostFolderExposesACredential(t *testing.T) {
	shared := t.TempDir()
	for _, setting := range []string{`work_dir = %q`, `mounts = [{ source = %q, target = "/data" }]`} {
		c, err := config.Parse("[profiles.default]\n"+fmt.Sprintf(setting, shared), t.TempDir(), testenv.Image(t))
		require.NoError(t, err)
		for _, options := range []docker.Options{{DataDir: filepath.Join(shared, "data")}, {SecretFiles: []string{filepath.Join(shared, "key")}}} {
			_, err = docker.NewEngine(options).Backend(c.Profiles["default"].Container()).Resolve(t.Context())
			assert.ErrorContains(t, err, "would expose")
		}
	}
}

func TestTheGuestIsNotTheFirstToRunOutOfMemory(t *testing.T) {
	b := newBox(t, `memory = "128MiB"`)
	assert.Equal(t, outcome.OutOfMemory, b.Run("python", "x = []\nwhile True: x.append(bytes(range(256)) * 4096)").End)
	assert.Equal(t, "1000\n", b.Must("sh", "[ $(cat /proc/1/oom_score_adj) -lt 1000 ] && cat /proc/self/oom_score_adj"))
}

func TestTheTrialFindsAMountThatBlocksCannotUse(t *testing.T) {
	closed, open := t.TempDir(), t.TempDir()
	require.NoError(t, os.Chmod(closed, 0o755))
	require.NoError(t, os.Chmod(open, 0o755))
	backend := liveBackend(t, "", fmt.Sprintf(`mounts = [{ source = %q, target = "/out", writable = true }, { source = %q, target = "/in" }]`, closed, open))
	_, err := backend.Resolve(t.Context())
	require.NoError(t, err)
	problems := backend.(interface{ MountProblems() []string }).MountProblems()
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0], "at /out (writable)")

	work := t.TempDir()
	_, err = liveBackend(t, "", fmt.Sprintf("work_dir = %q", work)).Resolve(t.Context())
	require.NoError(t, err)
	left, err := os.ReadDir(work)
	require.NoError(t, err)
	assert.Empty(t, left)
}
