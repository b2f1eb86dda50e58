package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// Steps lists the steps that changed a session's files, the oldest first.
func (s *Service) Steps(ctx context.Context, from session.Selection) ([]signals.Step, error) {
	_, host, err := s.readable(ctx, &from)
	if err != nil {
		return nil, err
	}
	return host.Steps(ctx, from)
}

// SessionOf returns the name of the session whose history has a block.
func SessionOf(b signals.Block) (string, error) {
	switch {
	case !signals.IsNamedSession(b.Session, b.ID):
		return "", apierror.Conflict("the block %s was submitted without a session, so its files have no history: see `countersign files ls %[1]s`", b.ID)
	case !b.Status.Finished():
		return "", apierror.Conflict("the block %s is %s: wait for it to finish, or cancel it", b.ID, b.Status)
	case b.Ran == signals.RanNo:
		return "", apierror.Conflict("the block %s did not run, and so changed nothing", b.ID)
	default:
		return b.Session, nil
	}
}

// UndoBlock is Undo for a block in any session.
func (s *Service) UndoBlock(ctx context.Context, id string, dryRun bool) (signals.Edit, error) {
	b, err := s.Block(ctx, id)
	name, noSession := SessionOf(b)
	if err := cmp.Or(err, noSession); err != nil {
		return signals.Edit{}, err
	}
	return s.Undo(ctx, name, id, 0, dryRun)
}

func (s *Service) edit(ctx context.Context, host link.Host, e session.Edit) (done signals.Edit, err error) {
	e.By = callerOf(ctx).Name
	if e.DryRun {
		return host.Edit(ctx, e)
	}
	action, kind := string(e.Kind), map[signals.StepKind]string{signals.StepUndo: "undone", signals.StepRecovery: "session_recovered", signals.StepRemoval: "file_removed"}[e.Kind]
	if e.Purge {
		action, kind = "purge", "file_purged"
	}
	event := audit.Event{Kind: kind, Session: e.Session, Block: e.Block, Name: e.Path}
	if e.Step != 0 {
		event.Detail = fmt.Sprint("to before step ", e.Step)
	}
	err = s.recordAct(ctx, action, event, func() (_ string, err error) {
		done, err = host.Edit(ctx, e)
		return fmt.Sprint("step ", done.Step.Number), err
	})
	return done, err
}

// Undo returns a session's files to just before a block or, with none, a step. Its owner, an overseer or an operator may.
func (s *Service) Undo(ctx context.Context, name, block string, step int, dryRun bool) (signals.Edit, error) {
	found, host, err := s.openSession(ctx, name)
	if err != nil {
		return signals.Edit{}, err
	}
	caller := callerOf(ctx)
	refusal := auth.Need(caller, "undo, unless it owns the session", auth.Overseer, auth.Operator)
	if refusal != nil && (caller.Name != found.Owner || !caller.Has(auth.Orchestrator)) {
		return signals.Edit{}, refusal
	}
	return s.edit(ctx, host, session.Edit{Session: name, Kind: signals.StepUndo, ByAgent: refusal != nil, Block: block, Step: step, DryRun: dryRun})
}

// RemoveFile removes a file or a folder, for whoever may upload. An operator may also purge it from the history.
func (s *Service) RemoveFile(ctx context.Context, name, path string, purge bool) (signals.Edit, error) {
	found, host, err := s.openSession(ctx, name)
	if purge { // which a closed session's kept files need too
		found, host, err = s.readable(ctx, &session.Selection{Session: name})
	}
	if err = cmp.Or(err, auth.MayUpload(callerOf(ctx), found)); err == nil && purge {
		err = MayPurge(ctx)
	}
	if err != nil {
		return signals.Edit{}, err
	}
	return s.edit(ctx, host, session.Edit{Session: name, Kind: signals.StepRemoval, Path: path, Purge: purge})
}

// MayPurge refuses all but operators.
func MayPurge(ctx context.Context) error { return need(ctx, "purge", auth.Operator) }

// Purge deletes all that is kept from a session's restarts and closes, on each host where it has been open.
func (s *Service) Purge(ctx context.Context, found signals.Session) error {
	if err := MayPurge(ctx); err != nil {
		return err
	}
	return s.recordAct(ctx, "purge", audit.Event{Kind: "session_purged", Session: found.Name}, func() (string, error) { return "", s.purge(ctx, found) })
}

func (s *Service) purge(ctx context.Context, found signals.Session) error {
	openings, _, err := s.Sessions(ctx, found.Name, true, Page{Size: MaxPage})
	hosts := map[string]bool{found.Host: true}
	for _, earlier := range openings {
		hosts[earlier.Host] = true
	}
	delete(hosts, "")
	for id := range hosts {
		if host, unknown := s.fleet.Host(id); unknown == nil {
			err = cmp.Or(err, host.Purge(ctx, found.Name))
		} else if id == found.Host { // an earlier one may have left the cluster, with its disk
			err = cmp.Or(err, unknown)
		}
	}
	return err
}

// RecoverSession brings back the files from before a session's latest restart or close. If it is closed, it is opened again for its owner.
func (s *Service) RecoverSession(ctx context.Context, name string) (signals.Edit, error) {
	if err := need(ctx, "recover a session", auth.Operator); err != nil {
		return signals.Edit{}, err
	}
	kept := session.Selection{Session: name, Kept: true}
	found, host, err := s.readable(ctx, &kept)
	if err == nil && found.Status == signals.SessionClosed {
		if _, err = host.Steps(ctx, kept); err == nil { // so that it is not opened in vain
			owner := auth.WithCaller(ctx, auth.Caller{Name: found.Owner, Roles: []auth.Role{auth.Orchestrator}})
			_, err = s.OpenSession(owner, name, found.Profile)
		}
		if err == nil {
			_, host, err = s.openSession(ctx, name)
		}
	}
	if err != nil {
		return signals.Edit{}, err
	}
	return s.edit(ctx, host, session.Edit{Session: name, Kind: signals.StepRecovery})
}

// MoveSession gives a session another profile. Only an operator may, since profiles differ in who approves and what can leave.
func (s *Service) MoveSession(ctx context.Context, name, profile string) (signals.Session, error) {
	if err := need(ctx, "move a session", auth.Operator); err != nil {
		return signals.Session{}, err
	} else if profile == "" {
		return signals.Session{}, apierror.Invalid("name the profile to move the session to: see `countersign profiles`")
	}
	found, host, err := s.openSession(ctx, name)
	if err == nil {
		moved := audit.Event{Kind: "session_moved", Session: name, Name: profile, Detail: "from " + found.Profile}
		err = s.recordAct(ctx, "move", moved, func() (string, error) { return "", host.Move(ctx, name, profile) })
	}
	if err != nil {
		return found, err
	}
	// Its workflow hears of it from the host, and shows it a moment later.
	brief, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_ = retry.Poll(brief, func() (bool, error) {
		now, err := s.Session(brief, name)
		return now.Profile == profile, err
	})
	found.Profile = profile
	return found, nil
}
