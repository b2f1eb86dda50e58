package workflows

import (
	"cmp"
	"encoding/json"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

type blocks struct{ keys signature.Keys }

// block is one block's workflow.
type block struct {
	signals.Block
	keys       signature.Keys
	submission payload.Submission
	subject    payload.Subject
	plan       payload.Plan
	output     outcome.Output
	// approvals are the verified approvals that count. approval is the last of them, once they are enough.
	approvals        []payload.Decision
	approval, denial *payload.Decision
	// approveSignals is nil until the block waits for a decision.
	approveSignals workflow.ReceiveChannel
	// attempts counts the times that Execute was scheduled. From the first, a sandbox may exist.
	attempts int
	// expiry fires when the block has waited too long for a decision.
	expiry workflow.Future
	// obstacle is what the block's host last said that it waits for.
	obstacle string
	// queued is set while the host has the block in its queue, and will signal its turn.
	queued bool
	// hostAway is set from when the block's host leaves an activity untaken until it answers one.
	hostAway bool
	// stale is set when something that the block depends on may have changed.
	stale bool
	// warning is a hint of the workflow's own, shown before the host's.
	warning string
	// versionChecks counts the points that were passed as the first release's workflow. See isCurrent.
	versionChecks int
	current       bool
}

// run is BlockWorkflow. Every ending is a result, never a workflow error.
func (w blocks) run(ctx workflow.Context, submission payload.Submission) (signals.Block, error) {
	b, err := newBlock(ctx, w.keys, submission)
	if err != nil {
		return signals.Block{}, err
	}
	result := b.admit(ctx)
	result = cmp.Or(b.awaitBatch(ctx), result)
	if result == nil {
		result = b.prepare(ctx)
	}
	b.notifyNextInBatch(ctx, result)
	if result == nil {
		result = b.decideAndRun(ctx)
	}
	// What follows must happen even if the workflow was cancelled.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	forgetful := mayHaveForgottenRun(ctx, *result)
	b.raiseAlerts(ctx, *result)
	if forgetful {
		result.Ran = signals.RanMaybe
		result.Reason += "; its workflow was reset, so it may have run before that: its first receipt says whether it did"
	}
	b.output = payload.Conclude(&b.Block, *result, now(ctx))
	b.show(ctx, result.Status)
	b.release(ctx)
	return b.state().Abridged(), nil
}

func newBlock(ctx workflow.Context, keys signature.Keys, s payload.Submission) (*block, error) {
	info := workflow.GetInfo(ctx)
	b := &block{keys: keys, submission: s, Block: signals.Block{
		ID: info.WorkflowExecution.ID, Session: s.Session, Profile: s.Profile, Language: s.Language, Code: s.Code, Origin: s.Origin,
		After: s.After, Position: s.Position, BatchSize: s.BatchSize, Status: signals.Preparing, Ran: signals.RanNo, Files: []signals.File{}, SubmittedAt: info.WorkflowStartTime.UTC(),
	}}
	// The first run's ID, which a reset keeps. The gate compares it with the run that it is really in.
	b.subject = payload.Subject{Namespace: info.Namespace, Block: b.ID, Run: info.OriginalRunID}
	err := workflow.SetQueryHandlerWithOptions(ctx, signals.BlockQuery, func() (signals.Block, error) { return b.state().Abridged(), nil },
		workflow.QueryHandlerOptions{Description: "The block as it stands."})
	return b, cmp.Or(err, workflow.SetQueryHandler(ctx, payload.StateQuery, func() (payload.State, error) {
		s := b.state()
		s.UnreadApproval = b.approveSignals != nil && b.approveSignals.Len() > 0
		return s, nil
	}))
}

func (b *block) state() payload.State {
	s := payload.State{Block: b.Block, Code: []byte(b.Code), Output: b.output}
	s.Block.Code, s.Block.Decisions = "", payload.Acts(b.approvals, b.denial)
	return s
}

// verify returns why a stamp is not valid, or "". The verdict goes into history, so a change of keys cannot break replay.
func (b *block) verify(ctx workflow.Context, s *signature.Signature, statement signature.Statement) (problem string) {
	err := workflow.SideEffect(ctx, func(workflow.Context) any {
		if err := b.keys.Verify(s, statement); err != nil {
			return err.Error()
		}
		return ""
	}).Get(&problem)
	if err != nil || s == nil && problem == "" {
		return "its verdict cannot be read"
	}
	return problem
}

// show moves the block to a status, in its search attributes and in Temporal's details.
func (b *block) show(ctx workflow.Context, status signals.Status, more ...temporal.SearchAttributeUpdate) {
	b.Status = status
	if err := workflow.UpsertTypedSearchAttributes(ctx, append(more, keyword(signals.AttrStatus, string(status)))...); err != nil {
		workflow.GetLogger(ctx).Error("the block's status is not searchable", "error", err)
	}
	workflow.SetCurrentDetails(ctx, details(b.Block))
}

// admit ends a block that did not come through the door, or that the door had to alter.
func (b *block) admit(ctx workflow.Context) *payload.Result {
	s := b.submission
	if problem := b.verify(ctx, s.Signature, s.Statement(b.subject.Namespace, b.ID)); problem != "" {
		b.Session, b.Position, b.BatchSize = "", 0, 0 // it may not affect any session or batch
		return payload.Unrun(signals.Invalid, signals.CauseUnstamped, "the submission was refused because %s: start it at the server's address with an orchestrator's token, or from a workflow with starter.Execute", problem)
	}
	b.SubmittedBy, b.subject.Submitter = s.Signature.Name, s.Signature.Name
	switch s.Refused {
	case "":
		return nil
	case signals.CauseSecret:
		return payload.HoldsSecret()
	}
	return payload.Unrun(signals.Invalid, s.Refused, "the code is larger than the limit of %d KiB: split it into blocks, or have data uploaded as a file", signals.MaxCode>>10)
}

func (b *block) prepare(ctx workflow.Context) *payload.Result {
	if b.After != "" {
		// Before Prepare looks: either that sees the earlier block's end, or the earlier block reports it.
		_ = workflow.SignalExternalWorkflow(ctx, b.After, "", payload.FollowSignal, b.ID).Get(ctx, nil)
	}
	in := payload.PrepareInput{Run: b.subject.Run, Submission: b.submission.Submission, Submitter: b.SubmittedBy}
	// Most blocks are prepared at once, within this workflow task. One that must wait, as for a pull, gets a whole activity.
	quick := workflow.LocalActivityOptions{ScheduleToCloseTimeout: quickPrepare, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1}}
	if workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, quick), payload.Prepare, in).Get(ctx, &b.plan) != nil {
		b.plan = payload.Plan{Route: sharedQueue, Redirect: true}
	}
	for b.plan.Redirect {
		options := activityOptions(b.plan.Route)
		options.ScheduleToCloseTimeout = longestPrepare
		b.plan = payload.Plan{}
		err := call(ctx, options, payload.Prepare, in, &b.plan)
		if err != nil && (unanswered(err) || ctx.Err() != nil) {
			return interrupted(ctx)
		} else if err != nil {
			return payload.Unrun(signals.Escalated, signals.CauseNotPrepared, "the block could not be prepared within %s, so nobody was asked: an operator must check `countersign doctor` and `countersign hosts`", longestPrepare)
		}
	}
	p := b.plan
	b.Host, b.Profile, b.Language, b.Filename, b.TimeoutSeconds = p.Host, p.Profile, p.Language, p.Filename, p.TimeoutSeconds
	b.Sandbox = p.Sandbox
	b.showFiles()
	if p.Stop != nil {
		return p.Stop
	}
	b.Digest, b.ExpiresAt = signals.Digest(b.Block), new(now(ctx).Add(p.ApprovalTimeout))
	b.countApprovals(ctx)
	b.show(ctx, signals.Pending, keyword(signals.AttrDigest, b.Digest), keyword(signals.AttrProfile, b.Profile), keyword(signals.AttrHost, b.Host),
		keyword(signals.AttrSettings, payload.Settings(*b.Sandbox)))
	return nil
}

// interrupted is the result of a block whose activity gave up before anything could have run.
func interrupted(ctx workflow.Context) *payload.Result {
	if ctx.Err() != nil {
		return payload.Cancelled()
	}
	// A reset may have come after a run, which only the host could tell.
	if wasReset(ctx) {
		return payload.Lost(signals.CauseHostUnavailable, "the block's workflow was reset and its host does not answer")
	}
	return payload.Unrun(signals.Escalated, signals.CauseHostUnavailable, "the block's host does not answer, so nothing ran: submit it again, in a new session if it had one")
}

// waitsForWorker is what an approved block says while its host is away.
const waitsForWorker = "it waits for its host, which does not answer"

// waitForHost is called when the block's host has left an activity untaken. It reports whether the block is to wait for it.
func (b *block) waitForHost(ctx workflow.Context, err error) bool {
	b.hostAway = unanswered(err) && ctx.Err() == nil && workflow.GetVersion(ctx, "wait-for-host", workflow.DefaultVersion, 1) == 1 && !wasReset(ctx)
	return b.hostAway
}

// approvalLeft is how much longer the block's approval stands.
func (b *block) approvalLeft(ctx workflow.Context) time.Duration {
	return b.approval.Signature.At.Add(b.plan.ApprovalTimeout).Sub(now(ctx))
}

func wasReset(ctx workflow.Context) (reset bool) {
	_ = workflow.SideEffect(ctx, func(ctx workflow.Context) any {
		info := workflow.GetInfo(ctx)
		return info.WorkflowExecution.RunID != info.OriginalRunID
	}).Get(&reset)
	return reset
}

// mayHaveForgottenRun reports whether a result says that the block did not run on the word of a workflow that was reset.
// These endings are reached without asking the host, which alone knows.
func mayHaveForgottenRun(ctx workflow.Context, r payload.Result) bool {
	unasked := r.Status == signals.Denied || r.Status == signals.Expired || r.Status == signals.Cancelled || r.Cause == signals.CauseSubmitterRevoked
	return unasked && r.Ran == signals.RanNo && workflow.GetVersion(ctx, "reset-endings", workflow.DefaultVersion, 1) == 1 && wasReset(ctx)
}

func now(ctx workflow.Context) time.Time { return workflow.Now(ctx).UTC() }

// raiseAlerts comes before the status changes, so whoever sees the result finds its halt in place.
func (b *block) raiseAlerts(ctx workflow.Context, r payload.Result) {
	if kind := signals.AlertKind(r.Status); kind == signals.AlertEscalated || kind == signals.AlertHalted || kind == signals.AlertUnknown {
		var hosts []string
		if b.plan.HostTimeout > 0 {
			hosts = []string{b.Host}
		}
		b.raise(ctx, kind, r.Reason, payload.HaltFor(b.ID, b.SubmittedBy, b.Profile, hosts, r))
	}
	b.reportDenial(ctx, r.Ran, r.Cause)
}

func (b *block) raise(ctx workflow.Context, kind signals.AlertKind, message string, halt *signals.Halt) {
	alert := signals.Alert{ID: b.ID + "." + string(kind), Kind: kind, Message: message, Block: b.ID, Session: b.Session, Submitter: b.SubmittedBy, Profile: b.Profile}
	raiseAlert(ctx, alert, halt)
}

// reportDenial raises the alert for a denial, if there is one, and records whether it came too late.
func (b *block) reportDenial(ctx workflow.Context, ran signals.Ran, cause signals.Cause) {
	if b.denial == nil {
		return
	}
	message := deniedBy(*b.denial)
	if ran != signals.RanNo && cause != signals.CauseDenied {
		b.LateDenial, message = message, "too late to stop the block, "+message
	} else if ran != signals.RanNo {
		message = stoppedBy(*b.denial)
	}
	b.raise(ctx, signals.AlertDenied, message, nil)
}

// release hands on what others wait for. A session's block with no successor does nothing here, and so ends at once.
func (b *block) release(ctx workflow.Context) {
	// A sandbox made ahead goes by itself in the end. This only frees its place sooner.
	warm := b.plan.Warm && now(ctx).Sub(b.SubmittedAt) < payload.WarmLife && b.Cause != signals.CauseHostUnavailable
	if (b.attempts > 0 || warm) && b.Session == "" {
		// A workflow of its own, so that the caller has the result before the sandbox is removed.
		options := workflow.ChildWorkflowOptions{WorkflowID: payload.CleanupID(b.ID), ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON}
		child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), payload.CleanupWorkflow, payload.CleanupInput{Block: b.ID, Profile: b.Profile, Route: b.plan.Route})
		_ = child.GetChildWorkflowExecution().Get(ctx, nil) // it fails only if one is running already
	}
	if b.submission.CloseSession && b.Session != "" {
		_ = workflow.SignalExternalWorkflow(ctx, signals.SessionID(b.Session), "", payload.DrainSignal, payload.By{Name: b.SubmittedBy}).Get(ctx, nil) // it may have closed
	}
	// Last, so that no signal goes unanswered: Temporal does not complete a workflow that has just been sent one.
	followers, denials := workflow.GetSignalChannel(ctx, payload.FollowSignal), workflow.GetSignalChannel(ctx, signals.Deny)
	for {
		if data, ok := receiveRaw(followers); ok {
			var follower string
			if json.Unmarshal(data, &follower) == nil && follower != "" {
				_ = workflow.SignalExternalWorkflow(ctx, follower, "", payload.RecheckSignal, nil).Get(ctx, nil) // it may have ended
			}
		} else if denials.Len() > 0 && b.denial == nil && b.isCurrent(ctx) {
			b.takeDenials(ctx)
			b.reportDenial(ctx, b.Ran, b.Cause)
		} else {
			break
		}
	}
	for _, signal := range []string{payload.BatchSignal, payload.RecheckSignal, payload.TurnSignal} {
		drain(workflow.GetSignalChannel(ctx, signal))
	}
}
