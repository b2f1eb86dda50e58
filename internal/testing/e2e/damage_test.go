package e2e

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// storedAs returns the path of something in a session's folder of the store.
func (w *world) storedAs(session, name string) string {
	for _, key := range w.storeKeys() {
		if strings.HasPrefix(filepath.Base(key), "session+"+session+"+") {
			return filepath.Join(key, name)
		}
	}
	w.t.Fatal("the store has nothing of the session " + session)
	return ""
}

func (w *world) awaitAlertSaying(text string) (found signals.Alert) {
	w.t.Helper()
	testenv.Eventually(w.t, "an alert says "+text, func() bool {
		alerts, _ := w.operator.Alerts(w.ctx, client.AlertFilter{}, 1000)
		at := slices.IndexFunc(alerts, func(a signals.Alert) bool { return strings.Contains(a.Message, text) })
		if at >= 0 {
			found = alerts[at]
		}
		return at >= 0
	})
	return found
}

func TestDamageCostsOneFileAndIsReported(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "max_sandboxes = 1", "") // so a session sleeps when another wakes
	w.run("sh", "echo one > a; echo two > b; echo three > c", "s", signals.Succeeded)
	w.saved("s")
	require.NoError(t, os.Remove(w.storedAs("s", sum("one\n"))))
	w.run("sh", "echo mine > f", "other", signals.Succeeded)
	assert.Equal(t, "one\n", w.cli("files", "get", "s", "a", "-"), "it was stored again before its sandbox went")
	w.awaitAlertSaying("being stored again")

	damaged := w.storedAs("s", sum("two\n"))
	require.NoError(t, os.WriteFile(damaged, []byte("tw0\n"), 0o600))
	local := t.TempDir()
	for _, command := range [][]string{{"doctor"}, {"backup", filepath.Join(local, "backup")}, {"files", "get", "s", "b", "-"}, {"files", "get", "s", ".", local}} {
		stdout, stderr, exit := w.try("", command...)
		assert.Equal(t, 1, exit, command)
		assert.Regexp(t, `damaged.*"b"|"b".*damaged`, stdout+stderr, command)
	}
	assert.Equal(t, "one\nthree", sh(t, local, "cat a c; test ! -e b; test -s backup"))
	woken := w.run("sh", "cat *; touch new", "s", signals.Succeeded)
	assert.Equal(t, "one\nthree\n", woken.Stdout)
	assert.Regexp(t, `damaged.*"b"`, woken.Reason)
	require.NoError(t, os.WriteFile(damaged, []byte("two\n"), 0o600))
	w.run("sh", "true", "other", signals.Succeeded)
	assert.Equal(t, "one\ntwo\nthree\n", w.run("sh", "cat *", "s", signals.Succeeded).Stdout)

	// A list that cannot be read at all stops only its own session, and only until it is back.
	require.NoError(t, w.stop(syscall.SIGTERM))
	list, err := os.ReadFile(w.storedAs("other", "manifest.json"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(w.storedAs("other", "manifest.json"), []byte(`{"format": 99}`), 0o600))
	require.NoError(t, os.Remove(w.storedAs("other", "manifest.copy.json")))
	w.start()
	assert.Contains(t, w.ends(w.submit("sh", "true", "other"), signals.Skipped).Reason, "format 99")
	w.awaitAlertSaying("the session other cannot be woken")
	w.run("sh", "true", "s", signals.Succeeded)
	assert.Equal(t, signals.SessionOpen, w.awaitSession("other", signals.SessionOpen).Status, "an agent would close a lost one, and so delete its files")
	require.NoError(t, os.WriteFile(w.storedAs("other", "manifest.json"), list, 0o600))
	assert.Equal(t, "mine\n", w.run("sh", "cat f", "other", signals.Succeeded).Stdout)
}

func TestFilesAreDeletedOnlyWhenSomeoneSaysSo(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Tool(t, "python3")
	w := prepareWorld(t, "", "lease = \"6s\"\nallow_unsandboxed = true", "[profiles.host]\nbackend = \"local\"")
	w.flags = []string{"--allow-unsandboxed"}
	w.start()
	for session, profile := range map[string]string{"terminated": "", "onhost": "host", "idle": "", "waited-in": "", "kept": ""} {
		w.openSession(session, profile)
		w.put(session, "f", session)
	}
	w.saved("kept")
	local := t.TempDir()
	recovers := func(session string) {
		w.cli("orphans", "get", session, filepath.Join(local, session))
		assert.Equal(t, session, sh(t, local, `cat "$1/f"`, session))
	}
	for _, session := range []string{"terminated", "onhost"} {
		require.NoError(t, w.behindTheDoor().TerminateWorkflow(w.ctx, signals.SessionID(session), "", "a test"))
	}
	for _, session := range []string{"terminated", "onhost"} {
		assert.Equal(t, session, w.awaitAlertSaying("the session "+session+" has ended").Session)
		assert.Contains(t, w.submit("sh", "true", session).Reason, "countersign orphans")
		w.openSession(session, "") // a new one, of the same name
		w.cli("session", "close", session)
		recovers(session)
		w.cli("orphans", "rm", session)
	}
	assert.Empty(t, w.cli("orphans"))

	waiting := w.submit("sh", "true", "waited-in")
	assert.Empty(t, w.cli("session", "prune", "--idle", "30d"))
	testenv.Eventually(t, "one session is idle", func() bool {
		w.saved("kept")
		return strings.Contains(w.cli("session", "prune", "--idle", "3s", "--dry-run"), "idle")
	})
	w.saved("kept")
	assert.Equal(t, []signals.IdleSession{{Name: "idle"}}, func() (closed []signals.IdleSession) {
		for _, s := range jsonLines[signals.IdleSession](t, w.cli("session", "prune", "--idle", "3s", "--purge", "--json")) {
			closed = append(closed, signals.IdleSession{Name: s.Name})
		}
		return closed
	}())
	require.NoError(t, w.orchestrator.Cancel(w.ctx, waiting.ID))
	w.cli("session", "close", "waited-in", "--purge")
	assert.Len(t, w.storeKeys(), 1)

	// With another Temporal database or another ledger, every session would seem to have ended.
	require.NoError(t, w.stop(syscall.SIGTERM))
	for _, name := range []string{"temporal", "ledger.db"} {
		require.NoError(t, os.Rename(w.dir.Path(name), filepath.Join(local, name)))
		assert.Regexp(t, name+".* is missing.*countersign rebind", w.tryToStart())
		require.NoFileExists(t, w.dir.Path(name))
		require.NoError(t, os.Rename(filepath.Join(local, name), w.dir.Path(name)))
	}
	require.NoError(t, os.Rename(w.dir.Path("temporal"), filepath.Join(local, "temporal")))
	w.cli("rebind")
	w.start()
	w.awaitAlertSaying("the session kept has ended")
	recovers("kept")
	require.NoError(t, w.stop(syscall.SIGTERM))
	sh(t, string(w.dir), `rm -r temporal; mv "$1" .`, filepath.Join(local, "temporal"))
	assert.Contains(t, w.tryToStart(), "belongs with another Temporal namespace")
	assert.Len(t, jsonLines[session.Orphan](t, w.cli("orphans", "--json")), 1)
}

func TestAnInterruptedRestoreIsNeverServed(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	w.openSession("s", "")
	_, err := w.operator.PutFile(w.ctx, "s", "big", 4<<20, io.LimitReader(rand.NewChaCha8([32]byte{}), 4<<20))
	require.NoError(t, err)
	backup, pipe := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "pipe")
	w.cli("backup", backup)
	w.crash()
	require.NoError(t, os.RemoveAll(string(w.dir)))

	sh(t, "", `mkfifo "$1"`, pipe)
	restore := w.command("restore", pipe)
	require.NoError(t, restore.Start())
	data, err := os.ReadFile(backup)
	require.NoError(t, err)
	feed, err := os.OpenFile(pipe, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer feed.Close()
	_, err = feed.Write(data[:len(data)-1<<20])
	require.NoError(t, err)
	require.NoError(t, restore.Process.Kill())
	require.Error(t, restore.Wait())

	assert.Contains(t, w.tryToStart(), "run `countersign restore` again")
	w.cli("restore", backup)
	w.start()
	assert.Equal(t, []string{"big"}, w.saved("s"))
}

// A spoiler removes or damages the file or folder at a path.
var spoilers = map[string]func(path string, random *rand.Rand) error{
	"remove": func(path string, _ *rand.Rand) error { return os.RemoveAll(path) },
	"empty":  func(path string, _ *rand.Rand) error { return os.Truncate(path, 0) },
	"cut short": func(path string, random *rand.Rand) error {
		data, _ := os.ReadFile(path)
		return os.Truncate(path, int64(random.IntN(len(data)+1)))
	},
	"overwrite a part of": func(path string, random *rand.Rand) error {
		data, _ := os.ReadFile(path)
		copy(data[random.IntN(len(data)+1):], bytes.Repeat([]byte{'7'}, 1+len(data)/20))
		return os.WriteFile(path, data, 0o600)
	},
}

func TestAnyOneThingInADataDirectoryCanBeLostAndPutBack(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, `sandbox_idle = "1s"`, "")
	sessions := []string{"a", "b"}
	for _, name := range sessions {
		w.run("sh", fmt.Sprintf("mkdir d; echo %[1]s1 > d/f; echo %[1]s2 > g", name), name, signals.Succeeded)
	}
	w.awaitNoContainers()
	require.NoError(t, w.stop(syscall.SIGTERM))
	// They are picked by their place in this list, since some of their names are random.
	var things []string
	require.NoError(t, filepath.WalkDir(string(w.dir), func(path string, _ fs.DirEntry, err error) error {
		things = append(things, path)
		return err
	}))
	things = things[1:]
	random := rand.New(rand.NewPCG(22, 1))
	random.Shuffle(len(things), func(i, j int) { things[i], things[j] = things[j], things[i] })
	if !testenv.Long() {
		things = things[:5]
	}
	kinds := []string{"remove", "empty", "cut short", "overwrite a part of"}
	for _, path := range things {
		info, err := os.Stat(path)
		if err != nil {
			continue // the marker has a new name after each start
		}
		kind := kinds[random.IntN(len(kinds))]
		if info.IsDir() {
			kind = "remove"
		}
		saved := filepath.Join(t.TempDir(), "saved")
		sh(t, "", `cp -a "$1" "$2"`, path, saved)
		require.NoError(t, spoilers[kind](path, random))
		refusal := w.tryToStart()
		t.Logf("%s %s: %.150s", kind, strings.TrimPrefix(path, string(w.dir)), strings.ReplaceAll(refusal, string(w.dir), ""))
		for _, name := range sessions {
			// While the thing is gone, a file may not be had, but a wrong one is never given. Reading also lets a first sweep pass.
			if stdout, _, exit := w.try("", "files", "get", name, "g", "-"); exit == 0 {
				require.Equal(t, name+"2\n", stdout)
			}
		}
		_ = w.stop(syscall.SIGTERM)
		sh(t, "", `rm -rf "$1" "$1-wal" "$1-shm"; cp -a "$2" "$1"`, path, saved)
		w.start()
		for _, name := range sessions {
			require.Equal(t, name+"1\n"+name+"2\n", w.cli("files", "get", name, "d/f", "-")+w.cli("files", "get", name, "g", "-"))
		}
		require.NoError(t, w.stop(syscall.SIGTERM))
	}
	w.start()
	for _, name := range sessions {
		assert.Equal(t, name+"1\n"+name+"2\n", w.run("sh", "cat d/f g", name, signals.Succeeded).Stdout)
	}
	assert.Empty(t, session.CheckStore(w.dir))
	assert.DirExists(t, w.dir.Path(workspace.Folder))
}

func TestAFirstStartThatIsCutShortCanBeRepeated(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	// A folder in the place of each of these files stops the start at that step.
	for _, name := range []string{"audit.exists", "notified.json"} {
		w := emptyWorld(t, "", "", "")
		require.NoError(t, os.MkdirAll(w.dir.Path(name, "obstacle"), 0o700))
		require.Contains(t, w.tryToStart(), name)
		require.NoError(t, os.RemoveAll(w.dir.Path(name)))
		require.Empty(t, w.tryToStart(), name)
	}
}
