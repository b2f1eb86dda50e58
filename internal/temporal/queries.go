package temporal

import (
	"strings"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Equals is a visibility condition. The value stays text whatever it holds.
func Equals(attribute, value string) string { return attribute + " = " + quote(value) }

func quote(value string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}

// Outdated are the conditions for a host's waiting blocks that were shown in none of the sandboxes.
func Outdated(host string, current []signals.Sandbox) []string {
	var settings []string
	for _, s := range current {
		settings = append(settings, quote(payload.Settings(s)))
	}
	return []string{Equals(signals.AttrHost, host), IsWaiting, signals.AttrSettings + " NOT IN (" + strings.Join(settings, ", ") + ")"}
}

// IsWaiting is the visibility condition for a block that has been shown, and has not started.
var IsWaiting = signals.AttrStatus + " IN (" + quote(string(signals.Pending)) + ", " + quote(string(signals.Approved)) + ")"

// Query is the visibility query for workflows of one type that meet every condition.
func Query(workflowType string, conditions ...string) string {
	return strings.Join(append([]string{Equals("WorkflowType", workflowType)}, conditions...), " AND ")
}

// IsRunning is the visibility condition for a workflow that has not closed.
const IsRunning = "ExecutionStatus = 'Running'"
