package docker_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/testing/testenv"
)

var programs = flag.String("programs", "", "a folder of more Python programs (*.py) to run with and without work done ahead")

func TestAProcessStartedAheadIsLikeAColdOne(t *testing.T) {
	const probe = `import os, sys, multiprocessing
print(__name__, __file__, __spec__, sys.argv, sys.orig_argv, sys.path, sorted(os.environ.items()), sorted(globals()), sorted(os.listdir("/proc/self/fd")))
def f(x): return 1 / x
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool: print(pool.map(f, [1]))
    f(0)`
	ahead, cold := newBox(t, ""), newBox(t, "unwatched = true") // only the watch can hold a process
	a, c := ahead.Run("python", probe), cold.Run("python", probe)
	assert.Equal(t, []any{c.ExitCode, c.Stdout, c.Stderr}, []any{a.ExitCode, a.Stdout, a.Stderr})
	assert.Contains(t, a.Stderr, "ZeroDivisionError")

	// It is there before its block, and runs nothing that an earlier block left until one is approved.
	ahead.Must("sh", `echo 'open("/workspace/early", "a").write("x")' > sitecustomize.py`)
	awaitHeld(t, ahead)
	assert.NotContains(t, ahead.Names(), "early")
	assert.Equal(t, "x\n", ahead.Must("python", "print(open('early').read())"))
}

// expect does what a host does while a Python block waits in a profile with the given settings.
func expect(t *testing.T, b *backendtest.Box, settings, code string) {
	t.Helper()
	expectRun(t, b, settings, backends.Run{Language: "python", Code: code})
}

func expectRun(t *testing.T, b *backendtest.Box, settings string, run backends.Run) {
	t.Helper()
	c, err := config.Parse("[profiles.default]\n"+settings, t.TempDir(), "")
	require.NoError(t, err)
	start, err := sandbox.Describe(c.Profiles["default"].Settings(), run)
	require.NoError(t, err)
	require.NoError(t, b.Sandbox.(*sandbox.Sandbox).Expect(t.Context(), start))
}

// visible is all that a block's submitter gets of it.
func visible(r backendtest.Result) []any {
	for i := range r.Files {
		r.Files[i].Modified = 0 // no two runs are at the same time
	}
	return []any{r.End, r.ExitCode, r.Attempt, r.Stdout, r.Stderr, r.Files, r.Displays, r.LeftRunning}
}

// noteIfAhead is a statement that leaves a file if imports were done ahead in its process.
const noteIfAhead = `'countersign_preload' in __import__('sys').modules and open('/tmp/ahead', 'w').close()`

func TestImportsDoneAheadChangeNothing(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const settings = `preload = ["os", "json", "sqlite3", "gzip", "typing", "multiprocessing", "csv", "pandas", "matplotlib", "matplotlib.pyplot", "this", "absent"]`
	const userSite = `site=$(python -m site --user-site); mkdir -p $site; `
	ahead, cold := newBox(t, settings), newBox(t, settings)
	for _, c := range []struct {
		name, before, imports, rest string
		isAhead                     bool
	}{
		{"pandas", "", "import pandas as pd", "print(pd.Series([1, 2]).sum(), sorted(globals()))", true},
		{"a chart", "", "import matplotlib.pyplot as plt", "plt.bar([1], [2]); plt.savefig('a.png'); plt.show()", true},
		{"a traceback", "", "import json", "json.loads('{')", true},
		{"an exit code", "", "import os, json", "raise SystemExit(7)", true},
		{"a file left open", "", "import csv", "def f(): pass\nout = open('open.txt', 'w'); out.write('kept')", true},
		{"one that a module's cache holds", "", "import typing, gzip", "class C:\n  def f(self): pass\ntyping.List[C]\nout = open('held.txt', 'w'); out.write('kept')", true},
		{"an open transaction", "", "import sqlite3", "def f(): pass\ndb = sqlite3.connect('d.db'); db.execute('create table t(a)'); db.execute('insert into t values(1)')", true},
		{"finalizers", "", "import json", "class C:\n  def __del__(self): print('deleted')\nc = C()", true},
		{"an unhashable class", "", "import json", "class M(type):\n  def __eq__(a, b): pass\nclass C(metaclass=M): pass\nc = C(); out = open('o', 'w'); out.write('kept')", true},
		{"other processes", "", "import multiprocessing as m", "def f(x): return -x\nif __name__ == '__main__':\n  with m.get_context('spawn').Pool(1) as p: print(p.map(f, [1]))", true},
		{"an escape attempt", "", "import os", "os.setuid(0)", true},
		{"a statement first", "", "__import__('os').environ['MPLBACKEND'] = 'svg'\nimport matplotlib", "print(matplotlib.get_backend())", false},
		{"a module that prints", "", "import json, this", "", false},
		{"a missing module", "", "import json, absent", "", false},
		{"a module in the workspace", "echo 'print(__file__); 1/0' >csv.py", "import os, csv", "", false},
		{"a module in the home folder", userSite + "echo 'print(__name__)' >$site/pandas.py", "import pandas", "", false},
		{"start-up code", userSite + `echo 'import os; os.environ["A"] = "1"' >$site/a.pth`, "import os", "print(os.environ['A'])", false},
		{"settings", "echo 'lines.linewidth: 9' >matplotlibrc", "import matplotlib", "print(matplotlib.rcParams['lines.linewidth'])", false},
		{"a command in the home folder", "mkdir -p ~/.local/bin; touch ~/.local/bin/fc-list", "import json", "", false},
	} {
		code := c.imports + "\n" + noteIfAhead + "\n" + c.rest
		for _, b := range []*backendtest.Box{ahead, cold} {
			b.Must("sh", "rm -rf ./* ~/.local /tmp/ahead; "+c.before)
		}
		expect(t, ahead, settings, code)
		got, want := ahead.Run("python", code), cold.Run("python", code)
		assert.Equal(t, visible(want), visible(got), c.name)
		assert.Equal(t, c.isAhead, ahead.Run("sh", "test -e /tmp/ahead").ExitCode == 0, "%s: whether the imports were done ahead", c.name)
	}
}

func TestPytestRunsAlikeWhenImportedAhead(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const probe = `import os, sys
def test_probe():
    ` + noteIfAhead + `
    print(sys.argv, sys.path[0], sorted(set(sys.path)), sys.modules["__main__"].__spec__.name, os.environ["PWD"], os.environ.get("MARK"))
def test_fails():
    assert [1] == [2]`
	duration := regexp.MustCompile(`in [\d.]+s`)
	for settings, cases := range map[string][]struct {
		before, language, code string
		isAhead                bool
	}{
		"": {
			{"", "sh", "python -m pytest -qs test_a.py\n", true},
			{"", "bash", "python3 -m pytest -qs -k probe --tb=short", true},
			{"", "sh", "python -m pytest -q absent.py", false},
			{"", "sh", "python -m pytest -qs test_*.py", false},
			{"echo 'print(__name__, 1)' > pytest.py", "sh", "python -m pytest", false},
			{"echo 'print(__name__, 2)' > pluggy.py", "sh", "python -m pytest -q", false},
		},
		`env = { BASH_ENV = "/tmp/start" }`: {{"echo 'export MARK=1' > /tmp/start", "bash", "python -m pytest -qs", false}},
	} {
		ahead, cold := newBox(t, settings), newBox(t, settings+"\npreload = []")
		for _, c := range cases {
			for _, b := range []*backendtest.Box{ahead, cold} {
				b.Must("sh", "rm -rf ./* .pytest_cache /tmp/ahead; "+c.before)
				b.Write("test_a.py", probe)
			}
			expectRun(t, ahead, settings, backends.Run{Language: c.language, Code: c.code})
			got, want := ahead.Run(c.language, c.code), cold.Run(c.language, c.code)
			assert.Equal(t, []any{want.ExitCode, duration.ReplaceAllString(want.Stdout, "")}, []any{got.ExitCode, duration.ReplaceAllString(got.Stdout, "")}, c.code)
			assert.Equal(t, c.isAhead, ahead.Run("sh", "test -e /tmp/ahead").ExitCode == 0, "%s: whether pytest was imported ahead", c.code)
		}
	}
}

func TestProgramsRunAlikeWithImportsDoneAhead(t *testing.T) {
	if *programs == "" {
		testenv.Skip(t, "it needs a folder of programs, such as HumanEval's: see docs/testing.md")
	}
	files, _ := filepath.Glob(filepath.Join(*programs, "*.py"))
	require.NotEmpty(t, files)
	ahead, cold := newBox(t, ""), newBox(t, "")
	for _, file := range files {
		code, err := os.ReadFile(file)
		require.NoError(t, err)
		expect(t, ahead, "", string(code))
		assert.Equal(t, visible(cold.Run("python", string(code))), visible(ahead.Run("python", string(code))), file)
	}
}

func TestNothingOfABlocksRunsAhead(t *testing.T) {
	t.Parallel()
	work := filepath.Join(t.TempDir(), "s")
	b := backendtest.NewBox(t, liveBackend(t, "", ""), work)
	const planted = `open("/workspace/ran", "w").close()`
	for _, where := range []string{"pandas.py", "numpy.py", "sitecustomize.py", "$site/pandas.py", "$site/usercustomize.py"} {
		b.Must("sh", fmt.Sprintf(`rm -rf ./* ~/.local; site=$(python -m site --user-site); mkdir -p $site; echo '%s' >%s`, planted, where))
		expect(t, b, "", "import pandas\n"+planted)
		if strings.Contains(where, "customize") {
			// The process is paused at the file, and then gives way to a plain one, which is paused there too.
			awaitHeld(t, b)
		} else { // this block waits for the imports, and has no way to do them itself
			assert.Contains(t, b.Run("python", "import pandas\n)").Stderr, "SyntaxError")
		}
		b.Must("sh", "test ! -e ran")
	}

	// What is prepared for a denied block is not given to another.
	b.Must("sh", "rm -rf ./* ~/.local")
	expect(t, b, "", "import decimal")
	assert.Equal(t, "False\n", b.Must("python", "import sys; print('decimal' in sys.modules)"))

	// Being told of the same block again does not start its imports again.
	expect(t, b, "", "import fractions")
	awaitHeld(t, b)
	held := processes(t, b)
	expect(t, b, "", "import fractions")
	awaitHeld(t, b)
	assert.Equal(t, heldProcess.FindString(held), heldProcess.FindString(processes(t, b)))

	for name, put := range map[string]func(){
		"an upload": func() { b.Write("fractions.py", "print('mine')") },
		"a file on the host": func() {
			require.NoError(t, os.WriteFile(filepath.Join(work, "fractions.py"), []byte("print('mine')"), 0o644))
		},
	} {
		b.Must("sh", "rm -f fractions.py")
		expect(t, b, "", "import fractions")
		awaitHeld(t, b)
		put()
		assert.Equal(t, "mine\n", b.Must("python", "import fractions"), name)
	}

	const random = "import random, numpy\nprint(random.random())\nprint(numpy.random.rand())\nprint(hash('a'))"
	expect(t, b, "", random)
	first := strings.Fields(b.Must("python", random))
	expect(t, b, "", random)
	for _, number := range strings.Fields(b.Must("python", random)) {
		assert.NotContains(t, first, number)
	}
}

func TestImportsThatReachOutAreLeftToTheBlock(t *testing.T) {
	t.Parallel()
	library := t.TempDir()
	require.NoError(t, os.Chmod(library, 0o755))
	for name, source := range map[string]string{
		"fetches.py":  "import urllib.request\ntry: urllib.request.urlopen('http://other.test/')\nexcept OSError: pass",
		"escapes.py":  "import os\ntry: os.setuid(0)\nexcept OSError: pass",
		"settings.py": "",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(library, name), []byte(source), 0o644))
	}
	require.NoError(t, os.Chmod(filepath.Join(library, "settings.py"), 0o666))
	settings := fmt.Sprintf(`preload = ["fetches", "escapes", "settings"]
egress = ["listed.test:80"]
env = { PYTHONPATH = "/library" }
mounts = [{ source = %q, target = "/library" }, { source = %q, target = "/library/settings.py", writable = true }]`, library, filepath.Join(library, "settings.py"))
	b := newBox(t, settings)
	for _, code := range []string{"import fetches", "import escapes"} {
		expect(t, b, settings, code)
		assert.Equal(t, backends.Halted, b.Run("python", code).End, code)
	}
	b.Must("sh", `echo 'open("/tmp/ran", "w")' >/library/settings.py`)
	expect(t, b, settings, "import settings")
	b.Run("python", "import settings\n)")
	b.Must("sh", "test ! -e /tmp/ran")
}

func TestAnImagesOwnVolumeIsNotReadAhead(t *testing.T) {
	t.Parallel()
	container := "countersign-test-volume-" + strings.ToLower(rand.Text())
	image := container + ":1"
	said, err := testenv.Docker("", "create", "--name", container, testenv.Image(t), "true")
	require.NoError(t, err, said)
	t.Cleanup(func() {
		_, _ = testenv.Docker("", "rm", container)
		_, _ = testenv.Docker("", "rmi", image)
	})
	said, err = testenv.Docker("", "commit", "--change", "VOLUME /var/tmp", container, image)
	require.NoError(t, err, said)

	const settings = "preload = ['planted']\nenv = { PYTHONPATH = '/var/tmp' }"
	b := backendtest.NewBox(t, backendWithImage(t, "", image, settings), "")
	b.Must("sh", `echo 'open("/tmp/ran", "w")' >/var/tmp/planted.py`)
	expect(t, b, settings, "import planted")
	b.Run("python", "import planted\n)")
	b.Must("sh", "test ! -e /tmp/ran")
}

func TestAKernelIsStartedAhead(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const settings = "notebook = true"
	b := newBox(t, settings)
	kernels := func() int { return strings.Count(processes(t, b), `ipykernel_launcher -f`) }
	expect(t, b, settings, "x = 1")
	awaitHeld(t, b)
	assert.Equal(t, 1, kernels())
	r := b.Run("sh", "true")
	assert.Equal(t, []any{false, 0}, []any{r.KernelLost, kernels()}, "a kernel that ran no cell is no loss")

	expect(t, b, settings, "6 * 7")
	awaitHeld(t, b)
	_, err := testenv.Docker("", "exec", containerOf(t, b), "sh", "-c", "kill -KILL $(readlink /.countersign/run/kernel/pid)")
	require.NoError(t, err)
	testenv.Eventually(t, "the kernel is gone", func() bool { return kernels() == 0 })
	assert.Equal(t, "42\n", b.Must("python", "6 * 7"), "a kernel that died while its block waited costs no approval")
	b.Run("python", "import os; os._exit(1)")

	// Start-up code runs with an approved cell, and only then.
	b.Must("sh", `cd ~/.ipython/profile_default/startup; echo 'open("/workspace/ran", "a").write("x")' >a.py`)
	expect(t, b, settings, "x = 1")
	assert.Equal(t, "'x'\n", b.Must("python", "x = 41; open('ran').read()"))

	expect(t, b, settings, "x")
	awaitHeld(t, b)
	b.Write("uploaded", "")
	assert.Equal(t, "41\n", b.Must("python", "x"), "an upload ends only the client that was started ahead")
	expect(t, b, settings, "x")
	assert.Equal(t, "42\n", b.Must("python", "x + 1"))
}

func containerOf(t *testing.T, b *backendtest.Box) string {
	container, err := testenv.Docker("", "ps", "--quiet", "--filter", "label=countersign.sandbox="+b.Spec.ID)
	require.NoError(t, err)
	return container
}

// heldProcess finds the ID of a paused process in a list of processes.
var heldProcess = regexp.MustCompile(`\d+ +seccomp`)

func processes(t *testing.T, b *backendtest.Box) string {
	top, _ := testenv.Docker("", "top", containerOf(t, b), "-ww", "-o", "pid,wchan:30,args") // it fails if a process ends meanwhile
	return top
}

// awaitHeld waits until the watcher has a process paused, and has had for several looks.
func awaitHeld(t *testing.T, b *backendtest.Box) {
	t.Helper()
	looks := 0
	testenv.Eventually(t, "Python is held", func() bool {
		if looks++; !heldProcess.MatchString(processes(t, b)) {
			looks = 0
		}
		return looks == 3
	})
}
