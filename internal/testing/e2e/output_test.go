package e2e

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// try runs a command that may fail.
func (w *world) try(stdin string, args ...string) (stdout, stderr string, exit int) {
	w.t.Helper()
	cmd := w.command(args...)
	var out, errOut bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(w.t, err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func (w *world) receipt(b signals.Block) (found audit.Receipt) {
	testenv.Eventually(w.t, b.ID+" has a receipt", func() bool {
		for _, found = range jsonLines[audit.Receipt](w.t, w.cli("audit", "log", "--all", "--json")) {
			if found.ID == b.ID {
				return true
			}
		}
		return false
	})
	return found
}

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestResultsAreExactOrSaySo(t *testing.T) {
	t.Parallel()
	const key = "sk-proj-0123456789abcdefXYZ"
	w := newWorld(t, "", fmt.Sprintf("env = { API_KEY = %q, DSN = \"postgres://app:correct-horse@db.test/x\" }\n"+
		"[profiles.small]\nimage = %q\nmemory = \"256MiB\"\nmax_output = \"1MiB\"", key, testenv.Image(t)))
	var rows, everyByte strings.Builder
	for n := range 50_000 {
		fmt.Fprintf(&rows, "%d,row %[1]d\n", n)
	}
	for n := range 256 {
		everyByte.WriteByte(byte(n))
	}
	const printRows = "import sys\nfor n in range(50000): print(f'{n},row {n}')\nsys.stderr.buffer.write(bytes(range(256)) * 1000)"

	w.part(t, "every interface gives every byte", func(t *testing.T) {
		b := w.run("python", printRows, "s", signals.Succeeded)
		assert.Empty(t, b.Reason)
		assert.Less(t, len(b.Stdout), 140<<10, "the record has the two ends")
		wantErr := strings.Repeat(everyByte.String(), 1000)
		stdout, stderr, exit := w.try("", "show", b.ID, "--wait")
		assert.Equal(t, []any{sum(rows.String()), sum(wantErr), 0}, []any{sum(stdout), sum(stderr), exit})
		assert.Equal(t, sum(rows.String()), sum(w.cli("output", b.ID)))
		assert.Equal(t, sum(wantErr), sum(w.cli("output", b.ID, "--stderr")))
		receipt := w.receipt(b)
		assert.Equal(t, []string{sum(rows.String()), sum(wantErr)}, []string{receipt.StdoutSHA256, receipt.StderrSHA256})
		code, answer := w.call(loadSpec(t), w.token(auth.Orchestrator), "GET /v1/blocks/{id}/output", "/v1/blocks/"+b.ID+"/output?from=10", "")
		assert.Equal(t, []any{http.StatusOK, sum(rows.String()[10:])}, []any{code, sum(answer)})

		c, err := starter.Dial(starter.Options{DataDir: string(w.dir)})
		require.NoError(t, err)
		defer c.Close()
		contents, err := c.Stdout(w.ctx, b.ID)
		require.NoError(t, err)
		defer contents.Close()
		whole, err := io.ReadAll(contents)
		require.NoError(t, err)
		assert.Equal(t, sum(rows.String()), sum(string(whole)))

		python := exec.Command(testenv.Tool(t, "python3"), "-Bc", "import countersign, sys; sys.stdout.buffer.write(countersign.Client().output(sys.argv[1], 'stderr'))", b.ID)
		python.Env, python.Stderr = append(w.command().Env, "PYTHONPATH="+repository+"/clients/python/src"), t.Output()
		whole, err = python.Output()
		require.NoError(t, err)
		assert.Equal(t, sum(wantErr), sum(string(whole)))

		middle := w.connectModel().call("read_output", arguments{"id": b.ID, "line": 25001, "lines": 1})
		assert.Regexp(t, `^25000,row 25000\n`, middle.text)

		// Once it is damaged or no longer kept, nobody is given a part of it for the whole.
		require.NoError(t, os.Truncate(w.dir.Path(workspace.Folder, "stdout+"+b.ID, receipt.StdoutSHA256), 200_000))
		require.NoError(t, os.WriteFile(w.dir.Path(workspace.Folder, "stderr+"+b.ID, "until"), []byte("2020-01-01T00:00:00Z"), 0o600))
		for stream, why := range map[string]string{"--stderr=false": "damaged", "--stderr": "no longer kept"} {
			stdout, stderr, exit = w.try("", "output", b.ID, stream)
			assert.Equal(t, []any{"", 1}, []any{stdout, exit})
			assert.Contains(t, stderr, why)
		}
		_, _, exit = w.try("", "show", b.ID, "--wait")
		assert.Equal(t, 125, exit)
	})

	w.part(t, "a credential in env is masked everywhere", func(t *testing.T) {
		b := w.run("python", "import os\nprint(os.environ['DSN'])\nfor n in range(100000): print(n, os.environ['API_KEY'])", "s", signals.Succeeded)
		output := w.cli("output", b.ID)
		assert.Equal(t, 100_000, strings.Count(output, " "+strings.Repeat("*", len(key))+"\n"))
		assert.True(t, strings.HasPrefix(output, "postgres://app:*************@db.test/x\n"))
		assert.Equal(t, sum(output), w.receipt(b).StdoutSHA256)
		short := w.run("sh", `echo "$API_KEY"; touch "$API_KEY"`, "s", signals.Succeeded)
		assert.Equal(t, sum(w.cli("output", short.ID)), w.receipt(short).StdoutSHA256, "a hash of the key would let someone check a guess")
		record := w.log() + w.cli("show", b.ID, "--json") + w.cli("show", short.ID, "--json") + w.cli("audit", "log", "--all", "--json")
		assert.NotRegexp(t, key+"|correct-horse", record)
	})

	w.part(t, "what is deleted, created and changed is listed", func(t *testing.T) {
		w.openSession("files", "")
		for _, name := range []string{"data.csv", "moved.csv", "edited.csv"} {
			w.put("files", name, "1,2\n")
		}
		b := w.run("sh", "rm data.csv; mv moved.csv /tmp; echo 3,4 >> edited.csv; touch new", "files", signals.Succeeded)
		deleted := []signals.File{{Name: "data.csv", Size: 4}, {Name: "moved.csv", Size: 4}}
		receipt := w.receipt(b)
		assert.Equal(t, [][]signals.File{deleted, deleted}, [][]signals.File{b.Deleted, receipt.Deleted})
		assert.Equal(t, []string{"changed", "created"}, []string{receipt.Files[0].Change, receipt.Files[1].Change})
		_, report := w.call(loadSpec(t), w.token(auth.Orchestrator), "GET /v1/blocks/{id}/report", "/v1/blocks/"+b.ID+"/report", "")
		for _, text := range []string{w.cli("show", b.ID), report} {
			assert.Regexp(t, `(?s)edited.csv \(8 B, changed\), new \(0 B, created\).*Deleted:? +data.csv \(4 B\), moved.csv`, text)
		}
	})

	w.part(t, "a process that runs out of memory is named", func(t *testing.T) {
		child := w.submitTo("small", "python", "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'b\"x\" * (400 << 20)'])", "small")
		w.approve(child)
		assert.Contains(t, w.ends(child, signals.Succeeded).Reason, "ran out of memory")
		request := one("python", "import multiprocessing as m\ndef f(_): return len(b'x' * (400 << 20))\nm.get_context('fork').Pool(1).map(f, [1])", "small")
		request.Timeout = 6e9
		pool := w.submitAs(w.orchestrator, request)[0]
		w.approve(pool)
		reason := w.ends(pool, signals.TimedOut).Reason
		assert.Contains(t, reason, "ran out of memory")
		assert.NotContains(t, reason, "longer limit")
	})

	w.part(t, "run gives a pipe every byte, or fails", func(t *testing.T) {
		w.approveAllOf("small")
		run := func(code string) (string, string, int) {
			return w.try(code, "run", "-", "--lang", "python", "--session", "small")
		}
		stdout, _, exit := run(printRows)
		assert.Equal(t, []any{sum(rows.String()), 0}, []any{sum(stdout), exit})
		stdout, _, exit = run("import os; os.write(1, bytes(range(256)))")
		assert.Equal(t, []any{everyByte.String(), 0}, []any{stdout, exit})
		_, stderr, exit := run("print('x' * 30_000_000)")
		assert.Equal(t, 125, exit)
		require.Contains(t, stderr, "max_output")
		id := regexp.MustCompile(`countersign output (\w+) --partial`).FindStringSubmatch(stderr)[1]
		assert.Equal(t, sum(strings.Repeat("x", 1<<20)), sum(w.cli("output", id, "--partial")))
	})
}

func TestLargeOutputArrivesThroughAPipeAndThroughCrashes(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	b := w.submit("python", `import hashlib, os, sys, time
whole = hashlib.sha256()
for n in range(200):
    if n in (60, 120):
        open(f"/marks/at{n}", "w").write("x\n")
    data = os.urandom(1_000_000)
    whole.update(data)
    sys.stdout.buffer.write(data)
sys.stderr.write(whole.hexdigest())`, "")
	show := w.command("show", b.ID, "--wait")
	var stderr strings.Builder
	show.Stderr = &stderr
	pipe, err := show.StdoutPipe()
	require.NoError(t, cmp.Or(err, show.Start()))
	defer show.Process.Kill() //nolint:errcheck // it has ended, unless the test failed
	received := sha256.New()
	w.approve(b)
	_, err = io.CopyN(received, pipe, 1000)
	require.NoError(t, err)
	for _, mark := range []string{"at60", "at120"} {
		w.awaitRun(mark)
		w.crash()
		w.start()
	}
	// And once more, in the middle of the download.
	_, err = io.CopyN(received, pipe, 50_000_000-1000)
	require.NoError(t, err, "%s", &stderr)
	w.crash()
	w.start()
	rest, err := io.Copy(received, pipe)
	require.NoError(t, cmp.Or(err, show.Wait()), "%s", &stderr)
	assert.Equal(t, []any{int64(150_000_000), stderr.String()}, []any{rest, fmt.Sprintf("%x", received.Sum(nil))})
}

func TestARunThatIsSignalledTwiceStillWithdrawsItsBlock(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	run := w.command("run", w.beside("a.py", "print(1)"))
	require.NoError(t, run.Start())
	b := w.awaitPending()
	for range 20 { // timeout(1) signals both the process and its group
		_ = run.Process.Signal(syscall.SIGTERM)
		time.Sleep(100 * time.Microsecond)
	}
	require.Error(t, run.Wait())
	assert.Equal(t, 130, run.ProcessState.ExitCode())
	w.ends(b, signals.Cancelled)
}
