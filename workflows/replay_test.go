package workflows

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/logging"
)

// The histories are never rewritten. After a change behind workflow.GetVersion, add a folder of new ones:
//
//	go test ./internal/testing/e2e -run 'FreshHistories|TestCluster$' -record "$PWD/workflows/testdata/NAME"
func TestCommittedHistoriesReplay(t *testing.T) {
	files, err := filepath.Glob("testdata/*/*.json")
	require.NoError(t, err)
	types := map[string]bool{}
	for _, file := range files {
		f, err := os.Open(file)
		require.NoError(t, err)
		history, err := client.HistoryFromJSON(f, client.HistoryJSONOptions{})
		require.NoError(t, err)
		require.NoError(t, f.Close())
		started := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
		types[started.GetWorkflowType().GetName()] = true

		replayer := worker.NewWorkflowReplayer()
		Register(replayer, nil)
		options := worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: started.GetWorkflowId()}}
		assert.NoError(t, replayer.ReplayWorkflowHistoryWithOptions(logging.SDK(zap.NewNop()), history, options), file)
	}
	assert.Len(t, types, 6, "every workflow type needs a history")
}
