package docker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestNotebook(t *testing.T) {
	testenv.Slow(t)
	b := newBox(t, "notebook = true")
	assert.Empty(t, b.Must("python", "x = 41"))
	assert.Equal(t, "42\n", b.Must("python", "x + 1"))
	assert.Empty(t, b.Must("sh", "ss -Hlnt | grep -v ' 127.0.0.1:'; echo 'X = 1' > queue.py"), "nothing listens beyond the sandbox's loopback")
	assert.Equal(t, "out\n41\n", b.Must("python", "import os; os.remove('queue.py'); print('out'); x"), "a shell block leaves the kernel alone")

	r := b.Run("python", "1 / 0")
	assert.Equal(t, []any{1, false}, []any{r.ExitCode, r.KernelLost})
	assert.Regexp(t, `(?s)Traceback.*ZeroDivisionError`, r.Stderr)
	assert.NotContains(t, r.Stderr, "\x1b")

	r = b.Run("python", "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
	require.Len(t, r.Files, 1, r.Both)
	png, err := b.Read(r.Files[0].Name)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(png, "\x89PNG"))

	// Between blocks, nothing that a cell started is running.
	b.Must("python", "import subprocess; child = subprocess.Popen(['sh', '-c', 'while :; do :; done'])")
	assert.Regexp(t, "^T", b.Must("sh", "ps -o stat= -p $(pgrep -f 'while :;')"))
	b.Must("python", "child.kill()")

	// A cell must have begun when its time is up, and on a busy machine that can take seconds.
	empty := b.Run("python", "pass")
	limit := 5*time.Second + 3*empty.FinishedAt.Sub(empty.StartedAt)
	limited := func(code string) backends.Run {
		return backends.Run{Language: "python", Code: code, Timeout: limit}
	}
	r = b.Await(b.Begin(limited(`import time; child = subprocess.Popen(["sh", "-c", "trap '' INT; sleep 999"]); time.sleep(999)`)))
	assert.Equal(t, []any{outcome.TimedOut, false}, []any{r.End, r.KernelLost})
	assert.Equal(t, "(41, -9)\n", b.Must("python", "x, child.wait()"), "an interrupt keeps the variables, and no process")
	for code, want := range map[string]int{"%absent": 1, "import sys; sys.exit(3)": 3, "sys = __import__('sys'); sys.exit()": 0, "len?": 0} {
		assert.Equal(t, want, b.Run("python", code).ExitCode, code)
	}

	for code, end := range map[string]outcome.End{
		"import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(999)": outcome.TimedOut,
		"exit()":                  outcome.Exited,
		"import os; os._exit(3)":  outcome.Exited,
		"import os; os.setuid(0)": outcome.Halted,
	} {
		b.Must("python", "x = 41")
		if end == outcome.TimedOut {
			r = b.Await(b.Begin(limited(code)))
		} else {
			r = b.Run("python", code)
		}
		assert.Equal(t, []any{end, true}, []any{r.End, r.KernelLost}, "%s: %s", code, r.Both)
		assert.Contains(t, b.Run("python", "x").Stderr, "NameError", code)
	}
}
