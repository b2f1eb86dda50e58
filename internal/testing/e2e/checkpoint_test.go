package e2e

import (
	cryptorand "crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// removeContainers takes the sandboxes away behind the server's back.
func (w *world) removeContainers() {
	for _, id := range w.containers() {
		_, _ = testenv.Docker(w.engine, "rm", "--force", id) // it may have gone by itself
	}
}

func (w *world) openSession(name, profile string) {
	_, err := w.orchestrator.OpenSession(w.ctx, name, profile)
	require.NoError(w.t, err)
}

func (w *world) put(session, name, contents string) {
	_, err := w.operator.PutFile(w.ctx, session, name, int64(len(contents)), strings.NewReader(contents))
	require.NoError(w.t, err)
}

// saved waits until a session's latest changes are in its checkpoint, as a listing does.
func (w *world) saved(session string) (names []string) {
	files, err := w.operator.Files(w.ctx, session)
	require.NoError(w.t, err)
	for _, f := range files {
		names = append(names, f.Name)
	}
	return names
}

func (w *world) storeKeys() []string {
	keys, err := filepath.Glob(filepath.Join(strings.NewReplacer("?", `\?`).Replace(w.dir.Path(workspace.Folder)), "*"))
	require.NoError(w.t, err)
	return keys
}

const makeWheel = `import zipfile
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "VALUE = 42\n")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")
`

func TestASessionsFilesOutlastItsSandbox(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	engine := testenv.StartEngine(t)
	w := prepareWorld(t, engine.Host, `lease = "10s"`, "")
	w.start()
	w.openSession("s", "")
	const size = 100_000_000
	csv, err := w.operator.PutFile(w.ctx, "s", "sales.csv", size, io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	require.NoError(t, err)
	w.run("python", makeWheel, "s", signals.Succeeded)
	w.run("sh", "pip install --user ./*.whl && rm ./*.whl", "s", signals.Succeeded)
	chart := w.run("sh", "head -c 50000 /dev/urandom > chart.png", "s", signals.Succeeded).Files[0]
	want := fmt.Sprintf("%s  chart.png\n%s  sales.csv\n42\n", chart.SHA256, csv.SHA256)
	mishaps := []func(){
		w.removeContainers,
		func() { engine.Stop(); engine.Start() },
		func() { w.crash(); w.awaitNoContainers(); w.start() },
	}
	for _, mishap := range mishaps {
		assert.Equal(t, []string{"chart.png", "sales.csv"}, w.saved("s"))
		waiting := w.submit("sh", "sha256sum * && python -c 'import tiny; print(tiny.VALUE)'", "s")
		mishap()
		w.approve(waiting)
		got := w.ends(waiting, signals.Succeeded)
		assert.Equal(t, want, got.Stdout)
		assert.Empty(t, got.Reason, "nothing was lost")
	}

	// A backup has them too, unless it is told not to.
	w.saved("s")
	whole, lean := filepath.Join(t.TempDir(), "whole"), filepath.Join(t.TempDir(), "lean")
	w.cli("backup", whole)
	w.cli("backup", "--no-checkpoints", lean)
	for _, backup := range []string{whole, lean} {
		w.crash()
		w.removeContainers()
		require.NoError(t, os.RemoveAll(string(w.dir)))
		w.cli("restore", backup)
		w.start()
		if backup == whole {
			assert.Contains(t, w.run("sh", "sha256sum sales.csv", "s", signals.Succeeded).Stdout, csv.SHA256)
		} else {
			assert.Contains(t, w.submit("sh", "true", "s").Reason, "saved files are damaged or gone", "nobody is asked in vain")
		}
	}
}

func TestAnIdleSessionSleepsAndWakes(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, `sandbox_idle = "1s"`, fmt.Sprintf("[profiles.book]\nimage = %[1]q\nnotebook = true\n[profiles.secret]\nimage = %[1]q\ncheckpoints = false", testenv.Image(t)))
	first := w.run("sh", "echo kept > file; ln -s file link; ln -s /etc/passwd out", "s", signals.Succeeded)
	w.awaitNoContainers()
	assert.Equal(t, []string{"file"}, w.saved("s"))
	assert.Equal(t, "kept\n", w.cli("files", "get", "s", "link", "-"))
	_, _, err := w.operator.GetFile(w.ctx, "s", "out")
	require.ErrorContains(t, err, "leads out of the workspace")
	assert.Empty(t, w.containers(), "reading does not wake it")
	second := w.run("sh", "cat link", "s", signals.Succeeded)
	assert.Equal(t, "kept\n", second.Stdout)
	assert.Equal(t, signals.Checkpoints{Lineage: first.Checkpoints.Lineage, Before: first.Checkpoints.After, After: first.Checkpoints.After}, *second.Checkpoints)
	assert.NotEqual(t, first.Checkpoints.Before, first.Checkpoints.After)
	w.run("sh", "mkdir d; touch -d 2001-01-01 d", "s", signals.Succeeded)
	moved := w.run("sh", "touch d/lock; rm d/lock; stat -c %y d", "s", signals.Succeeded)
	assert.Equal(t, moved.Checkpoints.Before, moved.Checkpoints.After, "a folder's time alone waits for the next save")
	w.awaitNoContainers()
	assert.Equal(t, moved.Stdout, w.run("sh", "stat -c %y d", "s", signals.Succeeded).Stdout)
	info, err := os.Stat(w.dir.Path(workspace.Folder))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())

	w.cli("session", "restart", "s", "--purge")
	assert.Empty(t, w.storeKeys())
	assert.Empty(t, w.run("sh", "ls; touch new", "s", signals.Succeeded).Stdout)
	w.cli("session", "close", "s", "--purge")
	assert.Empty(t, w.storeKeys())

	w.openSession("n", "book")
	w.run("python", "x = 1; open('f', 'w').write('file')", "n", signals.Succeeded)
	w.awaitNoContainers()
	later := w.submit("python", "print('x' in globals(), open('f').read())", "n")
	assert.Contains(t, strings.Join(later.Hints, ";"), "variables of earlier blocks are gone")
	w.approve(later)
	later = w.ends(later, signals.Succeeded)
	assert.Equal(t, "False file\n", later.Stdout)
	assert.Contains(t, later.Notice, "variables of earlier blocks are gone")
	w.cli("session", "close", "n", "--purge")

	w.openSession("off", "secret")
	w.run("sh", "echo private > file", "off", signals.Succeeded)
	lone := w.submitTo("secret", "sh", "echo private > file", "")
	w.approve(lone)
	w.ends(lone, signals.Succeeded)
	assert.Equal(t, []string{"file"}, w.saved("off"))
	_, _, err = w.operator.GetOutput(w.ctx, lone.ID, "file")
	require.ErrorContains(t, err, "is not kept")
	assert.Empty(t, w.storeKeys())
}

func TestASessionGivesUpItsRoomAndTakesANewImage(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := prepareWorld(t, "", "max_sandboxes = 1", "")
	tag := "countersign-test:" + strings.ToLower(cryptorand.Text())
	retag := func(label string) {
		sh(t, "", `container=$(docker create "$1" true); docker commit --change "ENV BUILD=$3" "$container" "$2"; docker rm "$container"`, testenv.Image(t), tag, label)
		id := strings.TrimSpace(sh(t, "", `docker images --quiet "$1"`, tag))
		t.Cleanup(func() { _, _ = testenv.Docker("", "rmi", "--force", id) })
	}
	retag("old")
	w.env = []string{"COUNTERSIGN_IMAGE=" + tag}
	w.start()
	for _, session := range []string{"a", "b"} {
		w.run("sh", "echo "+session+" > mine", session, signals.Succeeded)
	}
	assert.Equal(t, "a\nold\n", w.run("sh", "cat mine; echo $BUILD", "a", signals.Succeeded).Stdout)
	retag("new")
	assert.Equal(t, "a\nnew\n", w.run("sh", "cat mine; echo $BUILD", "a", signals.Succeeded).Stdout)
	w.put("b", "given", "x")
	assert.Equal(t, "b\nx", w.run("sh", "cat mine given", "b", signals.Succeeded).Stdout)
	assert.Len(t, w.containers(), 1)
	w.removeContainers()
}

func TestLostChangesAreNeverPassedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "checkpoint_quota = \"1MiB\"\nsandbox_idle = \"1s\"", "")
	w.run("sh", "head -c 100000 /dev/urandom > f", "older", signals.Succeeded)
	w.run("sh", "echo safe > safe", "s", signals.Succeeded)
	big := w.run("sh", "head -c 2000000 /dev/urandom > big", "s", signals.Succeeded)
	assert.Regexp(t, `the largest idle sessions are older \(\d+ KiB.*session prune`, w.awaitAlertSaying("the checkpoint store is full").Message)
	assert.Contains(t, w.fetch("/metrics", http.StatusOK), "countersign_checkpoint_quota_bytes")
	assert.Regexp(t, `checkpoints +\d+ KiB of 1 MiB is used`, w.cli("doctor"))
	// Another session falls asleep, and this one does not.
	w.run("sh", "true", "other", signals.Succeeded)
	testenv.Eventually(t, "one sandbox is left", func() bool { return len(w.containers()) == 1 })
	assert.Equal(t, []string{"big", "safe"}, w.saved("s"))

	waiting := w.submit("sh", "wc big", "s")
	w.removeContainers()
	w.approve(waiting)
	skipped := w.ends(waiting, signals.Skipped)
	assert.Equal(t, signals.CauseSessionRolledBack, skipped.Cause)
	assert.Contains(t, skipped.Reason, big.ID)
	next := w.run("sh", "ls; head -c 2000000 /dev/urandom > big", "s", signals.Succeeded)
	assert.Equal(t, "safe\n", next.Stdout)
	assert.Contains(t, next.Reason, "any changes to its files by block "+big.ID)

	// With room again, it is saved and sleeps.
	assert.Contains(t, w.run("sh", "mv big small; truncate -s 10 small", "s", signals.Succeeded).Notice, "could not be saved before this block")
	w.awaitNoContainers()
	assert.Equal(t, []string{"safe", "small"}, w.saved("s"))
}

func TestUnsavedChangesAreSavedBeforeAChangedProfileTakesTheSandbox(t *testing.T) {
	t.Parallel()
	const quota = "checkpoint_quota = '1MiB'\nlease = '15s'" // a save is tried again three times in a lease
	w := newWorld(t, quota, "")
	w.run("sh", "head -c 600000 /dev/urandom > f", "older", signals.Succeeded)
	w.run("sh", "head -c 600000 /dev/urandom > f", "s", signals.Succeeded)
	w.awaitAlertSaying("the checkpoint store is full")
	const waits = "waits until the session's latest changes can be saved"
	w.configure(quota, `env.BUILD = "mistaken"`)
	w.cli("reload")
	held := w.submit("sh", "wc -c < f", "s")
	w.approve(held)
	w.awaitReason(held, waits)
	w.configure(quota, "")
	w.cli("reload")
	assert.Equal(t, "600000\n", w.run("sh", "wc -c < f", "s", signals.Succeeded).Stdout, "the old sandbox will do again")

	w.configure(quota, `env.BUILD = "new"`)
	w.cli("reload")
	first, second := w.submit("sh", "wc -c < f; echo $BUILD > g", "s"), w.submit("sh", "cat g", "s")
	for _, b := range []signals.Block{first, second} {
		w.approve(b)
		w.awaitReason(b, waits)
	}
	_, err := w.operator.PutFile(w.ctx, "s", "h", 1, strings.NewReader("h"))
	require.ErrorContains(t, err, "have not been saved yet")
	w.cli("session", "close", "older", "--purge")
	assert.Equal(t, "600000\n", w.ends(first, signals.Succeeded).Stdout)
	assert.Equal(t, "new\n", w.ends(second, signals.Succeeded).Stdout)
}

func TestAWorkDirIsReattached(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	w := newWorld(t, "", fmt.Sprintf("work_dir = %q", folder))
	w.run("sh", "echo a > a; echo b > ~/b", "s", signals.Succeeded)
	w.saved("s")
	w.removeContainers()
	assert.Equal(t, "a\nb\n", w.run("sh", "cat a ~/b", "s", signals.Succeeded).Stdout)
	w.cli("session", "close", "s")
	w.openSession("s", "")
	assert.Equal(t, []string{"a"}, w.saved("s"))
	assert.Contains(t, w.submit("sh", "sh a", "s").Hints, "this profile does not track who wrote the workspace's files")
}

// shuffle has blocks change a session's files at random, while mishap strikes at random moments.
// Each block must find the files exactly as the last one left them, or be told whose changes are gone.
func (w *world) shuffle(profile, modes string, rounds int, mishap func(*rand.Rand)) {
	t := w.t
	program, err := os.ReadFile("testdata/shuffle.py")
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	type state struct{ block, hash string }
	states := []state{{"", fmt.Sprintf("%x", sha256.Sum256(nil))}}
	var unknown []string
	succeeded := 0
	for round := range rounds {
		b := w.submitTo(profile, "python", fmt.Sprintf("%s\nmain(%d, %s)\n", program, round, modes), "shuffled")
		if b.Status == signals.Pending {
			w.approve(b)
		}
		moment := random.IntN(4)
		if moment == 0 {
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond) // the random moment
			mishap(random)
		}
		b, err = w.orchestrator.Wait(w.ctx, b.ID)
		require.NoError(t, err)
		if moment == 1 {
			mishap(random)
		}
		switch b.Status {
		case signals.Succeeded:
		case signals.Unknown:
			unknown = append(unknown, b.ID)
			continue
		default:
			require.Equal(t, signals.RanNo, b.Ran, "%s: %s %s", b.Status, b.Reason, b.Stderr)
			_ = w.operator.Resume(w.ctx, signals.HaltProfile, b.Profile) // a sandbox that is removed while it is made halts it
			continue
		}
		succeeded++
		for _, id := range unknown {
			assert.Contains(t, b.Notice, id)
		}
		unknown = nil
		before, after, _ := strings.Cut(strings.TrimSpace(b.Stdout), "\n")
		// A block whose changes were saved just before its host and its sandbox both ended may be named too.
		for last := states[len(states)-1]; before != last.hash; last = states[len(states)-1] {
			require.True(t, last.block != "" && strings.Contains(b.Notice, last.block), "round %d found other files than %s left, and was told: %q", round, last.block, b.Notice)
			states = states[:len(states)-1]
		}
		states = append(states, state{b.ID, after})
	}
	assert.Greater(t, succeeded, rounds/2)
}

func TestWhatComesBackIsAlwaysAWholeCheckpoint(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	rounds := 40
	if testenv.Long() {
		rounds = 400
	}
	w.shuffle("", "[0, 0o400, 0o555, 0o644, 0o700, 0o777]", rounds, func(random *rand.Rand) {
		if random.IntN(6) > 0 {
			w.removeContainers()
			return
		}
		if w.crash(); random.IntN(2) == 0 {
			w.removeContainers()
		}
		w.start()
	})
}
