package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	historypb "go.temporal.io/api/history/v1"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// facts is what a receipt says of a history.
func (s blockHistory) facts(namespace, run string, keys signature.Keys) Facts {
	b := s.block()
	f := Facts{
		ID: b.ID, Namespace: namespace, Run: run, Session: b.Session, Profile: b.Profile, Language: b.Language,
		CodeSHA256: hashOf([]byte(s.submission.Value.Code)), Digest: b.Digest, Sandbox: b.Sandbox,
		SubmittedBy: b.SubmittedBy, Submission: s.submission.Value.Signature, DecidedBy: b.DecidedBy,
		Status: b.Status, Ran: b.Ran, Cause: b.Cause, ExitCode: b.ExitCode, Uploads: b.Uploads, Files: b.Files, FilesDropped: b.FilesDropped,
		SubmittedAt: s.first.GetEventTime().AsTime(), FinishedAt: s.last.GetEventTime().AsTime(), RecoveredSHA256: s.recoveredHash,
		Uses: b.Uses, Folders: b.Folders, Displays: b.Displays, StartupFiles: b.StartupFiles, Checkpoints: b.Checkpoints,
		Deleted: b.Deleted, DeletedDropped: b.DeletedDropped, Unforeseen: b.Unforeseen, Requests: b.Requests, Statements: b.Statements, CallsDropped: b.CallsDropped, Usage: b.Usage,
	}
	if o := s.outcome(); o != nil {
		f.StdoutSHA256, f.StderrSHA256 = o.Output.Streams[outcome.Stdout].SHA256, o.Output.Streams[outcome.Stderr].SHA256
	}
	for _, sig := range slices.Backward(s.signals) { // the first valid one of each kind stands
		if s.valid(sig, namespace, keys) != nil {
			continue
		} else if sig.name == signals.Approve {
			f.Approval = &sig.Value
		} else {
			f.Denial = &sig.Value
		}
	}
	// Unless that approval was withdrawn, and a later one decided the block.
	for _, sig := range s.signals {
		if sig.name == signals.Approve && b.DecidedAt != nil && s.valid(sig, namespace, keys) == nil && sig.Value.Signature.At.Equal(*b.DecidedAt) {
			f.Approval = &sig.Value
		}
	}
	if f.Approvers = b.Approvers; b.Approvers == nil {
		return f
	}
	for _, name := range b.Approvers.ApprovedBy {
		for _, sig := range slices.Backward(s.signals) {
			if sig.name == signals.Approve && s.valid(sig, namespace, keys) == nil && sig.Value.Signature.Name == name {
				f.Approvals = append(f.Approvals, sig.Value)
				break
			}
		}
	}
	return f
}

// checkApprovals returns what is wrong with the approvals on which a block was sent to run, or nil.
func (s blockHistory) checkApprovals(e execution, namespace string, keys signature.Keys) error {
	for _, approval := range e.approvals() {
		at := slices.IndexFunc(s.signals, func(sig signal) bool {
			return sig.name == signals.Approve && sig.Event < e.Event && reflect.DeepEqual(sig.Value, approval)
		})
		if at < 0 {
			return errors.New("no such approval comes before it")
		} else if err := s.valid(s.signals[at], namespace, keys); err != nil {
			return err
		} else if approval.Digest != e.Value.Approval.Digest {
			return errors.New("its approvals are for different digests")
		}
	}
	if _, enough := e.rule.Count(s.subject(namespace).Submitter, e.approvals()); !enough {
		return errors.New("the people that its profile asks for had not all approved it")
	}
	return nil
}

func (s blockHistory) valid(sig signal, namespace string, keys signature.Keys) error {
	return keys.Verify(sig.Value.Signature, sig.Value.Statement(sig.name, s.subject(namespace)))
}

// Step is one line of a block's timeline.
type Step struct {
	At    time.Time `json:"at"`
	Event int64     `json:"event"`
	What  string    `json:"what"`
}

// Report is the outcome of checking an export.
type Report struct {
	Receipt  Receipt
	Timeline []Step
	// Problems each say what is wrong, and where. None means that the export is as it was recorded.
	Problems []string
}

// Check holds an export against its receipt, and its events against each other.
// Unless replay is nil, it also has that run the workflow's code over the history.
func Check(e Export, keys signature.Keys, replay Replayer) (Report, error) {
	receipt, err := ParseReceipt(e.Receipt)
	if err != nil {
		return Report{}, fmt.Errorf("the export's receipt: %w", err)
	}
	history, s, err := e.parse()
	if err != nil {
		return Report{}, err
	}
	r := &Report{Receipt: receipt}
	if err := receipt.Verify(keys); err != nil {
		r.problem("%v", err)
	}
	r.checkApproval(s, keys)
	r.checkResult(s)
	r.checkFacts(s.facts(receipt.Namespace, receipt.Run, keys))
	if len(e.Events) != len(receipt.Events) {
		r.problem("the history has %d events, and the receipt covers %d", len(e.Events), len(receipt.Events))
	}
	for i, event := range e.Events[:min(len(e.Events), len(receipt.Events))] {
		if eventHash(event) != receipt.Events[i] {
			r.problem("event %d (%s) is not the one that the receipt covers", i+1, history.Events[i].GetEventType())
		}
	}
	if replay != nil {
		if err := replay(history, receipt.ID, receipt.Run); err != nil {
			r.problem("the workflow does not replay: %.300v", err)
		}
	}
	r.Timeline = s.timeline(history, receipt.Namespace, keys)
	return *r, nil
}

func (r *Report) problem(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

// checkApproval shows that whatever was executed is what an overseer had approved before.
func (r *Report) checkApproval(s blockHistory, keys signature.Keys) {
	namespace, planned, sub := r.Receipt.Namespace, s.planned(), s.submission.Value
	if err := keys.Verify(sub.Signature, sub.Statement(namespace, planned.ID)); err != nil && (r.Receipt.Submission != nil && r.Receipt.Cause != signals.CauseUnstamped || s.plan.Event != 0) {
		r.problem("event 1: the submission and its code are not as submitted: %v", err)
	}
	if planned.UploadRevision = s.block().UploadRevision; planned.Digest != "" {
		planned.Digest = signals.Digest(planned)
	}
	if planned.Digest != r.Receipt.Digest {
		r.problem("events 1 and %d: the code and profile do not give the digest in the receipt", s.plan.Event)
	}
	for i, execution := range s.executions {
		in := execution.Value
		err := s.checkApprovals(execution, namespace, keys)
		executed := planned
		executed.UploadRevision = in.UploadRevision
		executed.Language, executed.Filename, executed.Code, executed.Session, executed.TimeoutSeconds = in.Language, in.Filename, in.Code, in.Session, in.TimeoutSeconds
		switch {
		case i > 0 && !s.executions[i-1].unstarted:
			r.problem("event %d: the block was executed a second time", execution.Event)
		case err != nil:
			r.problem("event %d: the block was executed without a valid approval: %v", execution.Event, err)
		case signals.Digest(executed) != in.Approval.Digest || planned.Sandbox == nil || in.ImageID != planned.Sandbox.ImageID:
			r.problem("event %d: the code or image that was executed is not what was approved", execution.Event)
		}
	}
}

// checkResult holds the workflow's result against what the sandbox reported.
func (r *Report) checkResult(s blockHistory) {
	final, o := s.final.Value, s.result.Value.Outcome
	if s.final.Event == 0 || final.Abridged {
		return
	}
	if final.Code != s.submission.Value.Code {
		r.problem("events 1 and %d disagree on the code", s.final.Event)
	}
	if o == nil {
		o = &outcome.Outcome{}
	}
	if stdout, stderr, _ := o.Output.Text(); stdout != final.Stdout || stderr != final.Stderr {
		r.problem("events %d and %d disagree on the output", s.result.Event, s.final.Event)
	}
	if final.ExitCode != nil && *final.ExitCode != o.ExitCode {
		r.problem("events %d and %d disagree on the exit code", s.result.Event, s.final.Event)
	}
}

func (r *Report) checkFacts(found Facts) {
	var inHistory, inReceipt map[string]json.RawMessage
	_ = errors.Join(json.Unmarshal(temporal.Payload(found).GetData(), &inHistory), json.Unmarshal(temporal.Payload(r.Receipt.Facts).GetData(), &inReceipt)) // just encoded
	fields := maps.Clone(inReceipt)
	maps.Copy(fields, inHistory)
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if !bytes.Equal(inHistory[field], inReceipt[field]) {
			r.problem("%s is %.80s in the history, and %.80s in the receipt", field, inHistory[field], inReceipt[field])
		}
	}
}

// Replayer is worker.Replay.
type Replayer func(history *historypb.History, id, run string) error
