// Package backendtest is the contract that every backend must meet, as tests. Call [Run] from a test of your own.
package backendtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
)

// Run tests a backend. Every block is Python, the one language that all backends have.
// The blocks need Linux's /proc and the sleep command in the sandbox. Run does not check a backend's Guarantees.
func Run(t *testing.T, backend backends.Backend) {
	require.NoError(t, os.Setenv("FOO_DSN", "canary")) // a secret of the worker's
	shared := NewBox(t, backend, "")
	for name, test := range map[string]func(*testing.T, *Box){
		"exit codes and streams": exitCodes, "bytes and text": bytesAndText, "endless output": endlessOutput,
		"a fresh process": freshProcess, "the time limit": timeLimit, "cancellation": cancellation,
		"named files": namedFiles, "transfers": transfers, "links": links, "a block that was never started": neverStarted,
	} {
		t.Run(name, func(t *testing.T) {
			box := *shared
			box.t = t
			test(t, &box)
		})
	}
	t.Run("lifecycle", func(t *testing.T) { lifecycle(t, NewBox(t, backend, ""), shared) })
}

// RunOptional tests what a backend should also do, and the built-in ones do: give whole output as a backends.OutputSource,
// and say which files a block created, changed and deleted.
func RunOptional(t *testing.T, backend backends.Backend) {
	b := NewBox(t, backend, "")
	wholeOutput(t, b)
	changes(t, b)
}

func wholeOutput(t *testing.T, b *Box) {
	require.Implements(t, (*backends.OutputSource)(nil), b.Sandbox)
	const limit, lines = 1_000_000, 200_000
	block := b.Begin(backends.Run{Language: "python", MaxOutput: limit, Code: fmt.Sprintf(`import sys
sys.stdout.buffer.write(bytes(range(256)) * 1000)
sys.stderr.write("".join(f"{n}\n" for n in range(%d)))`, lines)})
	b.Await(block)
	var want [2][]byte
	for n := range 256 * 1000 {
		want[backends.Stdout] = append(want[backends.Stdout], byte(n))
	}
	for n := range lines {
		want[backends.Stderr] = fmt.Appendln(want[backends.Stderr], n)
	}
	want[backends.Stderr] = want[backends.Stderr][:limit]
	for stream := range want {
		var got []byte
		for {
			offset, data, err := b.Sandbox.(backends.OutputSource).Output(t.Context(), block, stream, int64(len(got)))
			require.NoError(t, err)
			require.EqualValues(t, len(got), offset)
			if got = append(got, data...); len(data) == 0 {
				break
			}
		}
		assert.True(t, bytes.Equal(want[stream], got), "stream %d has %d bytes, or other bytes than were written", stream, len(got))
	}
}

func changes(t *testing.T, b *Box) {
	for _, name := range []string{"edited", "replaced", "removed", "moved", "folder/inner", "untouched"} {
		b.Write(name, "old")
	}
	r := b.Await(b.Begin(backends.Run{Language: "python", Filename: "own.py", Code: `import os, shutil
open("edited", "a").write("!")
open("new", "w").write("new")
open("draft", "w").write("another")
os.replace("draft", "replaced")
os.remove("removed")
os.rename("moved", "renamed")
shutil.rmtree("folder")`}))
	written := map[string]string{}
	for _, f := range r.Files {
		written[f.Name] = f.Change
	}
	assert.Equal(t, map[string]string{"edited": "changed", "replaced": "changed", "new": "created", "renamed": "created", "own.py": "created"}, written)
	assert.Equal(t, []backends.File{{Name: "folder/inner", Size: 3}, {Name: "moved", Size: 3}, {Name: "removed", Size: 3}}, r.Deleted)
	assert.Empty(t, b.Run("python", "print(__file__)").Deleted, "a block's own file was never the session's")
}

func exitCodes(t *testing.T, b *Box) {
	r := b.Run("python", "import sys\nprint('out')\nprint('err', file=sys.stderr)\nsys.exit(124)")
	assert.Equal(t, []any{backends.Exited, 124, "out\n", "err\n"}, []any{r.End, r.ExitCode, r.Stdout, r.Stderr})
	assert.Len(t, r.Both, 8)
	assert.False(t, r.StartedAt.IsZero() || r.FinishedAt.Before(r.StartedAt))

	r = b.Run("python", "def f():\n    raise KeyError('x')\nf()")
	assert.Equal(t, 1, r.ExitCode)
	assert.Regexp(t, `(?s)^Traceback.*line 3, in <module>.*raise KeyError\('x'\).*KeyError: 'x'\n$`, r.Stderr)

	assert.Equal(t, 128+15, b.Run("python", "import os; os.kill(os.getpid(), 15)").ExitCode)
	assert.Contains(t, b.Run("python", `input("n? ")`).Stderr, "EOFError")
}

func bytesAndText(t *testing.T, b *Box) {
	assert.Equal(t, "a\ufffdb", b.Must("python", `import os; os.write(1, b"a\xffb")`))
	assert.Equal(t, "Ж雪\n", b.Must("python", `print("Ж雪")`))
	const awkward = `'"\ {} $x ` + "`"
	assert.Equal(t, awkward+"\n", b.Must("python", `print(r'''`+" "+awkward+`'''[1:])`))
}

func endlessOutput(t *testing.T, b *Box) {
	const size = 50_000_000
	r := b.Run("python", fmt.Sprintf(`print("START" + "x" * %d); print("END")`, size))
	assert.True(t, strings.HasPrefix(r.Stdout, "STARTxxx") && strings.HasSuffix(r.Stdout, "xxx\nEND\n"))
	stream := r.Output.Streams[backends.Stdout]
	assert.Len(t, stream.Data, 2*outcome.Keep)
	assert.EqualValues(t, size+len("START\nEND\n")-2*outcome.Keep, stream.Dropped)
	assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte("START"+strings.Repeat("x", size)+"\nEND\n"))), stream.SHA256)
}

func freshProcess(t *testing.T, b *Box) {
	b.Must("python", "import os\nleft = 1\nos.environ['LEFT'] = '1'\nos.chdir('/')")
	assert.Equal(t, "False False __main__ True\n", b.Must("python",
		"import os\nprint('left' in dir(), 'LEFT' in os.environ, __name__, os.getcwd() != '/')"))
	assert.NotContains(t, b.Must("python", "import os; print(os.environ)"), "canary")
}

// sleepers starts a child that leaves its session, records both IDs, and sleeps.
const sleepers = `import os, subprocess, time
child = subprocess.Popen(["sleep", "999"], start_new_session=True)
print("a")
with open("pids.new", "w") as f: print(os.getpid(), child.pid, file=f)
os.rename("pids.new", "pids")
`

const assertGone = `import os
for pid in open("pids").read().split():
    try: state = open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[0]
    except OSError: state = "Z"
    assert state == "Z", pid
os.remove("pids")`

func timeLimit(t *testing.T, b *Box) {
	r := b.Await(b.Begin(backends.Run{Language: "python", Code: sleepers + "time.sleep(999)", Timeout: 4 * time.Second}))
	assert.Equal(t, []any{backends.TimedOut, "a\n"}, []any{r.End, r.Stdout})
	b.Must("python", assertGone)

	b.Must("python", sleepers) // a block that ends by itself leaves nothing running either
	b.Must("python", assertGone)
}

func cancellation(t *testing.T, b *Box) {
	block := b.Begin(backends.Run{Language: "python", Code: sleepers + "time.sleep(999)\nopen('late', 'w')"})
	b.AwaitFile("pids")
	require.NoError(t, b.Kill(t.Context(), block))
	assert.Equal(t, backends.Killed, b.Await(block).End)
	require.NoError(t, b.Kill(t.Context(), block), "killing a block that has ended")
	b.Must("python", assertGone)
	assert.NotContains(t, b.Names(), "late")
}

func namedFiles(t *testing.T, b *Box) {
	const module = "# filename: pkg/m.py\nX = 3\n"
	r := b.Await(b.Begin(backends.Run{Language: "python", Filename: "pkg/m.py", Code: module}))
	require.Len(t, r.Files, 1)
	r.Files[0].Change = ""                              // RunOptional checks that
	if modified := r.Files[0].Modified; modified != 0 { // a backend need not give it
		assert.WithinDuration(t, time.Now(), time.Unix(0, modified), time.Hour)
	}
	assert.Equal(t, backends.File{Name: "pkg/m.py", Size: int64(len(module)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(module))), Modified: r.Files[0].Modified}, r.Files[0])
	r = b.Run("python", "import pkg.m; print(pkg.m.X)")
	assert.Equal(t, "3\n", r.Both)
	assert.Empty(t, r.Files, "an unchanged file is not reported, and importing leaves no litter")
	r = b.Run("python", "open('pkg/m.py', 'a').write('#')")
	require.Len(t, r.Files, 1)
	assert.EqualValues(t, len(module)+1, r.Files[0].Size)
}

func transfers(t *testing.T, b *Box) {
	data := make([]byte, 1<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	const name = "in put/Ж (1).bin"
	b.Write(name, string(data))
	b.Write("empty", "")
	b.Must("python", `open("copy", "wb").write(open("`+name+`", "rb").read() + open("empty", "rb").read())`)
	got, err := b.Read("copy")
	require.NoError(t, err)
	assert.True(t, got == string(data), "the copy differs")
	assert.Subset(t, b.Names(), []string{name, "empty", "copy"})

	before := b.Names()
	broken := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrClosedPipe))
	require.Error(t, b.Put(t.Context(), "copy", 1<<20, broken))
	got, err = b.Read("copy")
	require.NoError(t, err)
	assert.True(t, got == string(data), "a broken upload must leave the old file whole")
	assert.Equal(t, before, b.Names())

	_, err = b.Read("absent")
	assert.ErrorIs(t, err, backends.ErrNoFile)
}

func links(t *testing.T, b *Box) {
	outside := strings.TrimSpace(b.Must("python", `import os, tempfile
outside = tempfile.mkdtemp()
open(outside + "/f", "w").write("outside")
os.symlink(outside, "out")
os.symlink(outside + "/f", "direct")
os.mkfifo("pipe")
print(outside)`))
	for _, name := range []string{"out/f", "direct", "pipe"} {
		_, err := b.Read(name)
		assert.ErrorIs(t, err, backends.ErrRefused, name)
		assert.NotContains(t, b.Names(), name)
	}
	assert.ErrorIs(t, b.Put(t.Context(), "out/new", 1, strings.NewReader("x")), backends.ErrRefused)
	assert.Equal(t, "['f']\n", b.Must("python", fmt.Sprintf("import os, shutil; print(os.listdir(%[1]q)); shutil.rmtree(%[1]q)", outside)))
}

func neverStarted(t *testing.T, b *Box) {
	_, err := b.Wait(t.Context(), "late")
	require.ErrorIs(t, err, backends.ErrNotStarted)
	// Having said so, the sandbox must hold to it.
	if err = b.Start(t.Context(), backends.Run{Block: "late", Language: "python", Code: "open('ran', 'w')", Timeout: time.Minute}); err == nil {
		_, err = b.Wait(t.Context(), "late")
	}
	assert.ErrorIs(t, err, backends.ErrNotStarted)
	assert.NotContains(t, b.Names(), "ran")
}

func lifecycle(t *testing.T, b, other *Box) {
	assert.Contains(t, b.Image.Languages, "python")
	assert.Equal(t, "[]\n", b.Must("python", "import os; print(os.listdir())"), "a new workspace is empty, even of the block's own file")
	assert.Empty(t, b.Names())
	block := b.Begin(backends.Run{Language: "python", Code: "open('mine', 'a').write('x'); print('once')"})
	assert.Equal(t, b.Await(block), b.Await(block), "a result can be asked for again")
	assert.NotContains(t, other.Names(), "mine")

	require.NoError(t, b.Close())
	again, err := b.Backend.Attach(t.Context(), b.Spec)
	require.NoError(t, err)
	b.Sandbox = again
	require.NoError(t, b.Renew(t.Context()))
	if o, err := b.Wait(t.Context(), block); err != nil {
		require.ErrorIs(t, err, backends.ErrResultLost, "a block that ran must never be called not started")
	} else {
		assert.Equal(t, "once\n", string(o.Output.Streams[backends.Stdout].Data))
	}
	assert.Equal(t, "x\n", b.Must("python", "print(open('mine').read())"))

	require.NoError(t, b.Close())
	for range 2 {
		require.NoError(t, b.Backend.Remove(t.Context(), b.Spec.ID))
	}
	_, err = b.Backend.Attach(t.Context(), b.Spec)
	assert.ErrorIs(t, err, backends.ErrLost)
	listed, err := b.Backend.List(t.Context())
	require.NoError(t, err)
	assert.NotContains(t, listed, b.Spec.ID)
}
