package e2e

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// imageWithVolume returns the test image with a VOLUME that a block can write to.
func imageWithVolume(t *testing.T) string {
	container, err := testenv.Docker("", "create", "--network", "none", testenv.Image(t), "true")
	require.NoError(t, err)
	defer testenv.Docker("", "rm", container) //nolint:errcheck // it only tidies up
	image, err := testenv.Docker("", "commit", "--change", "VOLUME /var/tmp", container)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = testenv.Docker("", "rmi", "--force", image) })
	return image
}

func TestTheLimitOnFilesHoldsAndHaltsNobody(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const limits = "workspace_size = \"32MiB\"\nmax_files = 500\n"
	w := newWorld(t, `lease = "30s"`, limits+fmt.Sprintf("[profiles.volume]\nimage = %q\ntmp_size = \"8MiB\"\n%s[profiles.unwatched]\nimage = %q\nunwatched = true\n%[2]s"+
		"[profiles.memory]\nimage = %[3]q\ncheckpoints = false\ntmp_size = \"8MiB\"", imageWithVolume(t), limits, testenv.Image(t)))
	const fill = "import tempfile, time\ndef fill(f):\n    for _ in range(4000): f.write(b'x' * 1_000_000); time.sleep(0.002)\n"
	for _, c := range []struct{ name, profile, language, code, limit string }{
		{"many writers", "", "sh", "for n in 1 2 3 4; do head -c 1G /dev/zero > $n & done; wait", "32 MiB (workspace_size)"},
		{"a file with no name", "", "python", fill + "fill(tempfile.TemporaryFile())", "32 MiB (workspace_size)"},
		{"a closed folder", "", "python", fill + "import os; os.mkdir('d', 0o300); fill(open('d/f', 'wb'))", "32 MiB (workspace_size)"},
		{"fallocate", "", "python", "import os; os.posix_fallocate(os.open('f', os.O_CREAT | os.O_WRONLY), 0, 4 << 30)", "32 MiB (workspace_size)"},
		{"fallocate unwatched", "unwatched", "python", "import os; os.posix_fallocate(os.open('f', os.O_CREAT | os.O_WRONLY), 0, 4 << 30)", "32 MiB (workspace_size)"},
		{"empty files", "", "python", "for n in range(10**6): open(str(n), 'w').close()", "500 files and folders (max_files)"},
		{"the image's volume", "volume", "python", fill + "fill(open('/var/tmp/f', 'wb'))", "32 MiB (workspace_size)"},
		{"a size of its own", "volume", "python", fill + "fill(tempfile.TemporaryFile())", "/tmp met its limit of 8 MiB (tmp_size)"},
		{"in memory", "memory", "python", fill + "fill(tempfile.TemporaryFile())", "/tmp holds 8 MiB (tmp_size)"},
	} {
		w.part(t, c.name, func(t *testing.T) {
			b := w.submitTo(c.profile, c.language, c.code, "")
			w.approve(b)
			assert.Contains(t, w.ends(b, signals.Failed).Reason, c.limit)
		})
	}
	w.part(t, "a session that is over its limit", func(t *testing.T) {
		assert.Equal(t, signals.CauseOutOfSpace, w.run("python", fill+"fill(open('f', 'wb'))", "s", signals.Failed).Cause)
		_, err := w.operator.PutFile(w.ctx, "s", "more", 1, strings.NewReader("x"))
		require.ErrorContains(t, err, "workspace_size")
		w.removeContainers()
		w.run("sh", "test -s f; sleep 0.3; rm f", "s", signals.Succeeded)
		w.run("python", "import os; os.posix_fallocate(os.open('f', os.O_CREAT | os.O_WRONLY), 0, 20 << 20)", "s", signals.Succeeded)
		w.cli("session", "close", "s")
	})
	w.awaitNoVolumes()
}

func TestWhatIsSavedComesBackAsItWas(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, `checkpoint_quota = "100MiB"`, `memory = "256MiB"`)
	made := w.run("python", `import os
with open("sparse", "wb") as f: f.write(b"a"); f.seek(300 << 20); f.write(b"z")
os.mkdir("d"); open("d/one", "wb").write(os.urandom(40 << 20)); os.link("d/one", "two"); os.link("two", "three")
open(b"caf\xe9\xe9", "w").write("latin"); open("/tmp/left", "w"); open("huge", "w").truncate(1 << 40)
for _ in range(30): os.mkdir("x" * 200); os.chdir("x" * 200)
open("deep", "w")`, "s", signals.Succeeded)
	assert.Regexp(t, `cannot be saved.*longer than 4096`, made.Reason)
	assert.Contains(t, made.Reason, `"huge" (it is too large`)
	assert.Equal(t, "latin", w.cli("files", "get", "s", "caf\ufffd\ufffd", "-"))
	const describe = `stat -c '%n %s %h %y' sparse d/one two three; test $(du -k sparse | cut -f1) -lt 100; tail -c 1 sparse; cksum two`
	before := w.run("sh", describe, "s", signals.Succeeded)
	unlinked := w.run("sh", "rm d/one; echo more >> three", "s", signals.Succeeded)
	w.cli("undo", unlinked.ID)
	assert.Equal(t, before.Output, w.run("sh", describe, "s", signals.Succeeded).Output)
	w.saved("s")
	w.removeContainers()
	after := w.run("sh", describe, "s", signals.Succeeded)
	assert.Equal(t, before.Output, after.Output)
	assert.Contains(t, after.Notice, "/tmp is gone")

	lone := w.run("python", `open(b"caf\xe9", "w").write("latin")`, "", signals.Succeeded)
	assert.Equal(t, "latin", w.cli("files", "get", lone.ID, lone.Files[0].Name, "-"))
}

func TestAWriteThroughAnEarlierMemoryMapIsSaved(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "notebook = true")
	w.run("python", "import mmap\nf = open('mapped', 'w+b'); f.write(b'0'); f.flush(); m = mmap.mmap(f.fileno(), 1); m[0] = ord('1')", "s", signals.Succeeded)
	for _, digit := range []string{"2", "3"} {
		w.run("python", "m[0] = ord('"+digit+"')", "s", signals.Succeeded)
		assert.Equal(t, digit, w.cli("files", "get", "s", "mapped", "-"))
	}
}

func TestLargeDataOnTheDefaults(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it writes several gigabytes: run make soak")
	}
	w := newWorld(t, "", "")
	w.openSession("s", "")
	for _, c := range []struct {
		rows int
		code string
	}{
		{30_000_000, "with open('out.csv', 'w') as out:\n    for part in pd.read_csv('in.csv', chunksize=500_000): part.dropna().to_csv(out, index=False, header=False)"},
		{6_000_000, "pd.read_csv('in.csv').dropna().to_csv('out.csv', index=False, header=False)"},
	} {
		input, err := os.Create(filepath.Join(t.TempDir(), "in.csv"))
		require.NoError(t, err)
		rows, want := bufio.NewWriter(input), sha256.New()
		fmt.Fprintln(rows, "id,city,note")
		for n := range c.rows {
			if row := fmt.Sprintf("%d,city %d,a note of about the usual length\n", 10_000_000+n, n%900+100); n%10 == 0 {
				fmt.Fprintf(rows, "%d,,a note of the usual length with no city\n", 10_000_000+n)
			} else {
				fmt.Fprint(io.MultiWriter(rows, want), row)
			}
		}
		require.NoError(t, cmp.Or(rows.Flush(), input.Close()))
		w.cli("files", "put", "s", input.Name())
		request := one("python", "import pandas as pd\n"+c.code, "s")
		request.Timeout = 10 * time.Minute
		b := w.submitAs(w.orchestrator, request)[0]
		w.approve(b)
		b, err = w.orchestrator.Wait(w.ctx, b.ID)
		require.NoError(t, err)
		require.Equal(t, signals.Succeeded, b.Status, b.Reason)
		contents, _, err := w.operator.GetFile(w.ctx, "s", "out.csv")
		require.NoError(t, err)
		got := sha256.New()
		_, err = io.Copy(got, contents)
		require.NoError(t, cmp.Or(err, contents.Close()))
		assert.Equal(t, want.Sum(nil), got.Sum(nil))
	}
}
