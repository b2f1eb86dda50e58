package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// awaitSandbox returns the ID of the running container of a sandbox, named by the start of its ID.
func (w *world) awaitSandbox(prefix string) (container string) {
	w.t.Helper()
	testenv.Eventually(w.t, prefix+" has a container", func() bool {
		listed, _ := testenv.Docker(w.engine, "ps", "--filter", "label=countersign.host="+w.hostID, "--format", `{{.Label "countersign.sandbox"}} {{.ID}}`)
		for line := range strings.Lines(listed) {
			if strings.HasPrefix(line, prefix) {
				container = strings.Fields(line)[1]
			}
		}
		return container != ""
	})
	return container
}

func TestAFewSandboxesAreMadeAheadAndNeverShared(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	// The engine binds a container's own files into it, from a folder that has its ID for a name.
	const where = "cat /proc/self/mountinfo\n"
	own, inSession := w.submit("sh", mark("n")+where, ""), w.submit("sh", mark("n")+where, "s")
	ahead := []string{w.awaitSandbox("block:" + own.ID), w.awaitSandbox("session:s:")}
	var later []signals.Block
	for range 3 {
		later = append(later, w.submit("sh", where, ""))
	}
	w.approve(later[0])
	output := w.ends(later[0], signals.Succeeded).Output
	assert.False(t, strings.Contains(output, ahead[0]) || strings.Contains(output, ahead[1]), "it ran in another's sandbox")
	testenv.Eventually(t, "only those made ahead are left", func() bool { return len(w.containers()) == 2 })
	assert.ElementsMatch(t, ahead, w.containers())
	assert.Zero(t, w.runs("n"))
	for i, b := range []signals.Block{own, inSession} {
		w.approve(b)
		assert.Contains(t, w.ends(b, signals.Succeeded).Output, ahead[i])
	}
	_, err := w.orchestrator.CloseSession(w.ctx, "s")
	require.NoError(t, err)
	w.awaitNoContainers()

	for _, session := range []string{"", "t"} {
		b := w.submit("sh", "true", session)
		_, err = testenv.Docker("", "rm", "--force", w.awaitSandbox(map[string]string{"": "block:" + b.ID, "t": "session:t:"}[session]))
		require.NoError(t, err)
		w.approve(b)
		w.ends(b, signals.Succeeded) // nothing was lost with it
	}
	_, err = w.orchestrator.CloseSession(w.ctx, "t")
	require.NoError(t, err)

	denied := w.submit("sh", "true", "")
	w.awaitSandbox("block:" + denied.ID)
	require.NoError(t, w.overseer.Deny(w.ctx, denied.ID, ""))
	w.ends(denied, signals.Denied)
	require.NoError(t, w.behindTheDoor().GetWorkflow(w.ctx, "cleanup:"+denied.ID, "").Get(w.ctx, nil))
	w.awaitNoContainers()

	survivor := w.submit("sh", "true", "")
	w.awaitSandbox("block:" + survivor.ID)
	w.crash()
	w.start()
	w.awaitNoContainers()
	w.approve(survivor)
	w.ends(survivor, signals.Succeeded)
}

func TestASandboxMadeAheadDoesNotWaitForEver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `lease = "3s"`, "")
	b := w.submit("sh", "true", "s")
	w.awaitSandbox("session:s:")
	testenv.Eventually(t, "the host has let it go", func() bool {
		hosts, err := w.operator.Hosts(w.ctx)
		return err == nil && hosts[0].Sandboxes == 0
	})
	w.awaitNoContainers()
	w.approve(b)
	w.ends(b, signals.Succeeded)
}

func TestAWaitingBlocksImportsAreDoneAhead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	const probe = "import sys, decimal\nprint('countersign_preload' in sys.modules)"
	w.run("sh", "true", "s", signals.Succeeded)
	request := one("python", probe, "s")
	request.Blocks = append(request.Blocks, request.Blocks[0])
	request.Blocks[1].Code = "import json\n" + probe
	batch := w.submitAs(w.orchestrator, request)
	for _, b := range batch {
		testenv.Eventually(t, "Python is there", func() bool {
			top, _ := testenv.Docker("", "top", w.containers()[0]) // it fails if a process ends meanwhile
			return strings.Contains(top, "block.py")
		})
		w.approve(b)
		assert.Equal(t, "True\n", w.ends(b, signals.Succeeded).Stdout)
	}
}

func TestNoInitScriptRunsAheadOfAnApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", `init = "echo x >> /marks/init"`)
	waiting := w.submit("sh", "true", "")
	w.run("sh", "true", "", signals.Succeeded)
	require.NoError(t, w.orchestrator.Cancel(w.ctx, waiting.ID))
	w.ends(waiting, signals.Cancelled)
	w.awaitNoContainers()
	assert.Equal(t, 1, w.runs("init"))
}
