package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestABlockNeverRunsOnAnUploadThatWasNotShown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.openSession("s", "")
	w.put("s", "job.sh", "echo first")

	// An upload lets the blocks that wait for their turn go first.
	w.hold("s")
	queued := w.submit("sh", "sh job.sh", "s")
	w.approve(queued)
	w.awaitQueued(queued)
	var uploading sync.WaitGroup
	uploading.Go(func() { w.put("s", "job.sh", "echo second") })
	w.release()
	uploading.Wait()
	ran := w.ends(queued, signals.Succeeded)
	assert.Equal(t, "first\n", ran.Stdout)
	assert.Equal(t, queued.Uploads, ran.Uploads)

	// One that waits for a decision gets a new digest, and one that is approved behind it needs a new approval.
	blocks := w.submitAs(w.orchestrator, client.Request{Session: "s", Blocks: batch("sh job.sh", "sh job.sh").Blocks})
	w.approve(blocks[1])
	w.awaitStatus(blocks[1], signals.Approved)
	w.put("s", "job.sh", "echo third")
	_ = w.overseer.Approve(w.ctx, blocks[0].ID, signals.Decision{Digest: blocks[0].Digest}) // refused, or else withdrawn
	for _, b := range blocks {
		var shown signals.Block
		testenv.Eventually(t, "it shows the new upload", func() bool {
			shown = w.get(b)
			return shown.Status == signals.Pending && shown.Uploads[0].SHA256 == fmt.Sprintf("%x", sha256.Sum256([]byte("echo third")))
		})
		require.ErrorContains(t, w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}), "is not this block's")
		assert.Contains(t, strings.Join(shown.Hints, ";"), "uploaded")
		w.approve(shown)
		assert.Equal(t, "third\n", w.ends(b, signals.Succeeded).Stdout)
		_, err := w.offline(w.cli("audit", "export", b.ID), "replay")
		require.NoError(t, err)
	}
	w.replay(map[string]string{"upload-withdraws-approval": blocks[1].ID})
}

func TestAnOverseerSeesWhoWroteWhatABlockUses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.openSession("s", "")
	w.put("s", "sales.csv", "1,2")
	w.put("s", "job.sh", "true")
	early := w.submit("python", "import util", "s")
	assert.Empty(t, early.Uses)
	module := w.run("python", "# filename: util.py\nimport subprocess", "s", signals.Succeeded)
	testenv.Eventually(t, "a block that was waiting learns of it", func() bool { return len(w.get(early).Uses) == 1 })
	require.NoError(t, w.overseer.Deny(w.ctx, early.ID, ""))
	failed := w.run("sh", "echo 3,4 > sales.csv; touch util.py; exit 1", "s", signals.Failed)
	startup := w.run("sh", `site=$(python -m site --user-site); mkdir -p "$site"; echo 'import os' > "$site/x.pth"; echo 'print("early")' > "$site/usercustomize.py"`, "s", signals.Succeeded)
	assert.Len(t, startup.StartupFiles, 2)
	assert.Contains(t, w.cli("show", startup.ID), "Left start-up code")

	b := w.submit("python", "import os, util\nos.system('sh job.sh; echo chart > chart.png')", "s")
	writers := map[string]string{}
	for _, use := range b.Uses {
		writers[path.Base(use.Name)+" "+string(use.Why)] = use.WrittenBy.Block + use.WrittenBy.UploadedBy
	}
	assert.Equal(t, map[string]string{
		"util.py named": module.ID, "job.sh named": "operator", "sales.csv overwritten": failed.ID, "x.pth startup": startup.ID, "usercustomize.py startup": startup.ID,
	}, writers)
	require.Len(t, b.Uploads, 1, "the upload that was overwritten is not shown as it was sent")
	assert.Regexp(t, "(?s)util.py .*from block "+module.ID+", approved by "+module.DecidedBy+", with the hints: starts processes.*can miss", w.cli("show", b.ID))
	w.approve(b)
	chart := w.ends(b, signals.Succeeded).Files[0]

	// What comes after it, and what came before a restart, did not lead up to the chart.
	w.run("sh", "true", "s", signals.Succeeded)
	w.cli("session", "restart", "s")
	again := w.run("sh", "echo other > chart.png", "s", signals.Succeeded)
	w.cli("audit", "verify")
	require.NoError(t, w.stop(syscall.SIGTERM))
	trace := func(fileOrHash string) (steps []string) {
		for _, step := range jsonLines[audit.TraceStep](t, w.cli("audit", "trace", fileOrHash, "--json")) {
			if step.Block == "" {
				step.Block = step.Files[0].Name
			}
			steps = append(steps, step.Block+" by "+step.By)
		}
		return steps
	}
	local := filepath.Join(t.TempDir(), chart.Name)
	require.NoError(t, os.WriteFile(local, []byte("chart\n"), 0o600))
	const agent = " by orchestrator"
	assert.Equal(t, []string{"sales.csv by operator", "job.sh by operator", module.ID + agent, failed.ID + agent, startup.ID + agent, b.ID + agent}, trace(local))
	assert.Equal(t, []string{again.ID + agent}, trace(again.Files[0].SHA256))
	assert.Regexp(t, `(?s)import os, util.*Output.*early`, w.cli("audit", "show", b.ID))
}

func TestTheRecordNamesTheFilesThatRan(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", `echo 'echo old' > job.sh; touch code.txt; site=$(python -m site --user-site); mkdir -p "$site"; ln -s "$PWD/code.txt" "$site/usercustomize.py"`, "s", signals.Succeeded)
	blocks := w.submitAs(w.orchestrator, client.Request{Session: "s", Blocks: batch("echo 'echo new' > job.sh; echo pass > code.txt", "sh job.sh").Blocks})
	w.approve(blocks[1])
	w.awaitStatus(blocks[1], signals.Approved)
	w.approve(blocks[0])
	assert.Equal(t, "new\n", w.ends(blocks[1], signals.Succeeded).Stdout)
	shown := w.cli("audit", "show", blocks[1].ID)
	assert.Contains(t, shown, "usercustomize.py (a link to /workspace/code.txt)")
	for _, name := range []string{"job.sh", "code.txt"} {
		assert.Regexp(t, name+` \(\d B\), from block `+blocks[0].ID+", .*after this block was approved", shown)
	}
}
