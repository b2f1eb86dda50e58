package worker

import (
	historypb "go.temporal.io/api/history/v1"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/workflows"
)

// Replay runs a workflow's code over its history, and says where they differ. It runs no activity.
func Replay(history *historypb.History, id, run string) error {
	replayer := sdkworker.NewWorkflowReplayer()
	workflows.Register(replayer, nil)
	options := sdkworker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id, RunID: run}}
	return replayer.ReplayWorkflowHistoryWithOptions(logging.SDK(zap.NewNop()), history, options)
}
