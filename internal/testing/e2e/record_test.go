package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/workflows"
)

var record = flag.String("record", "", "write the histories to this folder, such as a new one under workflows/testdata")

// TestFreshHistoriesReplay takes the workflows down their main paths, and replays what they wrote.
func TestFreshHistoriesReplay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	ids := map[string]string{"session": signals.SessionID("s"), "halt": payload.HaltID(signals.HaltSubmitter, "orchestrator")}
	ids["succeeded"] = w.run("python", "print(1)", "", signals.Succeeded).ID
	ids["cleanup"] = payload.CleanupID(ids["succeeded"])
	ids["invalid"] = w.submit("mermaid", "graph", "").ID

	blocks := w.submitAs(w.orchestrator, batch("true", "exit 1", "true"))
	w.approve(blocks[1])
	w.approve(blocks[0])
	ids["batch-first"], ids["batch-failed"], ids["batch-skipped"] = blocks[0].ID, blocks[1].ID, w.ends(blocks[2], signals.Skipped).ID
	ids["batch-session"] = signals.SessionID(w.awaitSession(blocks[0].Session, signals.SessionClosed).Name)

	denied := w.submit("sh", "true", "s")
	require.NoError(t, w.overseer.Deny(w.ctx, denied.ID, "no"))
	ids["denied"], ids["alert"] = w.ends(denied, signals.Denied).ID, payload.AlertID(denied.ID+".denied")
	require.NoError(t, w.operator.Acknowledge(w.ctx, denied.ID+".denied"))

	collected := w.submit("sh", mark("n")+untilReleased, "s")
	w.approve(collected)
	w.awaitRun("n")
	w.crash()
	w.start()
	require.NoError(t, w.orchestrator.Cancel(w.ctx, collected.ID))
	ids["collected"] = w.ends(collected, signals.Cancelled).ID

	ids["halted"] = w.run("python", "import os; os.setuid(0)", "s", signals.Halted).ID
	require.NoError(t, w.operator.Resume(w.ctx, signals.HaltSubmitter, "orchestrator"))
	ids["pending"] = w.submit("sh", "true", "").ID
	_, err := w.orchestrator.RestartSession(w.ctx, "s")
	require.NoError(t, err)
	_, err = w.orchestrator.CloseSession(w.ctx, "s")
	require.NoError(t, err)
	w.replay(ids)
}

// replay replays the named workflows' histories, and writes them out if that was asked for.
func (w *world) replay(ids map[string]string) {
	t, admin := w.t, w.behindTheDoor()
	for name, id := range ids {
		history := &historypb.History{Events: w.history(admin, id)}
		replayer := worker.NewWorkflowReplayer()
		workflows.Register(replayer, nil)
		require.NoError(t, replayer.ReplayWorkflowHistoryWithOptions(nil, history, worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id}}), name)
		if *record != "" {
			data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(history)
			require.NoError(t, err)
			require.NoError(t, os.MkdirAll(*record, 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(*record, name+".json"), data, 0o644))
		}
	}
}
