package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"go.temporal.io/sdk/activity"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

func invalid(cause signals.Cause, format string, args ...any) *payload.Result {
	return payload.Unrun(signals.Invalid, cause, format, args...)
}

// prepare fixes what a block would run in, and ends it if it could not run, so that nobody reviews it in vain.
func (a operation) prepare(ctx context.Context, in payload.PrepareInput) (plan payload.Plan, err error) {
	s, block := in.Submission, activity.GetInfo(ctx).WorkflowExecution.ID
	plan = payload.Plan{
		Host: a.host.ID(), Route: a.Route, Profile: cmp.Or(s.Profile, signals.DefaultProfile),
		Language: code.Language(s.Language), ApprovalTimeout: a.host.Config.ApprovalTimeout.Duration, ReportsStart: true,
	}
	if plan.Stop = a.refuseReset(ctx, in.Run); plan.Stop != nil {
		return plan, nil
	}
	if plan.Stop, err = checkSubmission(ctx, a.Cluster, in); plan.Stop != nil || err != nil {
		return plan, err
	}
	if s.Session != "" {
		stop, err := a.join(ctx, in, &plan)
		if stop != nil || err != nil || plan.Redirect {
			plan.Stop = stop
			return plan, err
		}
	}
	// From here on the block keeps its session open, and its host from draining.
	if err := a.host.Ledger.AddBlocks(ledger.Block{ID: block, Session: s.Session}); err != nil {
		return plan, err
	}
	if plan.Stop, err = a.resolve(ctx, in, &plan); plan.Stop != nil || err != nil {
		return plan, err
	}
	plan.Eligibility, err = a.eligibility(ctx, payload.RecheckInput{Submitter: in.Submitter, Session: s.Session, Generation: plan.Generation, After: s.After, Sandbox: *plan.Sandbox},
		effects.Program{Language: plan.Language, Code: s.Code, Filename: plan.Filename, Sandbox: *plan.Sandbox})
	if plan.Stop == nil && err == nil {
		run := backends.Run{Block: block, Language: plan.Language, Filename: plan.Filename, Code: s.Code}
		plan.Warm = a.host.Anticipate(ctx, run, s.Session, *plan.Sandbox, s.After != "")
	}
	return plan, err
}

func (a operation) profile(name, submitter string) (*config.Profile, *payload.Result) {
	profiles := a.host.Config.Profiles
	if p := profiles[name]; p != nil && p.Admits(submitter) {
		return p, nil
	} else if p != nil {
		return nil, payload.NotAdmitted(name, submitter)
	}
	return nil, payload.NoProfile(name, slices.DeleteFunc(a.host.Config.ProfileNames(), func(name string) bool { return !profiles[name].Admits(submitter) }))
}

// join finds the block's session, opening it if its name is new.
func (a operation) join(ctx context.Context, in payload.PrepareInput, plan *payload.Plan) (*payload.Result, error) {
	name := in.Submission.Session
	local, err := a.host.Ledger.Session(name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && local.Status == signals.SessionClosed {
		badProfile := func() (*payload.Result, error) {
			_, stop := a.profile(plan.Profile, in.Submitter)
			return stop, nil
		}
		switch found, stop, err := findSession(ctx, a.Cluster, in, badProfile); {
		case stop != nil || err != nil:
			return stop, err
		case found.Queue != a.Route.Queue:
			*plan = payload.Plan{Redirect: true, Route: found.Route}
			return nil, nil
		case found.Session.Host != a.host.ID():
			return hostGone(name), nil
		}
		if local, err = a.host.Ledger.Session(name); errors.Is(err, ledger.ErrNotFound) {
			return hostGone(name), nil // it was opened after the backup that the host came from
		}
	}
	switch {
	case err != nil:
		return nil, err
	case local.Owner != in.Submitter:
		return payload.NotOwner(name), nil
	case in.Submission.Profile != "" && in.Submission.Profile != local.Profile:
		return invalid(signals.CauseBadProfile, "the session %s uses the profile %s: leave the profile out, or use another session", name, local.Profile), nil
	}
	plan.Profile, plan.Generation = local.Profile, local.Generation
	return nil, nil
}

// resolve checks the block against its profile, and pins that down to an image.
func (a operation) resolve(ctx context.Context, in payload.PrepareInput, plan *payload.Plan) (*payload.Result, error) {
	s := in.Submission
	p, stop := a.profile(plan.Profile, in.Submitter)
	if stop != nil {
		return stop, nil
	}
	plan.TimeoutSeconds = cmp.Or(s.TimeoutSeconds, p.Timeout.Seconds())
	if plan.TimeoutSeconds < 0.1 || plan.TimeoutSeconds > p.MaxTimeout.Seconds() {
		return invalid(signals.CauseBadTimeout, "the time limit must be from 100ms to %s in the profile %s", p.MaxTimeout, p.Name), nil
	}
	if a.host.Secrets.In(s.Code) {
		return payload.HoldsSecret(), nil
	}
	// Before the backend is touched: a halted profile takes no new block. One that waits already is held once it is approved.
	if !in.Again {
		if stop, err := a.host.CheckHalt(ctx, signals.HaltProfile, p.Name); stop != nil || err != nil {
			return stop, err
		}
	}
	image, err := a.host.Resolve(ctx, p.Name)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return a.host.Unavailable(p.Name, err), nil
	}
	if !slices.Contains(image.Languages, plan.Language) {
		return invalid(signals.CauseBadLanguage, "the language %.40q is not supported in the profile %s: use %s", plan.Language, p.Name, strings.Join(image.Languages, ", ")), nil
	}
	if image.MaxCode > 0 && len(s.Code) > image.MaxCode {
		return invalid(signals.CauseBadCode, "the code is larger than the %s that the profile %s takes: split it into blocks", display.Bytes(int64(image.MaxCode)), p.Name), nil
	}
	if plan.Filename, err = code.Filename(s.Code, image.Workspace); err != nil {
		return invalid(signals.CauseBadFilename, "%v", err), nil
	}
	plan.Sandbox = new(p.Sandbox(image.ID))
	if p.Languages[plan.Language] == nil { // an operator's own command is left alone
		plan.Language, plan.Hints = code.Interpreter(plan.Language, s.Code, image.Languages)
	}
	return nil, nil
}

func hostGone(session string) *payload.Result {
	return payload.Unrun(signals.Skipped, signals.CauseSandboxLost, "the session %s was on a host that no longer exists: close it, and open it again", session)
}
