package workflows

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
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
		assertPayloadsAreKnown(t, file, history)
		types[started.GetWorkflowType().GetName()] = true

		replayer := worker.NewWorkflowReplayer()
		Register(replayer, nil)
		options := worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: started.GetWorkflowId()}}
		assert.NoError(t, replayer.ReplayWorkflowHistoryWithOptions(logging.SDK(zap.NewNop()), history, options), file)
	}
	assert.Len(t, types, 6, "every workflow type needs a history")
}

// derivedField is in stored histories, and is not read: it was worked out from the code, which is analysed again.
var derivedField = regexp.MustCompile(`,"mentions":\[[^\]]*\]`)

// assertPayloadsAreKnown fails if a history has a field that today's types would drop. Replay alone does not look at payloads.
func assertPayloadsAreKnown(t *testing.T, file string, history *historypb.History) {
	types := map[string][2]any{ // an input and a result
		signals.BlockWorkflow: {new(payload.Submission), new(signals.Block)}, signals.SessionWorkflow: {new(payload.SessionInput), new(signals.Session)},
		payload.CleanupWorkflow: {new(payload.CleanupInput)}, payload.AlertWorkflow: {new(payload.AlertInput), new(signals.Alert)}, payload.HaltWorkflow: {new(signals.Halt), new(payload.By)},
		payload.Prepare: {new(payload.PrepareInput), new(payload.Plan)}, payload.Recheck: {new(payload.RecheckInput), new(payload.Eligibility)},
		payload.Execute: {new(payload.ExecuteInput), new(payload.Result)}, payload.Collect: {new(payload.CollectInput), new(payload.Result)},
		payload.AwaitTurn: {new(payload.TurnInput), new(payload.Result)}, payload.CheckTokens: {nil, new(payload.Revoked)}, payload.Alert: {new(payload.AlertInput)},
		payload.OpenSession: {new(payload.SessionInput), new(payload.SessionReport)}, payload.CheckSession: {new(payload.SessionInput), new(payload.SessionReport)},
	}
	check := func(name string, side int, payloads *commonpb.Payloads) {
		if into := types[name][side]; into != nil && len(payloads.GetPayloads()) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(derivedField.ReplaceAll(payloads.GetPayloads()[0].GetData(), nil)))
			decoder.DisallowUnknownFields()
			assert.NoError(t, decoder.Decode(into), "%s: %s", file, name)
		}
	}
	started := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
	check(started.GetWorkflowType().GetName(), 0, started.GetInput())
	activities := map[int64]string{}
	for _, event := range history.GetEvents() {
		scheduled, completed := event.GetActivityTaskScheduledEventAttributes(), event.GetActivityTaskCompletedEventAttributes()
		activities[event.GetEventId()] = scheduled.GetActivityType().GetName()
		check(activities[event.GetEventId()], 0, scheduled.GetInput())
		check(activities[completed.GetScheduledEventId()], 1, completed.GetResult())
		check(started.GetWorkflowType().GetName(), 1, event.GetWorkflowExecutionCompletedEventAttributes().GetResult())
		if marker := event.GetMarkerRecordedEventAttributes(); marker.GetMarkerName() == "LocalActivity" {
			var local struct{ ActivityType string }
			require.NoError(t, json.Unmarshal(marker.GetDetails()["data"].GetPayloads()[0].GetData(), &local))
			check(local.ActivityType, 1, marker.GetDetails()["result"])
		}
	}
}
