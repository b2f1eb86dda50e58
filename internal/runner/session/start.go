package session

import (
	"context"
	"errors"
	"strings"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code/effects"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/scheduler"
	"github.com/countersign/countersign/signals"
)

// Place is where a block is to run.
type Place struct {
	Entry   ledger.Sandbox
	Sandbox backends.Sandbox
	// Uses is the session's files that the block uses, as they are now. It is nil if there is nothing to say of those.
	Uses *[]signals.Use
	// Hints are those about its code.
	Hints []string
}

// PlaceFor returns the sandbox in which an approved block is to run, making it if need be, or else the host's answer about the block.
func (t Turn) PlaceFor(ctx context.Context, block string, in payload.ExecuteInput, profile signals.Sandbox) (p Place, stop *payload.Result, err error) {
	if in.Session == "" {
		p.Entry = blockSandbox(block, in.Profile)
		p.Sandbox, err = t.fresh(ctx, p.Entry, profile.ImageID)
	} else {
		var s ledger.Session
		if s, stop, err = t.Check(ctx, Claimant{Session: in.Session, Submitter: in.Submitter, Generation: in.Generation, Sandbox: profile}); stop != nil || err != nil {
			return p, stop, err
		} else if s.UploadCount != in.UploadCount || s.Profile != in.Profile {
			return p, &payload.Result{Status: signals.Approved, Ran: signals.RanNo, Reason: "its session has changed", Stale: true}, nil
		}
		p.Entry = sessionSandbox(s)
		p.Sandbox, err = t.sandboxOf(ctx, s, profile)
		if s, err := t.Ledger.Session(in.Session); err == nil {
			files := t.viewAtStart(ctx, block, s, effects.Program{Language: in.Language, Code: in.Code, Filename: in.Filename, Sandbox: profile})
			p.Uses, p.Hints = new(append([]signals.Use{}, files.Uses...)), files.CodeHints
		}
	}
	switch {
	case ctx.Err() != nil:
		return p, nil, context.Cause(ctx)
	case err == nil || errors.Is(err, ledger.ErrStorage):
		return p, nil, err
	case errors.Is(err, errFilesUnusable):
		return p, t.filesUnusable(in.Session, err), nil
	case errors.Is(err, errUnsaved):
		t.Scheduler.SetUnsaved(t.key, true)
		return p, new(payload.Waiting("")), nil // the scheduler has the reason
	case errors.Is(err, backends.ErrImageGone):
		return p, payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the image that was shown for approval has been removed, and %s now names another: submit the block again", profile.Image), nil
	}
	return p, t.Unavailable(in.Profile, err), nil
}

// ReleaseSaved ends the holds that PlaceFor began, for sessions that the sweep has saved since or that nothing waits for.
func (h *Host) ReleaseSaved(state scheduler.State) {
	for _, key := range state.Unsaved {
		s, err := h.Ledger.Session(strings.TrimPrefix(key, sessionKey("")))
		if !state.Wanted[key] || !errors.Is(err, ledger.ErrStorage) && (!isAwake(s) || len(s.Unsaved) == 0) {
			h.Scheduler.SetUnsaved(key, false)
		}
	}
}

// Unavailable is the result of a block whose backend failed before any code was sent.
func (h *Host) Unavailable(profile string, err error) *payload.Result {
	return payload.Unrun(signals.Escalated, signals.CauseBackendUnavailable,
		"the backend of profile %[1]s is unavailable (%.700[2]s), so nothing ran: an operator must fix that and run `countersign resume --profile %[1]s`",
		profile, h.Secrets.String(err.Error()))
}

// Abandon makes sure that no later block runs in the sandbox of a claim, whose state is not known. It adds to the block's result
// what has become of its session. resultGiven reports whether the block's submitter may have had another result from an earlier process.
func (t Turn) Abandon(c ledger.Claim, result *payload.Result, resultGiven func() bool) error {
	s, err := t.Ledger.Session(c.Sandbox.Session)
	if err != nil || sessionSandbox(s).ID != c.Sandbox.ID {
		return nil //nolint:nilerr // it has no session, or none that uses that sandbox
	} else if result.Ran == signals.RanNo {
		return t.lose(s, false)
	}
	if err := t.lose(s, s.Checkpointed && resultGiven(), signals.Writer{Block: c.Block, At: c.At.UTC()}); err != nil {
		return err
	}
	if result.Checkpoints = (&signals.Checkpoints{Lineage: s.Lineage()}); tracksWorkspace(s) {
		result.Reason += "; the session goes on, with its files as they were last saved"
	}
	return nil
}
