package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// execute is the only way to start a block's code. It trusts nothing upstream,
// since whoever can reach Temporal can schedule it with any input.
func (a operation) execute(ctx context.Context, in payload.ExecuteInput) (payload.Result, error) {
	info := activity.GetInfo(ctx)
	block := info.WorkflowExecution.ID
	sandbox, err := a.gate(info, in)
	if (errors.Is(err, errTooFewApprovals) || errors.Is(err, errProfileChanged)) && in.Attempt > 0 && !a.host.Started(block) {
		// The profile may have changed since the workflow last looked. It then keeps any approvals that still count.
		answer := payload.Waiting("")
		answer.Stale = true
		return answer, nil
	} else if err != nil {
		a.host.Log.Warn("the gate refused a block", zap.String("block", block), zap.Error(err))
		return *a.host.Refused(block, err.Error()), nil
	}
	result, err := a.host.Execute(ctx, block, in, sandbox)
	if err != nil {
		// Temporal requeues a paused activity that fails retryably, whatever its retry policy.
		return result, temporal.NewNonRetryableApplicationError(a.host.Secrets.String(err.Error()), "NoAnswer", ctx.Err())
	}
	return result, nil
}

var (
	errTooFewApprovals = errors.New("it lacks the approvals that its profile needs")
	errProfileChanged  = errors.New("its profile has changed since it was shown")
)

// gate checks that the approvals cover exactly what would run: this block, in
// this run, on this host, in the profile as it is configured now.
func (a operation) gate(info activity.Info, in payload.ExecuteInput) (signals.Sandbox, error) {
	if err := checkCaller(info, in.Run); err != nil {
		return signals.Sandbox{}, err
	}
	subject := payload.Subject{Namespace: info.Namespace, Block: info.WorkflowExecution.ID, Run: info.WorkflowExecution.RunID, Submitter: in.Submitter}
	approvals := append(slices.Clone(in.EarlierApprovals), in.Approval)
	for _, approval := range approvals {
		if err := a.Keys.Verify(approval.Signature, approval.Statement(signals.Approve, subject)); err != nil {
			return signals.Sandbox{}, fmt.Errorf("the approval is not valid (%w)", err)
		} else if approval.Signature.Name == in.Submitter {
			return signals.Sandbox{}, errors.New("it was approved by its own submitter")
		} else if approval.Digest != in.Approval.Digest {
			return signals.Sandbox{}, errors.New("its approvals are for different digests")
		}
	}
	profile := a.host.Config.Profiles[in.Profile]
	if profile == nil {
		return signals.Sandbox{}, errors.New("its profile is no longer configured")
	} else if !profile.Admits(in.Submitter) {
		return signals.Sandbox{}, fmt.Errorf("%w: its submitter may not use it", errProfileChanged)
	}
	sandbox := profile.Sandbox(in.ImageID)
	digest := signals.Digest(signals.Block{
		ID: subject.Block, Host: a.host.ID(), Language: in.Language, Filename: in.Filename, Code: in.Code,
		Session: in.Session, TimeoutSeconds: in.TimeoutSeconds, Sandbox: &sandbox, UploadRevision: in.UploadRevision,
	})
	switch _, enough := a.host.ApprovalRule(in.Profile).Count(in.Submitter, approvals); {
	case digest == in.Approval.Digest && !enough:
		return signals.Sandbox{}, errTooFewApprovals
	case digest == in.Approval.Digest:
		return sandbox, nil
	case sandbox.Settings != in.Settings:
		return signals.Sandbox{}, errProfileChanged
	}
	return signals.Sandbox{}, errors.New("the approval is for other code, or for another host")
}

// checkCaller refuses all but the first run of a block's workflow.
func checkCaller(info activity.Info, firstRun string) error {
	switch {
	case info.WorkflowType == nil || info.WorkflowType.Name != signals.BlockWorkflow || info.WorkflowExecution.ID == "":
		return errors.New("it was not scheduled by a block's workflow")
	case info.WorkflowExecution.RunID != firstRun:
		return errors.New("its workflow was reset")
	}
	return nil
}

// refuseReset ends a block that could never pass the gate, and that may have run before its workflow was reset.
func (a operation) refuseReset(ctx context.Context, firstRun string) *payload.Result {
	info := activity.GetInfo(ctx)
	if err := checkCaller(info, firstRun); err != nil {
		return a.host.Refused(info.WorkflowExecution.ID, err.Error())
	}
	return nil
}

// collect recovers the result of a block whose Execute gave no answer. It never starts code.
func (a operation) collect(ctx context.Context, in payload.CollectInput) (payload.Result, error) {
	if stop := a.refuseReset(ctx, in.Run); stop != nil {
		return *stop, nil
	}
	return a.host.Collect(ctx, activity.GetInfo(ctx).WorkflowExecution.ID, in)
}

// queue gives an approved block its place. It never starts code, so it needs no approval and may be retried.
func (a operation) queue(ctx context.Context, in payload.TurnInput) (payload.Result, error) {
	if stop := a.refuseReset(ctx, in.Run); stop != nil {
		return *stop, nil
	}
	return a.host.Queue(ctx, activity.GetInfo(ctx).WorkflowExecution.ID, in)
}
