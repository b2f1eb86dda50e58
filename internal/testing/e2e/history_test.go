package e2e

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// refused runs a command that must fail, and returns what it said.
func (w *world) refused(args ...string) string {
	w.t.Helper()
	_, stderr, exit := w.try("", args...)
	require.NotZero(w.t, exit, args)
	return stderr
}

func (w *world) steps(session string) []signals.Step {
	steps, err := w.operator.Log(w.ctx, session, false)
	require.NoError(w.t, err)
	return steps
}

func inFolder(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestASessionHasAHistory(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "git")
	w := newWorld(t, "", "")

	w.part(t, "a patch comes home", func(t *testing.T) {
		repo := t.TempDir()
		inFolder(t, repo, `git init -q; echo one > a; echo keep > b; echo old > gone; echo run > run.sh; printf '*.log\nbuild/\n' > .gitignore; echo 1 > tracked.log
			git add -f .; git -c user.name=a -c user.email=a@example.test commit -qm first`)
		w.openSession("code", "")
		w.cli("files", "put", "code", repo, "repo")
		first := w.run("sh", "cd repo; echo two >> a; echo 2 > tracked.log", "code", signals.Succeeded)
		wrong := w.run("sh", "cd repo; echo wrong > a; rm b; mkdir -p junk/deep; echo x > junk/deep/x; echo cached > /tmp/t", "code", signals.Succeeded)
		assert.Regexp(t, `(?s)--- a/repo/a.*-one\n-two\n\+wrong\n.*deleted file mode`, w.cli("diff", wrong.ID))
		assert.Equal(t, "one\ntwo\n", w.cli("files", "get", "code", "repo/a", "-", "--at", first.ID))
		assert.Equal(t, "keep\n", w.cli("files", "get", "code", "repo/b", "-", "--before", wrong.ID))

		waiting := w.submit("sh", `cd repo; cat /tmp/t a b; ls; rm gone; chmod +x run.sh; printf 'x\0y' > 'new file'; ln -s a link; mkdir build; touch build/o x.log .git/x`, "code")
		assert.Contains(t, w.cli("undo", first.ID, "--dry-run"), "block "+first.ID+"; block "+wrong.ID)
		undone, err := w.orchestrator.UndoBlock(w.ctx, wrong.ID, false)
		require.NoError(t, err)
		assert.Equal(t, []int{1, 1, 1}, []int{undone.Step.Created, undone.Step.Changed, undone.Step.Deleted})
		testenv.Eventually(t, "the waiting block has a new digest", func() bool { return w.get(waiting).Digest != waiting.Digest })
		w.approve(w.get(waiting))
		third := w.ends(waiting, signals.Succeeded)
		assert.Equal(t, "cached\none\ntwo\nkeep\na\nb\ngone\nrun.sh\ntracked.log\n", third.Output, "it is the same sandbox")
		assert.Regexp(t, `(?s)repo/gone.*repo/run.sh.*repo/build/o.*repo/x.log`, w.cli("diff", third.ID), "what git ignores comes last")
		assert.Contains(t, third.Notice, "took back the changes of block "+wrong.ID)

		patch := w.beside("patch", w.cli("diff", "--session", "code", "repo"))
		assert.Equal(t, " M a\n D gone\n M run.sh\n M tracked.log\n?? link\n?? \"new file\"\none\ntwo\nx\x00y",
			inFolder(t, repo, "git apply '"+patch+"'; git status --porcelain --ignored; cat link 'new file'"))
		assert.Regexp(t, `(?s)upload of repo.*`+first.ID+`.*1 +1 +1 +block `+wrong.ID+`.*orchestrator.*undo to before step 3`, w.cli("session", "log", "code"))

		w.cli("files", "put", "code", repo, "repo")
		w.run("sh", "echo three >> repo/a", "code", signals.Succeeded)
		patch = w.beside("patch", w.cli("diff", "--session", "code", "repo"))
		assert.Equal(t, "one\ntwo\nthree\n", inFolder(t, repo, "git apply '"+patch+"'; cat a"), "the next round starts from the next upload")

		w.cli("undo", "--session", "code", strconv.Itoa(undone.Step.Number))
		assert.Equal(t, "wrong\nx\n", w.run("sh", "cat repo/a repo/junk/deep/x", "code", signals.Succeeded).Output, "an undo can be undone")
	})

	w.part(t, "a person's upload", func(t *testing.T) {
		before := w.run("sh", "echo made > made", "data", signals.Succeeded)
		w.put("data", "mistake", "not for the agent")
		w.put("data", "input", "given")
		w.put("data", "spare", "purged while the session is closed")
		_, err := w.orchestrator.UndoBlock(w.ctx, before.ID, false)
		require.ErrorContains(t, err, "upload of mistake")
		moved := w.run("sh", "cp mistake copy; echo more >> mistake", "data", signals.Succeeded)
		w.cli("files", "rm", "data", "copy")
		assert.Equal(t, "not for the agent", w.cli("files", "get", "data", "copy", "-", "--at", moved.ID), "a plain removal is a step")

		_, err = w.orchestrator.RestartSession(w.ctx, "data")
		require.NoError(t, err)
		assert.Empty(t, w.run("sh", "ls -A", "data", signals.Succeeded).Output)
		_, err = w.orchestrator.FilesAt(w.ctx, "data", client.Version{Kept: true})
		require.ErrorContains(t, err, "operator")
		_, err = w.orchestrator.CloseSession(w.ctx, "data")
		require.NoError(t, err)
		assert.Equal(t, "given", w.cli("files", "get", "data", "input", "-"))
		assert.NotContains(t, w.cli("orphans", "--json"), "data")

		assert.Contains(t, w.cli("files", "rm", "data", "spare", "--purge"), "gone from the whole history")
		w.cli("session", "recover", "data")
		assert.Equal(t, "not for the agent", w.cli("files", "get", "data", "copy", "-", "--at", moved.ID), "its history comes back with it")
		after := w.run("sh", "cat made input", "data", signals.Succeeded)
		assert.Equal(t, "made\ngiven", after.Output)
		assert.True(t, slices.ContainsFunc(after.Uploads, func(f signals.File) bool { return f.Name == "input" }), "the overseer is shown the upload")

		const search = "grep -rl 'not for the agent' . || true"
		require.NotEmpty(t, inFolder(t, string(w.dir), search))
		w.cli("files", "rm", "data", "mistake", "--purge")
		assert.Empty(t, inFolder(t, string(w.dir), search))
		assert.Equal(t, "input\nmade\n", w.run("sh", "ls", "data", signals.Succeeded).Output)
		assert.NotContains(t, w.cli("diff", "--session", "data"), "mistake")

		_, err = w.orchestrator.CloseAndPurge(w.ctx, "data")
		require.ErrorContains(t, err, "operator")
		w.cli("session", "close", "data", "--purge")
		assert.NotContains(t, strings.Join(w.storeKeys(), " "), "session+data+")
		assert.Contains(t, w.refused("session", "recover", "data"), "no files are kept")
	})
}

func TestKeptFilesGoWhenTheirTimeIsUp(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "keep_closed = \"2s\"\nlease = \"6s\"", "")
	w.run("sh", "echo x > f", "s", signals.Succeeded)
	w.cli("session", "close", "s")
	testenv.Eventually(t, "the files are deleted", func() bool { return len(w.storeKeys()) == 0 })
}

func TestASessionOutlivesItsSettings(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	others := fmt.Sprintf("[profiles.small]\nimage = %[1]q\nworkspace_size = \"1MiB\"\n[profiles.online]\nimage = %[1]q\negress = [\"index.test:443\"]\n"+
		"[profiles.other]\nimage = %[1]q\nenv = { WHERE = \"other\" }", testenv.Image(t))
	w := newWorld(t, "", "env = { WHERE = \"old\" }\n"+others)
	w.run("sh", "head -c 2000000 /dev/urandom > big", "s", signals.Succeeded)
	w.put("s", "upload", "given ")
	waiting := w.submit("sh", "cat upload; echo $WHERE", "s")
	require.NoError(t, w.stop(syscall.SIGTERM))
	w.configure("", "memory = \"1GiB\"\nenv = { WHERE = \"new\" }\n"+others)
	w.start()

	revised := func(b signals.Block) signals.Block {
		testenv.Eventually(t, "it has a new digest", func() bool { return w.get(b).Digest != b.Digest })
		err := w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest})
		require.Error(t, err)
		return w.get(b)
	}
	waiting = revised(waiting)
	assert.Contains(t, waiting.Hints[0], "memory was 2 GiB and is 1 GiB")
	w.approve(waiting)
	assert.Equal(t, "given new\n", w.ends(waiting, signals.Succeeded).Output)

	assert.Contains(t, w.refused("session", "move", "s", "--profile", "small"), "workspace_size is 1 MiB")
	assert.Contains(t, w.refused("session", "move", "s", "--profile", "online"), "could send to index.test:443")
	waiting = w.submit("sh", "cat upload; echo $WHERE", "s")
	assert.Contains(t, w.cli("session", "move", "s", "--profile", "other"), "profile other")
	w.approve(revised(waiting))
	assert.Equal(t, "given other\n", w.ends(waiting, signals.Succeeded).Output)
	assert.Regexp(t, "Profile +other", w.cli("session", "show", "s"))
	w.cli("audit", "replay", w.beside("export.json", w.cli("audit", "export", waiting.ID)))

	require.NoError(t, w.stop(syscall.SIGTERM))
	w.configure("", others+"\negress = [\"index.test:443\"]")
	w.start()
	assert.Contains(t, w.submit("sh", "true", "s").Reason, "it has uploads, which code could send to index.test:443")
	assert.Equal(t, "given ", w.cli("files", "get", "s", "upload", "-"))
}

// The store is so small that history gives way, and the server is killed at random moments.
func TestTheHistoryMatchesASimpleModel(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w, random, rounds := newWorld(t, `checkpoint_quota = "2MiB"`, ""), rand.New(rand.NewPCG(7, 8)), 60
	if testenv.Long() {
		rounds = 300
	}
	type state = map[string]int // each file is named by the round that wrote it
	contents := func(round int) string { return fmt.Sprintln(round) + strings.Repeat("x", 150_000) }
	listing := func(files state) (text string) {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			text += fmt.Sprintf("%s %x\n", name, sha256.Sum256([]byte(contents(files[name]))))
		}
		return text
	}
	const list = `for f in *; do [ -f $f ] && echo $f $(sha256sum < $f | cut -c-64); done; `
	files, before, gaveWay := state{}, map[int]state{}, false
	w.run("sh", "true", "s", signals.Succeeded)
	before[1] = state{}
	for round := range rounds {
		steps, name, next := w.steps("s"), "f"+strconv.Itoa(random.IntN(3)), maps.Clone(files)
		gaveWay = gaveWay || len(steps) > 0 && steps[0].Number > 1
		// attempt may kill the server during an operation. It reports whether the operation took effect.
		attempt := func(operation func(*client.Client) (signals.Edit, error)) bool {
			ended, operator := make(chan error, 1), w.operator
			go func() { _, err := operation(operator); ended <- err }()
			if random.IntN(2) == 0 {
				time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond) // the random moment
				w.crash()
				err := <-ended
				w.start()
				now := w.steps("s")
				took := len(now) > 0 && (len(steps) == 0 || now[len(now)-1].Number > steps[len(steps)-1].Number)
				require.True(t, took || err != nil, "an answer was given for a step that is lost")
				return took
			}
			require.NoError(t, <-ended)
			return true
		}
		_, exists := files[name]
		switch kind := random.IntN(12); {
		case kind < 2 && len(steps) > 0:
			target := steps[random.IntN(len(steps))].Number
			if next = maps.Clone(before[target]); !attempt(func(c *client.Client) (signals.Edit, error) { return c.UndoStep(w.ctx, "s", target, false) }) {
				continue
			}
		case kind < 4 && exists:
			if delete(next, name); !attempt(func(c *client.Client) (signals.Edit, error) { return c.RemoveFile(w.ctx, "s", name, kind == 3) }) {
				continue
			}
			for _, earlier := range append(slices.Collect(maps.Values(before)), files) {
				if kind == 3 {
					delete(earlier, name)
				}
			}
		case kind == 4 && len(files) > 0 && round > rounds/2:
			w.cli("session", "restart", "s")
			kept, keptBefore := steps, before
			steps, before = nil, map[int]state{}
			for len(w.saved("s")) == 0 {
				attempt(func(c *client.Client) (signals.Edit, error) { return c.RecoverSession(w.ctx, "s") })
			}
			// The steps that came back follow the recovery's own.
			steps = w.steps("s")
			own := len(steps) - len(kept) - 1
			require.Equal(t, signals.StepRecovery, steps[own].Kind)
			for i, step := range steps {
				if before[step.Number] = (state{}); i > own {
					before[step.Number] = keptBefore[kept[i-own-1].Number]
				}
			}
			files = next
			continue
		case kind == 5:
			w.put("s", name, contents(round))
			next[name] = round
		default:
			if kind == 6 {
				w.removeContainers()
			}
			code := fmt.Sprintf(list+`{ echo %d; head -c 150000 /dev/zero | tr '\0' x; } > %s`, round, name)
			require.Equal(t, listing(files), w.run("sh", code, "s", signals.Succeeded).Stdout, "the sandbox, in round %d", round)
			next[name] = round
		}
		steps = w.steps("s")
		before[steps[len(steps)-1].Number], files = files, next
		stored := ""
		for _, name := range w.saved("s") {
			stored += fmt.Sprintf("%s %x\n", name, sha256.Sum256([]byte(w.cli("files", "get", "s", name, "-"))))
		}
		require.Equal(t, listing(files), stored, "the store, in round %d", round)
	}
	assert.True(t, gaveWay)
	assert.Empty(t, session.CheckStore(w.dir))
}
