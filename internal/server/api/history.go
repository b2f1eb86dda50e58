package api

import (
	"cmp"
	"context"
	"path"
	"strconv"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// The routes for the history of a session's files.

func (a *API) getLog(ctx context.Context, r request) (any, error) {
	steps, err := a.Service.Steps(ctx, r.selection(""))
	return stepList{steps}, err
}

func (a *API) getSessionDiff(ctx context.Context, r request) (any, error) {
	from := session.Selection{Session: r.PathValue("name"), Name: path.Clean(r.query("path")), IsDiff: true, Kept: r.query("kept") == "true"}
	return r.send(a.Service.SessionFile(ctx, from))
}

func (a *API) getBlockDiff(ctx context.Context, r request, b signals.Block) (any, error) {
	return r.send(a.Service.BlockDiff(ctx, b))
}

func (a *API) getUsedFile(ctx context.Context, r request, b signals.Block) (any, error) {
	return r.send(a.Service.UsedFile(ctx, b, r.PathValue("path"), r.query("earlier") == "true"))
}

// flag reads a parameter that guards against a loss, so a misspelt value is refused.
func (r request) flag(name string) (bool, error) {
	set, err := strconv.ParseBool(cmp.Or(r.query(name), "false"))
	if err != nil || r.URL.Query().Has(name) && r.query(name) == "" {
		return false, apierror.Invalid("%s must be true or false", name)
	}
	return set, nil
}

func (a *API) undoBlock(ctx context.Context, r request) (any, error) {
	dryRun, err := r.flag("dry_run")
	if err != nil {
		return nil, err
	}
	return a.Service.UndoBlock(ctx, r.PathValue("id"), dryRun)
}

func (a *API) undoStep(ctx context.Context, r request) (any, error) {
	dryRun, err := r.flag("dry_run")
	step, stepErr := strconv.Atoi(r.query("step"))
	if err != nil {
		return nil, err
	} else if stepErr != nil {
		return nil, apierror.Invalid("step must be a number from the session's log")
	}
	return a.Service.Undo(ctx, r.PathValue("name"), "", step, dryRun)
}

func (a *API) removeFile(ctx context.Context, r request) (any, error) {
	purge, err := r.flag("purge")
	if err != nil {
		return nil, err
	}
	return a.Service.RemoveFile(ctx, r.PathValue("name"), r.PathValue("path"), purge)
}

func (a *API) recoverSession(ctx context.Context, r request) (any, error) {
	return a.Service.RecoverSession(ctx, r.PathValue("name"))
}

func (a *API) moveSession(ctx context.Context, r request, body signals.SessionRequest) (any, error) {
	return a.Service.MoveSession(ctx, r.PathValue("name"), body.Profile)
}

// endSession restarts or closes a session, and then purges it if that is asked for.
func (a *API) endSession(end func(*service.Service, context.Context, string) (signals.Session, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		purge, err := r.flag("purge")
		if err == nil && purge {
			err = service.MayPurge(ctx)
		}
		if err != nil {
			return nil, err
		}
		ended, err := end(a.Service, ctx, r.PathValue("name"))
		if err == nil && purge {
			err = a.Service.Purge(ctx, ended)
		}
		return ended, err
	}
}
