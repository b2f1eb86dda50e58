package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/starter"
)

func mustRun(b *testing.B, command ...string) {
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	require.NoError(b, err, "%s", output)
}

func (s *server) cli(args ...string) {
	mustRun(s.b, append([]string{*executable, "--data", string(s.dir)}, args...)...)
}

// BenchmarkLarge compares moving 1.5 GB of text with "docker cp".
func BenchmarkLarge(b *testing.B) {
	s, baseline := startServer(b, `sandbox_idle = "3s"`), startUnsafe(b, engine(b), testenv.Image(b))
	in, out := filepath.Join(b.TempDir(), "in.csv"), filepath.Join(b.TempDir(), "out.csv")
	mustRun(b, "sh", "-c", "head -c 1110000000 /dev/urandom | base64 > "+in)
	// Each sample starts with nothing left for the disk to write.
	sample := func(prepare, do func()) func(int) time.Duration {
		return func(int) time.Duration {
			prepare()
			mustRun(b, "sync")
			return timed(0, do)
		}
	}
	removeCopy := func() { require.NoError(b, os.RemoveAll(out)) }
	var memory float64
	ours, copyIn := interleave(3,
		sample(func() { s.cli("session", "restart", "warm", "--purge") }, func() { memory = max(memory, s.extraMemory(func() { s.cli("files", "put", "warm", in) })) }),
		sample(func() { require.NoError(b, os.RemoveAll(filepath.Join(baseline.folder, "in.csv"))) }, func() { mustRun(b, "docker", "cp", in, baseline.id+":/workspace/") }))
	compare(b, "in", ours.milliseconds(50), copyIn.milliseconds(50), "ms")
	ours, copyOut := interleave(3,
		sample(removeCopy, func() { memory = max(memory, s.extraMemory(func() { s.cli("files", "get", "warm", "in.csv", out) })) }),
		sample(removeCopy, func() { mustRun(b, "docker", "cp", baseline.id+":/workspace/in.csv", out) }))
	compare(b, "out", ours.milliseconds(50), copyOut.milliseconds(50), "ms")
	ours, _ = interleave(3, sample(s.awaitSleep, func() {
		memory = max(memory, s.extraMemory(func() { require.NoError(b, s.run(b.Context(), "warm", trivial)) }))
	}), func(int) time.Duration { return 0 })
	compare(b, "wake", ours.milliseconds(50), copyIn.milliseconds(50), "ms")
	report(b, memory, "extra-MiB")
}

// BenchmarkRepository works in a git repository of 10,000 files.
func BenchmarkRepository(b *testing.B) {
	s, baseline := startServerOn(b, *toolsImage), startUnsafe(b, engine(b), *toolsImage)
	const create = `import os, subprocess, time
for n in range(10_000):
    os.makedirs(f"src/{n // 100}", exist_ok=True)
    open(f"src/{n // 100}/{n}.py", "w").write(f"value = {n}\n" * 50)
os.makedirs("tests")
for n in range(100):
    open(f"tests/test_{n}.py", "w").write(f"def test_{n}():\n    assert {n} + 1 > {n}\n")
open(".gitignore", "w").write("__pycache__\n")
time.sleep(1.1)  # git reads a file again for as long as it is no older than the index
subprocess.run("git init -q && echo 'tmp_code_*' > .git/info/exclude && git add . && git -c gc.auto=0 -c user.name=a -c user.email=a@example.test commit -qm first", shell=True, check=True)`
	require.NoError(b, baseline.run(b.Context(), create))
	require.NoError(b, s.run(b.Context(), "warm", create))
	s.awaitSaved("warm")
	for _, tool := range []struct {
		name, command string
		samples       int
		pause         time.Duration
	}{{"git-status", "git status --short\n", 30, 3 * settle}, {"grep", "grep -rn 'value = 5000$' src\n", 15, 3 * settle}, {"pytest", "python -m pytest -q tests\n", 9, reading}} {
		ours, theirs := interleave(tool.samples,
			func(int) time.Duration {
				return s.approvalToResultOf("warm", starter.Code{Language: "sh", Code: tool.command}, tool.pause)
			},
			func(int) time.Duration {
				return timed(3*settle, func() { require.NoError(b, baseline.runWith(b.Context(), "sh", tool.command)) })
			})
		compare(b, tool.name, ours.milliseconds(50), theirs.milliseconds(50), "ms")
	}
	undo, _ := interleave(5, func(n int) time.Duration {
		require.NoError(b, s.run(b.Context(), "warm", fmt.Sprintf("open('src/5/500.py', 'w').write('%d')", n)))
		steps, err := s.operator.Log(b.Context(), "warm", false)
		require.NoError(b, err)
		return timed(settle, func() { s.cli("undo", steps[len(steps)-1].Block) })
	}, func(int) time.Duration { return 0 })
	report(b, undo.milliseconds(50), "undo-ms")
}
