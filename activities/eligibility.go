package activities

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.temporal.io/sdk/activity"

	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// recheck says whether a waiting block could still run.
func (a operation) recheck(ctx context.Context, in payload.RecheckInput) (payload.Eligibility, error) {
	if stop := a.refuseReset(ctx, in.Run); stop != nil {
		return payload.Eligibility{Stop: stop}, nil
	} else if a.host.Started(activity.GetInfo(ctx).WorkflowExecution.ID) {
		return payload.Eligibility{Stop: payload.Lost(signals.CauseResultLost, "its host has started it before, and Temporal's database has since been restored from a backup")}, nil
	}
	if stop, err := a.host.CheckHalt(ctx, signals.HaltSubmitter, in.Submitter); stop != nil || err != nil {
		return payload.Eligibility{Stop: stop}, err
	}
	name := in.Sandbox.Profile
	if s, err := a.host.Ledger.Session(in.Session); err == nil && s.Status == signals.SessionOpen {
		name = s.Profile
	}
	p := a.host.Config.Profiles[name]
	if p == nil {
		return payload.Eligibility{Stop: payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the profile %s was removed while the block waited: submit it again", name)}, nil
	}
	if !p.Admits(in.Submitter) {
		return payload.Eligibility{Stop: payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "%s", payload.NotAdmitted(name, in.Submitter).Reason)}, nil
	}
	shown := in.Sandbox
	in.Sandbox = p.Sandbox(shown.ImageID)
	program, err := a.program(ctx, in)
	if err != nil {
		return payload.Eligibility{}, err
	}
	eligibility, err := a.eligibility(ctx, in, program)
	eligibility.ProfileChanged = shown.Profile != name || shown.Settings != in.Sandbox.Settings
	if a.host.RestoredAfter(in.SubmittedAt) {
		eligibility.Hint = "the host's data was restored from a backup while this block waited, so it may have run since that backup was taken"
	}
	return eligibility, err
}

// program returns a waiting block's code. That is not in a recheck's input, since it would be in the history again each time.
func (a operation) program(ctx context.Context, in payload.RecheckInput) (effects.Program, error) {
	block := activity.GetInfo(ctx).WorkflowExecution.ID
	if program, known := a.host.Program(block, in.Session); known {
		return program, nil
	}
	b, err := a.Cluster.WholeBlock(ctx, block)
	return effects.Program{Language: b.Language, Code: b.Code, Filename: b.Filename, Sandbox: in.Sandbox}, err
}

// eligibility looks at a block's session, and at the block before it.
func (a operation) eligibility(ctx context.Context, in payload.RecheckInput, program effects.Program) (payload.Eligibility, error) {
	eligibility := payload.Eligibility{Rule: a.host.ApprovalRule(in.Sandbox.Profile)}
	if rule := eligibility.Rule; slices.ContainsFunc(rule.Allowed, func(name string) bool { return strings.EqualFold(name, in.Submitter) }) &&
		len(rule.Allowed) <= max(rule.Needed, 1) && !slices.ContainsFunc(rule.Allowed, signals.IsGroup) {
		eligibility.Stop = invalid(signals.CauseBadProfile, "the profile %s needs the approval of %s, who submitted the block and so may not give it: submit it with another token", in.Sandbox.Profile, in.Submitter)
		return eligibility, nil
	}
	if in.After != "" {
		earlier, err := a.Cluster.Block(ctx, in.After)
		switch {
		case err != nil:
			return eligibility, err
		case earlier.Submitter != in.Submitter || earlier.Session != in.Session || in.After == activity.GetInfo(ctx).WorkflowExecution.ID:
			eligibility.Stop = invalid(signals.CauseBadOrder, `"after" names %s, which is not an earlier block of yours in the session %s`, in.After, in.Session)
		case earlier.Status.Finished() && earlier.Status != signals.Succeeded:
			eligibility.Stop = payload.Unrun(signals.Skipped, signals.CauseEarlierBlock, "the earlier block %s ended %s, so this one was not run", in.After, earlier.Status)
		}
		eligibility.Queued = !earlier.Status.Finished()
	}
	if eligibility.Stop != nil {
		return eligibility, nil
	} else if in.Session == "" {
		eligibility.FileView = a.host.ViewAlone(ctx, program)
		return eligibility, nil
	}
	_, stop, err := a.host.Check(ctx, session.Claimant{Session: in.Session, Submitter: in.Submitter, Generation: in.Generation, Sandbox: in.Sandbox, Waiting: true})
	if errors.Is(err, ledger.ErrNotFound) {
		stop, err = hostGone(in.Session), nil
	}
	if eligibility.Stop = stop; stop == nil && err == nil {
		eligibility.FileView, err = a.host.View(ctx, activity.GetInfo(ctx).WorkflowExecution.ID, in.Session, program, eligibility.Queued, in.KnownUploads)
	}
	return eligibility, err
}
