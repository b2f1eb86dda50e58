package temporal

import (
	"encoding/json"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Attribute reads one of a workflow's keyword search attributes. It is empty if unset.
func Attribute(info *workflowpb.WorkflowExecutionInfo, name string) string {
	var value string
	_ = json.Unmarshal(info.GetSearchAttributes().GetIndexedFields()[name].GetData(), &value)
	return value
}

// Memo decodes what a listing shows of a workflow. It is the zero value if there is none.
func Memo[T any](info *workflowpb.WorkflowExecutionInfo) T {
	var value T
	_ = json.Unmarshal(info.GetMemo().GetFields()[payload.MemoKey].GetData(), &value)
	return value
}

// Open reports whether a workflow is still running.
func Open(info *workflowpb.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}

// Entry is a block's row in a listing.
func Entry(info *workflowpb.WorkflowExecutionInfo) signals.Entry {
	summary := Memo[payload.Summary](info)
	e := signals.Entry{
		ID: info.GetExecution().GetWorkflowId(), Status: signals.Status(Attribute(info, signals.AttrStatus)),
		Session: Attribute(info, signals.AttrSession), Profile: Attribute(info, signals.AttrProfile), Submitter: Attribute(info, signals.AttrSubmitter),
		Language: summary.Language, Preview: summary.Preview, SubmittedAt: info.GetStartTime().AsTime(),
		Position: summary.Position, BatchSize: summary.BatchSize,
	}
	_ = json.Unmarshal(info.GetMemo().GetFields()[payload.ApproversMemoKey].GetData(), &e.Approvers) // most blocks have none
	if !Open(info) && !e.Status.Finished() {
		// It was terminated. If it had been approved, only its host knows how it ended.
		if e.Status == signals.Approved || e.Status == signals.Running {
			e.Status = signals.Unknown
		} else {
			e.Status = signals.Cancelled
		}
	}
	return e
}

// Session is a session as its workflow last recorded it.
func Session(info *workflowpb.WorkflowExecutionInfo) payload.SessionInput {
	in := Memo[payload.SessionInput](info)
	if s := &in.Session; !Open(info) && s.Status != signals.SessionClosed {
		s.Status, s.Reason, s.ClosedAt = signals.SessionClosed, "its workflow was terminated", new(info.GetCloseTime().AsTime())
	}
	return in
}

// SessionAttributes are the search attributes that a session starts with.
func SessionAttributes(s signals.Session) map[string]string {
	return map[string]string{signals.AttrStatus: string(s.Status), signals.AttrSession: s.Name, signals.AttrSubmitter: s.Owner, signals.AttrProfile: s.Profile}
}
