package activities

import (
	"cmp"
	"context"
	"errors"

	"go.temporal.io/sdk/activity"

	"github.com/countersign/countersign/internal/cluster"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// recheck says whether a waiting block could still run.
func (a *OnHost) recheck(ctx context.Context, in wire.RecheckInput) (wire.Standing, error) {
	if stop := a.refuseReset(ctx, in.Run); stop != nil {
		return wire.Standing{Stop: stop}, nil
	} else if a.Host.Started(activity.GetInfo(ctx).WorkflowExecution.ID) {
		return wire.Standing{Stop: wire.Lost(signals.CauseResultLost, "its host has started it before, and Temporal's database has since been restored from a backup")}, nil
	}
	if stop, err := a.anyHalt(ctx, in.Submitter, in.Sandbox.Profile); stop != nil || err != nil {
		return wire.Standing{Stop: stop}, err
	}
	if p := a.Host.Config.Profiles[in.Sandbox.Profile]; p == nil || p.Sandbox("").Settings != in.Sandbox.Settings {
		return wire.Standing{Stop: wire.Unrun(signals.Skipped, signals.CauseProfileChanged, "the profile %s changed while the block waited: submit it again", in.Sandbox.Profile)}, nil
	}
	standing, err := a.standing(ctx, in)
	if a.Host.Forgot(in.SubmittedAt) {
		standing.Hint = "the host's data was restored from a backup while this block waited, so it may have run since that backup was taken"
	}
	return standing, err
}

// standing looks at a block's session, and at the block before it.
func (a *OnHost) standing(ctx context.Context, in wire.RecheckInput) (wire.Standing, error) {
	var standing wire.Standing
	if in.After != "" {
		earlier, err := a.Cluster.Block(ctx, in.After)
		switch {
		case err != nil:
			return standing, err
		case earlier.Submitter != in.Submitter || earlier.Session != in.Session || in.After == activity.GetInfo(ctx).WorkflowExecution.ID:
			standing.Stop = invalid(signals.CauseBadOrder, `"after" names %s, which is not an earlier block of yours in the session %s`, in.After, in.Session)
		case earlier.Status.Finished() && earlier.Status != signals.Succeeded:
			standing.Stop = wire.Unrun(signals.Skipped, signals.CauseEarlierBlock, "the earlier block %s ended %s, so this one was not run", in.After, earlier.Status)
		}
		standing.Queued = !earlier.Status.Finished()
	}
	if in.Session == "" || standing.Stop != nil {
		return standing, nil
	}
	session, stop, err := a.Host.CheckSession(ctx, host.Claimant{Session: in.Session, Submitter: in.Submitter, Generation: in.Generation, Sandbox: in.Sandbox})
	if errors.Is(err, ledger.ErrNotFound) {
		stop, err = hostGone(in.Session), nil
	}
	if standing.Stop = stop; stop == nil {
		standing.Uploads = session.Uploads
	}
	return standing, err
}

// halted returns the result of a block that a halt covers, or nil.
func halted(ctx context.Context, c *cluster.Cluster, scope signals.HaltScope, name string) (*wire.Result, error) {
	halt, err := c.Halted(ctx, scope, name)
	if halt == nil {
		return nil, err
	}
	cause := signals.CauseSubmitterHalted
	if scope == signals.HaltProfile {
		cause = signals.CauseProfileHalted
	}
	return wire.Unrun(signals.Skipped, cause, "the %[1]s %[2]s is halted because %[3]s (block %[4]s): an operator must run `countersign resume --%[1]s %[2]s`", scope, name, halt.Reason, halt.Block), nil
}

// anyHalt asks about both halts at once, since it lies between an approval and its result.
func (a *OnHost) anyHalt(ctx context.Context, submitter, profile string) (*wire.Result, error) {
	var byProfile *wire.Result
	var profileErr error
	done := make(chan struct{})
	go func() {
		defer close(done)
		byProfile, profileErr = halted(ctx, a.Cluster, signals.HaltProfile, profile)
	}()
	bySubmitter, err := halted(ctx, a.Cluster, signals.HaltSubmitter, submitter)
	<-done
	return cmp.Or(bySubmitter, byProfile), errors.Join(err, profileErr)
}
