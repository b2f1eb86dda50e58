package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/describe"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/internal/ledger"
	"github.com/countersign/countersign/internal/source"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

func invalid(cause signals.Cause, format string, args ...any) *wire.Result {
	return wire.Unrun(signals.Invalid, cause, format, args...)
}

// prepare fixes what a block would run in, and ends it if it could not run, so that nobody reviews it in vain.
func (a *activities) prepare(ctx context.Context, in wire.PrepareInput) (wire.Plan, error) {
	s := in.Submission
	plan := wire.Plan{
		Host: a.Host.ID(), Queue: a.Queue, Profile: cmp.Or(s.Profile, signals.DefaultProfile),
		Language: source.Language(s.Language), ApprovalTimeout: a.Host.Config.ApprovalTimeout.Duration,
	}
	var err error
	switch plan.Stop = a.refuseReset(ctx, in.Run); {
	case plan.Stop != nil:
	case strings.TrimSpace(s.Code) == "":
		plan.Stop = invalid(signals.CauseBadCode, "the block is empty: submit some code")
	case strings.ContainsRune(s.Code, 0):
		plan.Stop = invalid(signals.CauseBadCode, "the code holds a NUL character: submit it as UTF-8 text")
	case s.After != "" && s.Session == "":
		plan.Stop = invalid(signals.CauseBadOrder, `"after" needs a session for the blocks to share`)
	default:
		plan.Stop, err = a.halted(ctx, signals.HaltSubmitter, in.Submitter)
	}
	if plan.Stop == nil && err == nil && s.Session != "" {
		plan.Stop, err = a.join(ctx, in, &plan)
	}
	if plan.Stop == nil && err == nil && plan.Redirect == "" {
		plan.Stop, err = a.resolve(ctx, s, &plan)
	}
	if plan.Stop == nil && err == nil && plan.Redirect == "" {
		plan.Standing, err = a.standing(ctx, wire.RecheckInput{Submitter: in.Submitter, Session: s.Session, Generation: plan.Generation, After: s.After, Sandbox: *plan.Sandbox})
	}
	return plan, err
}

func (a *activities) profile(name string) (*config.Profile, *wire.Result) {
	if p := a.Host.Config.Profiles[name]; p != nil {
		return p, nil
	}
	return nil, invalid(signals.CauseBadProfile, "there is no profile called %s: use %s", name, strings.Join(a.Host.Config.ProfileNames(), ", "))
}

// join finds the block's session, opening it if its name is new.
func (a *activities) join(ctx context.Context, in wire.PrepareInput, plan *wire.Plan) (*wire.Result, error) {
	name := in.Submission.Session
	local, err := a.Host.Ledger.Session(name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && local.Status == signals.SessionClosed {
		if _, stop := a.profile(plan.Profile); stop != nil && local.Name == "" {
			return stop, nil // a mistyped profile must not use the name up
		}
		var found wire.SessionInput
		if found, err = a.Cluster.EnsureSession(ctx, signals.Session{Name: name, Owner: in.Submitter, Profile: plan.Profile}); err != nil {
			return nil, err
		}
		switch {
		case found.Session.Owner != in.Submitter:
			return host.NotOwner(name), nil
		case found.Session.Status == signals.SessionClosed:
			return host.Closed(name, found.Session.Reason), nil
		case found.Queue != a.Queue:
			*plan = wire.Plan{Redirect: found.Queue}
			return nil, nil
		case found.Session.Host != a.Host.ID():
			return hostGone(name), nil
		}
		local, err = a.Host.Ledger.Session(name)
	}
	switch {
	case err != nil:
		return nil, err
	case local.Owner != in.Submitter:
		return host.NotOwner(name), nil
	case in.Submission.Profile != "" && in.Submission.Profile != local.Profile:
		return invalid(signals.CauseBadProfile, "the session %s uses the profile %s: leave the profile out, or use another session", name, local.Profile), nil
	}
	plan.Profile, plan.Generation = local.Profile, local.Generation
	return nil, nil
}

// resolve checks the block against its profile, and pins that down to an image.
func (a *activities) resolve(ctx context.Context, s signals.Submission, plan *wire.Plan) (*wire.Result, error) {
	p, stop := a.profile(plan.Profile)
	if stop != nil {
		return stop, nil
	}
	plan.TimeoutSeconds = cmp.Or(s.TimeoutSeconds, p.Timeout.Seconds())
	if plan.TimeoutSeconds < 0.1 || plan.TimeoutSeconds > p.MaxTimeout.Seconds() {
		return invalid(signals.CauseBadTimeout, "the time limit must be from 100ms to %s in the profile %s", p.MaxTimeout, p.Name), nil
	}
	if a.Host.Secrets.In(s.Code) {
		return wire.HoldsSecret(), nil
	}
	// Before the backend is touched: a halted profile gets no retry.
	if stop, err := a.halted(ctx, signals.HaltProfile, p.Name); stop != nil || err != nil {
		return stop, err
	}
	image, err := a.Host.Backends[p.Name].Resolve(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return a.Host.Unavailable(p.Name, err), nil
	}
	if !slices.Contains(image.Languages, plan.Language) {
		return invalid(signals.CauseBadLanguage, "the language %.40q is not supported in the profile %s: use %s", plan.Language, p.Name, strings.Join(image.Languages, ", ")), nil
	}
	if image.MaxCode > 0 && len(s.Code) > image.MaxCode {
		return invalid(signals.CauseBadCode, "the code is larger than the %s that the profile %s takes: split it into blocks", describe.Bytes(int64(image.MaxCode)), p.Name), nil
	}
	if plan.Filename, err = source.Filename(s.Code, image.Workspace); err != nil {
		return invalid(signals.CauseBadFilename, "%v", err), nil
	}
	plan.Sandbox = new(p.Sandbox(image.ID))
	plan.Hints = source.Hints(s.Code, *plan.Sandbox)
	return nil, nil
}

func hostGone(session string) *wire.Result {
	return wire.Unrun(signals.Skipped, signals.CauseSandboxLost, "the session %s was on a host that no longer exists: close it, and open it again", session)
}
