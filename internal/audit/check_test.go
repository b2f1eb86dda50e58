package audit

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

var signer = signature.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))

var keys = signature.Keys{signature.KeyID(signer.Public()): signer.Public()}

// draft is a history that a test writes event by event. It starts with a block that is submitted and prepared.
type draft struct {
	events []*historypb.HistoryEvent
	block  signals.Block
	// approval is the latest one.
	approval payload.Decision
}

func (d *draft) add(kind enumspb.EventType, event *historypb.HistoryEvent) int64 {
	d.events = append(d.events, event)
	event.EventId, event.EventType, event.EventTime = int64(len(d.events)), kind, timestamppb.Now()
	return event.EventId
}

func newDraft(id string) *draft {
	d := &draft{block: signals.Block{ID: id, Host: "h", Language: "sh", Code: "true", Sandbox: &signals.Sandbox{ImageID: "image"}, SubmittedBy: "agent"}}
	d.block.Digest = signals.Digest(d.block)
	s := payload.Submission{Submission: signals.Submission{Language: "sh", Code: "true"}}
	s.Signature = signer.Sign("agent", s.Statement("n", id))
	d.add(enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{
		WorkflowExecutionStartedEventAttributes: &historypb.WorkflowExecutionStartedEventAttributes{WorkflowId: id, OriginalExecutionRunId: id, Input: temporal.Payloads(s)},
	}})
	return d.activity(payload.Prepare, nil, payload.Plan{Host: "h", Language: "sh", Sandbox: d.block.Sandbox})
}

func (d *draft) activity(name string, input, result any) *draft {
	scheduled := d.add(enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_ActivityTaskScheduledEventAttributes{
		ActivityTaskScheduledEventAttributes: &historypb.ActivityTaskScheduledEventAttributes{ActivityType: &commonpb.ActivityType{Name: name}, Input: temporal.Payloads(input)},
	}})
	d.add(enumspb.EVENT_TYPE_ACTIVITY_TASK_COMPLETED, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_ActivityTaskCompletedEventAttributes{
		ActivityTaskCompletedEventAttributes: &historypb.ActivityTaskCompletedEventAttributes{ScheduledEventId: scheduled, Result: temporal.Payloads(result)},
	}})
	return d
}

func (d *draft) approvedBy(name string) *draft {
	d.approval = payload.Decision{Decision: signals.Decision{Digest: d.block.Digest}}
	d.approval.Signature = signer.Sign(name, d.approval.Statement(signals.Approve, payload.Subject{Namespace: "n", Block: d.block.ID, Run: d.block.ID, Submitter: "agent"}))
	d.block.DecidedBy, d.block.DecidedAt = name, &d.approval.Signature.At
	d.add(enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_WorkflowExecutionSignaledEventAttributes{
		WorkflowExecutionSignaledEventAttributes: &historypb.WorkflowExecutionSignaledEventAttributes{SignalName: signals.Approve, Input: temporal.Payloads(d.approval)},
	}})
	return d
}

var (
	succeeded = payload.Result{Status: signals.Succeeded, Ran: signals.RanYes, Outcome: &outcome.Outcome{}}
	running   = payload.Result{Status: signals.Running, Ran: signals.RanYes}
)

func (d *draft) executed(code string, answer payload.Result) *draft {
	return d.activity(payload.Execute, payload.ExecuteInput{Language: "sh", Code: code, ImageID: "image", Approval: d.approval}, answer)
}

func (d *draft) completed(stdout string) *draft {
	payload.Conclude(&d.block, succeeded, time.Now())
	d.block.Stdout = stdout
	d.add(enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, &historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_WorkflowExecutionCompletedEventAttributes{
		WorkflowExecutionCompletedEventAttributes: &historypb.WorkflowExecutionCompletedEventAttributes{Result: temporal.Payloads(d.block)},
	}})
	return d
}

func honest(id string) *draft {
	return newDraft(id).approvedBy("ann").executed("true", succeeded).completed("")
}

// exported gives a history its receipt, as the server would give any, and returns the export.
func exported(t *testing.T, d *draft) Export {
	r := newRecorder(t, d)
	require.NoError(t, r.Record(t.Context(), d.block.ID))
	export, err := r.Store.Export(t.Context(), d.block.ID, "")
	require.NoError(t, err)
	return export
}

func problems(t *testing.T, export Export) string {
	report, err := Check(export, keys, nil)
	require.NoError(t, err)
	return strings.Join(report.Problems, "\n")
}

func TestCheckHoldsAHistoryAgainstItself(t *testing.T) {
	assert.Empty(t, problems(t, exported(t, honest("b"))))
	for want, d := range map[string]*draft{
		"without a valid approval": newDraft("b").executed("true", succeeded).approvedBy("ann").completed(""),
		"not what was approved":    newDraft("b").approvedBy("ann").executed("rm -r .", succeeded).completed(""),
		"a second time":            newDraft("b").approvedBy("ann").executed("true", running).executed("true", succeeded).completed(""),
		"disagree on the output":   newDraft("b").approvedBy("ann").executed("true", succeeded).completed("made up"),
	} {
		assert.Contains(t, problems(t, exported(t, d)), want)
	}
}

func TestABlockThatWentBackToWaitingVerifiesWithTheApprovalThatRanIt(t *testing.T) {
	export := exported(t, newDraft("b").approvedBy("revoked").executed("true", payload.Waiting("a test")).approvedBy("bo").executed("true", succeeded).completed(""))
	assert.Empty(t, problems(t, export))
	receipt, err := ParseReceipt(export.Receipt)
	require.NoError(t, err)
	assert.Equal(t, []string{"bo", "bo"}, []string{receipt.DecidedBy, receipt.Approval.Signature.Name})
}

func TestCheckFindsAnEditedExport(t *testing.T) {
	for want, edit := range map[string]func(*Export){
		"changed or forged": func(e *Export) {
			e.Receipt = bytes.Replace(e.Receipt, []byte(`"decided_by":"ann"`), []byte(`"decided_by":"eve"`), 1)
		},
		"and the receipt cov": func(e *Export) { e.Events = slices.Delete(e.Events, 3, 4) },
		"event 4":             func(e *Export) { e.Events[3] = bytes.Replace(e.Events[3], []byte("approve"), []byte("deny"), 1) },
		"recovered_sha256":    func(e *Export) { e.Recovered = []byte(`{"status": "failed"}`) },
	} {
		export := exported(t, honest("b"))
		edit(&export)
		assert.Contains(t, problems(t, export), want)
	}
}

func TestAChainNamesAReceiptThatIsMissingOrFromAnother(t *testing.T) {
	chain := func(ids ...string) (receipts []Receipt) {
		r := newRecorder(t, honest("a"), honest("b"), honest("c"))
		for _, id := range ids {
			require.NoError(t, r.Record(t.Context(), id))
		}
		rows, err := r.Store.Log(t.Context(), Filter{After: new(int64), Limit: 10})
		require.NoError(t, err)
		for _, row := range rows {
			receipts = append(receipts, row.Receipt)
		}
		return receipts
	}
	own, other := chain("a", "b", "c"), chain("c", "b")
	c := &Chain{Keys: keys, Expect: own[2].Head()}
	require.NoError(t, c.Add(own[0]))
	require.ErrorContains(t, c.Add(own[2]), "removed or reordered")
	require.ErrorContains(t, c.Add(other[1]), "from another chain")
	require.NoError(t, c.Add(own[1]))
	_, err := c.End()
	require.ErrorContains(t, err, "does not pass through")
	require.NoError(t, c.Add(own[2]))
	_, err = c.End()
	require.NoError(t, err)
}
