package azure_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/testing/testenv"
)

// pyplot is as much of matplotlib as the wrapper uses, so that the test needs no packages.
const pyplot = `figures = []
class Figure:
    def savefig(self, file, format, **_): file.write(format.encode())
def show(): pass
def savefig(): pass
def gcf(): return figures[-1]
def plot(): figures.append(Figure())
def get_fignums(): return range(len(figures))
def figure(number): return figures[number]
def close(_): figures.clear()
`

func TestNotebook(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	pool, b := newBox(t, true)
	assert.Empty(t, b.Must("python", "x = 41"))
	assert.Equal(t, "42\n", b.Must("python", "x + 1"))
	assert.Equal(t, "h\"é\\ 😀\n0\n", b.Must("python", `import os; os.system('printenv GREETING')`))

	r := b.Run("python", "print('a')\n{}['k']")
	assert.Equal(t, []any{1, "a\n", false}, []any{r.ExitCode, r.Stdout, r.KernelLost})
	assert.Regexp(t, `^Traceback.*\n.*line 2, in <module>\n(?s).*KeyError: 'k'\n$`, r.Stderr)

	b.Write("matplotlib/__init__.py", "")
	b.Write("matplotlib/pyplot.py", pyplot)
	r = b.Run("python", "import matplotlib.pyplot as plt\nplt.plot()")
	assert.Equal(t, "[figure saved as figure-1.png]\n", r.Both)
	require.Len(t, r.Files, 1)
	assert.Equal(t, "[figure saved as figure-2.png]\n", b.Must("python", "plt.plot()"))

	r = b.Await(b.Begin(backends.Run{Language: "python", Code: "import time; time.sleep(999)", Timeout: time.Second}))
	assert.Equal(t, []any{outcome.TimedOut, false}, []any{r.End, r.KernelLost})
	assert.Equal(t, "41\n", b.Must("python", "x"))

	pool.RestartKernels()
	r = b.Run("python", "x")
	assert.True(t, r.KernelLost)
	assert.Contains(t, r.Stderr, "NameError")

	r = b.Run("python", "import os; print('last words'); os._exit(3)")
	assert.Equal(t, []any{1, "last words\n", true}, []any{r.ExitCode, r.Stdout, r.KernelLost})
	assert.False(t, b.Run("python", "1").KernelLost)
}

func TestKillingACell(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	pool, b := newBox(t, true)
	b.Must("python", "import signal, time")
	for _, lost := range []bool{false, true} {
		if lost {
			b.Must("python", "real, signal.signal = signal.signal, lambda *_: None\n_ = real(signal.SIGUSR1, signal.SIG_IGN)")
		}
		sent := pool.Counts().BlocksRun
		block := b.Begin(backends.Run{Language: "python", Code: "time.sleep(999)"})
		testenv.Eventually(t, "the cell begins", func() bool { return pool.Counts().BlocksRun > sent })
		require.NoError(t, b.Kill(t.Context(), block))
		r := b.Await(block)
		assert.Equal(t, []any{outcome.Killed, lost}, []any{r.End, r.KernelLost})
	}
}

// Python misses a signal that comes just as a blocking call begins. This cell misses its first on purpose.
func TestAMissedInterruptCostsNoKernel(t *testing.T) {
	t.Parallel()
	_, b := newBox(t, true)
	r := b.Await(b.Begin(backends.Run{Language: "python", Timeout: 2 * time.Second, Code: `import signal, time
real = signal.signal(signal.SIGUSR1, lambda *_: signal.signal(signal.SIGUSR1, real))
try:
    time.sleep(999)
finally:
    time.sleep(0.6)
    print("tidied, with no second interrupt")`}))
	assert.Equal(t, []any{outcome.TimedOut, false, "tidied, with no second interrupt\n"}, []any{r.End, r.KernelLost, r.Stdout})
}

func TestACellHasWhatJupyterWouldGiveIt(t *testing.T) {
	t.Parallel()
	_, b := newBox(t, true)
	r := b.Run("python", "class Page:\n    def _repr_html_(self): return '<b>8</b>'\ndisplay(Page())")
	assert.Equal(t, []backends.Display{{Name: "figure-1.html", Data: []byte("<b>8</b>")}}, r.Displays, r.Both)
	assert.Equal(t, []string{"figure-1.html"}, b.Names())
	assert.Empty(t, b.Must("python", "import asyncio\nx = await asyncio.sleep(0, 41)"))
	assert.Equal(t, "42\n", b.Must("python", "await asyncio.sleep(0, x + 1)"))
	assert.Equal(t, "Namespace()\n", b.Must("python", "import argparse; argparse.ArgumentParser().parse_args()"))
}

func TestAScriptHasWhatADockerSandboxWouldGiveIt(t *testing.T) {
	t.Parallel()
	_, b := newBox(t, false)
	b.Write("matplotlib/__init__.py", "")
	b.Write("matplotlib/pyplot.py", pyplot)
	r := b.Await(b.Begin(backends.Run{Language: "python", Submitter: "ann", Code: `import os, subprocess
import matplotlib.pyplot as plt
plt.plot(); plt.show()
print(os.path.dirname(__file__) == os.getcwd(), "ann" in open(os.environ["GIT_CONFIG_SYSTEM"]).read())
subprocess.Popen(["sleep", "999"])`}))
	assert.Equal(t, []any{"True True\n", 1}, []any{r.Both, r.LeftRunning})
	assert.Equal(t, []backends.Display{{Name: "figure-1.png", Data: []byte("png")}}, r.Displays)
	assert.Equal(t, []string{"matplotlib/__init__.py", "matplotlib/pyplot.py"}, b.Names())
}

// A process has no command line for a moment as it starts a program. These do nothing else.
func TestAProcessThatIsStartingAProgramCountsAsLeftRunning(t *testing.T) {
	t.Parallel()
	_, b := newBox(t, false)
	b.Write("again.sh", "exec sh again.sh")
	for range 5 {
		assert.Equal(t, 8, b.Run("python", `import subprocess
for _ in range(8): subprocess.Popen(["sh", "again.sh"])`).LeftRunning)
	}
}
