// Package agent is an orchestrator that is itself a Temporal workflow.
package agent

import (
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/starter"
)

// Agent has some shell code run, however long its approval takes, and returns the output or why there is none.
func Agent(ctx workflow.Context, code string) (string, error) {
	blocks, err := starter.Execute(ctx, starter.Request{Blocks: []starter.Code{{Language: "sh", Code: code}}})
	if err != nil {
		return "", err
	}
	return blocks[0].Output + blocks[0].Reason, nil
}

// NewWorker returns a worker for Agent, on the orchestrator's own Temporal cluster.
func NewWorker(temporal client.Client, countersign *starter.Client) worker.Worker {
	w := worker.New(temporal, "agents", worker.Options{})
	w.RegisterWorkflow(Agent)
	countersign.Register(w)
	return w
}
