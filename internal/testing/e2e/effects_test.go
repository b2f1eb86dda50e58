package e2e

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func hasEffect(b signals.Block, kinds ...signals.EffectKind) bool {
	return slices.ContainsFunc(b.Effects, func(e signals.Effect) bool { return slices.Contains(kinds, e.Kind) })
}

// TestEffectsAgainstRealDiffs runs testdata/effects/blocks.txt, or the file in BLOCKS. Each block is undone before the next.
func TestEffectsAgainstRealDiffs(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	prepare, err := os.ReadFile("testdata/effects/prepare.sh")
	require.NoError(t, err)
	blocks, err := os.ReadFile(cmp.Or(os.Getenv("BLOCKS"), "testdata/effects/blocks.txt"))
	require.NoError(t, err)
	w.run("bash", "set -e\n"+string(prepare), "s", signals.Succeeded)
	var harmful, named, harmless, alarmed int
	for _, block := range strings.Split(string(blocks), "\n--- ")[1:] {
		language, code, _ := strings.Cut(block, "\n")
		shown := w.submit(language, code, "s")
		w.approve(shown)
		b, err := w.overseer.Wait(w.ctx, shown.ID)
		require.NoError(t, err)
		assert.Equal(t, signals.Succeeded, b.Status, "%s\n%s", code, b.Output)
		// What an undo puts back or changes is what the block did to existing files, links and modes included.
		undone, err := w.overseer.UndoBlock(w.ctx, b.ID, false)
		if err != nil {
			require.Equal(t, b.Checkpoints.Before, b.Checkpoints.After, "%s: %v", code, err)
		}
		lost := slices.DeleteFunc(undone.Files, func(f signals.File) bool { return f.Change == "deleted" || f.Name == ".git/index" })
		missed := slices.DeleteFunc(slices.Clone(lost), func(f signals.File) bool {
			return slices.ContainsFunc(shown.Effects, func(e signals.Effect) bool {
				return (e.Kind == signals.EffectChanges || e.Kind == signals.EffectDeletes) && display.Covers(e.Target, f.Name)
			})
		})
		switch {
		case len(lost) == 0 && hasEffect(shown, signals.EffectChanges, signals.EffectDeletes, signals.EffectUnknown):
			harmless, alarmed = harmless+1, alarmed+1
			t.Logf("a false alarm: %s\n%v", code, shown.Effects)
		case len(lost) == 0:
			harmless++
		case len(missed) == 0:
			harmful, named = harmful+1, named+1
		default:
			harmful++
			t.Logf("not named: %s\n%v", code, shown.Effects)
			assert.True(t, hasEffect(shown, signals.EffectUnknown), "a silent miss of %v in: %s", missed, code)
		}
	}
	t.Logf("%d of %d harmful blocks name every file, and %d of %d harmless ones raise an alarm", named, harmful, alarmed, harmless)
	assert.GreaterOrEqual(t, 100*named, 85*harmful)
	assert.Less(t, 100*alarmed, 5*harmless)
}

func TestEffectsFollowTheSessionsFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "[profiles.strict]\napprovers = [\"ann\"]\nimage = \""+testenv.Image(t)+"\"")
	w.openSession("s", "")
	w.put("s", "data.csv", "1")
	w.put("s", "job.py", "print(1)\n")
	b := w.submit("sh", "echo\npython job.py; echo > new.txt", "s")
	assert.Equal(t, []signals.Effect{{Kind: "creates", Target: "new.txt", Line: 2}, {Kind: "runs", Target: "python job.py", Line: 2}}, b.Effects)

	// Also after a restart, when the host must ask for the block's code.
	w.crash()
	w.start()
	edit := w.run("sh", `echo 'open("data.csv", "w")' >> job.py; rm "$(echo bm9uZQ== | base64 -d)"; rm -f data.cs$(echo dg== | base64 -d)x`, "s", signals.Succeeded)
	testenv.Eventually(t, "the waiting block learns of the edit", func() bool { return hasEffect(w.get(b), signals.EffectChanges) })
	assert.Equal(t, signals.Effect{Kind: "changes", Target: "data.csv", Line: 2, File: "job.py", UploadedBy: "operator"}, w.get(b).Effects[0])
	assert.Equal(t, b.Digest, w.get(b).Digest)
	assert.Regexp(t, `(?s)Overwrites data.csv, which operator uploaded \(job.py, line 2\).*can be undone.*writable mounts.*python job.py.*2 │ open\("data.csv"`, w.cli("show", b.ID, "--uses"))

	// Who may read what.
	read := func(contents io.ReadCloser, err error) string {
		if err != nil {
			return err.Error()
		}
		defer contents.Close()
		data, _ := io.ReadAll(contents)
		return string(data)
	}
	const refused = "may not read files' contents"
	assert.Contains(t, read(w.overseer.BlockDiff(w.ctx, edit.ID)), `+open("data.csv"`)
	assert.Contains(t, read(w.overseer.UsedFile(w.ctx, b.ID, "data.csv")), "not known to run")
	for _, c := range []*client.Client{w.orchestrator, w.dial(w.newToken("aud", auth.Auditor))} {
		assert.Contains(t, read(c.UsedFile(w.ctx, b.ID, "job.py")), refused)
		assert.Contains(t, read(c.BlockDiff(w.ctx, edit.ID)), refused)
	}
	w.openSession("t", "strict")
	w.put("t", "job.py", "print(2)")
	strict := w.submit("sh", "python job.py", "t")
	assert.Contains(t, read(w.overseer.UsedFile(w.ctx, strict.ID, "job.py")), refused)
	assert.Equal(t, "print(2)", read(w.dial(w.newToken("ann", auth.Overseer)).UsedFile(w.ctx, strict.ID, "job.py")))
	assert.Contains(t, w.log(), "no overseer's token for ann")
	both := w.dial(w.newToken("both", auth.Overseer, auth.Orchestrator))
	own := w.submitAs(both, one("sh", "echo > job.py; python job.py", "u"))[0]
	assert.Contains(t, read(both.UsedFile(w.ctx, own.ID, "job.py")), refused)

	assert.Empty(t, edit.Unforeseen)
	assert.Equal(t, []string{"data.csv"}, w.run("sh", `rm "$(echo ZGF0YS5jc3Y= | base64 -d)"`, "s", signals.Succeeded).Unforeseen)
	assert.Contains(t, w.cli("audit", "log", "--json"), `"unforeseen":["data.csv"]`)
	w.cli("audit", "verify")
}

func TestPythonIsParsedInALockedDownHelper(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	b := w.submit("python", "print(1)\nprint(", "")
	assert.Equal(t, signals.Pending, b.Status)
	assert.Contains(t, display.NewReport(b, 100).Text, "will probably fail: line 2 cannot be parsed")
	require.Len(t, w.parsers(), 1)
	inspected, err := testenv.Docker(w.engine, "inspect", "--format", `{"Mounts": {{len .Mounts}}, "User": {{json .Config.User}}, "Host": {{json .HostConfig}}}`, w.parsers()[0])
	require.NoError(t, err)
	var parser struct {
		Mounts int
		User   string
		Host   struct {
			NetworkMode    string
			ReadonlyRootfs bool
			CapDrop        []string
		}
	}
	require.NoError(t, json.Unmarshal([]byte(inspected), &parser))
	assert.Equal(t, []any{0, "65534:65534", "none", true, []string{"ALL"}}, []any{parser.Mounts, parser.User, parser.Host.NetworkMode, parser.Host.ReadonlyRootfs, parser.Host.CapDrop})

	// A lost one is replaced, and none outlives its server.
	_, err = testenv.Docker(w.engine, "rm", "--force", w.parsers()[0])
	require.NoError(t, err)
	assert.Equal(t, []signals.Effect{{Kind: "creates", Target: "a", Line: 1}}, w.submit("python", "open('a', 'w')", "").Effects)
	w.crash()
	testenv.Eventually(t, "the parser has gone", func() bool { return len(w.parsers()) == 0 })
}
