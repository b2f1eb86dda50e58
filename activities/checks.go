package activities

import (
	"cmp"
	"context"
	"strings"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// checkSubmission ends a block that could run on no host.
func checkSubmission(ctx context.Context, c *temporal.Conn, in payload.PrepareInput) (*payload.Result, error) {
	switch s := in.Submission; {
	case strings.TrimSpace(s.Code) == "":
		return invalid(signals.CauseBadCode, "the block is empty: submit some code"), nil
	case strings.ContainsRune(s.Code, 0):
		return invalid(signals.CauseBadCode, "the code holds a NUL character: submit it as UTF-8 text"), nil
	case s.After != "" && s.Session == "":
		return invalid(signals.CauseBadOrder, `"after" needs a session for the blocks to share`), nil
	}
	halt, err := c.Halted(ctx, signals.HaltSubmitter, in.Submitter)
	if halt == nil {
		return nil, err
	}
	return payload.Halted(*halt), nil
}

// findSession returns a block's session, opening it if its name is new, or the result of a block that cannot use it.
// Before a new name is opened, refuse may end the block: a mistyped profile or an outage must not use the name up.
func findSession(ctx context.Context, c *temporal.Conn, in payload.PrepareInput, refuse func() (*payload.Result, error)) (payload.SessionInput, *payload.Result, error) {
	s := signals.Session{Name: in.Submission.Session, Owner: in.Submitter, Profile: cmp.Or(in.Submission.Profile, signals.DefaultProfile)}
	found, err := c.Session(ctx, s, false)
	if err == nil && found.Session.Name == "" {
		if stop, err := refuse(); stop != nil || err != nil {
			return found, stop, err
		}
		found, err = c.Session(ctx, s, true)
	}
	switch {
	case err != nil:
		return found, nil, err
	case found.Session.Owner != in.Submitter:
		return found, payload.NotOwner(s.Name), nil
	case found.Session.Status == signals.SessionClosed:
		return found, payload.SessionClosed(s.Name, found.Session.Reason), nil
	}
	return found, nil, nil
}

// checkTokens finds out whether those who submitted and approved a block still have the tokens that they did it with.
func (a *Shared) checkTokens(_ context.Context, in payload.TokensInput) (revoked payload.Revoked, err error) {
	revoked.Submitter, err = a.Tokens.RevokedSince(in.Submission.Name, false, auth.Orchestrator, in.Submission.At)
	if err == nil && in.Approval != nil {
		revoked.Approver, err = a.Tokens.RevokedSince(in.Approval.Name, in.ApproverSignedIn, auth.Overseer, in.Approval.At)
	}
	return revoked, err
}

// checkBatch reports whether a batch's last block has been submitted. The door accepts it only after all the others.
func (a *Shared) checkBatch(ctx context.Context, in payload.BatchInput) (bool, error) {
	last, err := a.Cluster.Block(ctx, in.Last)
	return last.Submitter == in.Submitter, err
}
