package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// Edit asks for a change to a session's files that runs no code: an undo, a removal or a recovery.
type Edit struct {
	Session string
	Kind    signals.StepKind
	By      string
	// ByAgent means that the caller has only an owner's rights.
	ByAgent bool
	// Block or, with none, Step is the first that an undo takes back.
	Block string
	Step  int
	// Path is what a removal takes out. With Purge it goes from the whole history.
	Path  string
	Purge bool
	// DryRun changes nothing.
	DryRun bool
}

// ErrNotYours means that an agent asked to take back what a person did.
var ErrNotYours = errors.New("only an overseer or an operator may do that")

// maxEditFiles bounds the files that the answer to an edit names.
const maxEditFiles = 100

// Edit changes a session's files, once any running block has ended. Blocks that wait in the session get new digests.
func (op Op) Edit(ctx context.Context, e Edit) (done signals.Edit, err error) {
	if e.Kind == signals.StepRemoval {
		if err := checkFileName(e.Path); err != nil {
			return done, err
		}
	}
	err = op.do(ctx, sessionKey(e.Session), func(t Turn) (err error) {
		done, err = t.edit(ctx, e)
		return err
	})
	return done, err
}

// plan is an edit that has been worked out. Working it out changes no file.
type plan struct {
	signals.Edit
	next *workspace.Checkpoint
	// notice is for the agent and the next block's overseer.
	notice string
	// kept are histories from before restarts and closes: the one that a recovery brings back, or all of them for a purge.
	kept []*workspace.History
}

func (t Turn) edit(ctx context.Context, e Edit) (signals.Edit, error) {
	defer t.Touch(e.Session)
	p := &plan{Edit: signals.Edit{Session: e.Session, Step: signals.Step{Kind: e.Kind, At: time.Now().UTC(), By: e.By, Path: e.Path, Purged: e.Purge}}}
	defer func() {
		for _, h := range p.kept {
			h.Close()
		}
	}()
	s, err := t.Ledger.Session(e.Session)
	hasOnlyKept := errors.Is(err, ledger.ErrNotFound) || err == nil && (s.Status == signals.SessionClosed || s.Made == nil)
	if e.Purge && hasOnlyKept {
		err = t.planPurge(p)
	} else {
		err = t.editPresent(ctx, p, e)
	}
	if err == nil && e.Purge && !e.DryRun {
		err = p.purgeKept()
	}
	return p.Edit, err
}

// editPresent works out an edit of a session's present files and, unless it is a dry run, commits it.
func (t Turn) editPresent(ctx context.Context, p *plan, e Edit) error {
	s, err := t.editable(ctx, e)
	if err != nil {
		return err
	}
	h, err := t.Store.History(storeKey(s))
	if err != nil {
		return err
	}
	defer h.Close()
	profile := t.Config.Profiles[s.Profile]
	switch e.Kind {
	case signals.StepUndo:
		err = p.undo(h, e)
	case signals.StepRemoval:
		err = t.planRemoval(p, h, e)
	default:
		err = t.planRecovery(p, profile)
	}
	if err != nil {
		return err
	} else if err := checkRoom(h.Head, p.next, profile); err != nil {
		return err
	}
	p.Files = h.Head.Compare(p.next, &p.Step, maxEditFiles)
	for i := range p.Files {
		p.Files[i].Name = t.Secrets.String(p.Files[i].Name)
	}
	if e.DryRun {
		return nil
	}
	return t.commit(s, h, p)
}

// editable returns a session whose checkpoint has all its files.
func (t Turn) editable(ctx context.Context, e Edit) (ledger.Session, error) {
	s, err := t.usable(ctx, e.Session)
	isRecovery := e.Kind == signals.StepRecovery
	if err != nil {
		return s, err
	} else if isRecovery && len(t.keptKeys(s.Name)) == 0 {
		return s, ErrNotKept
	}
	if p := t.Config.Profiles[s.Profile]; isRecovery && s.Made == nil && p.KeepsCheckpoints() {
		// It is made a sleeping session with no files.
		err = t.Store.Begin(storeKey(s))
		if err == nil {
			err = t.updateSession(s, func(s *ledger.Session) { s.Made, s.Asleep, s.Checkpointed = new(p.Sandbox("")), true, true })
		}
		if err != nil {
			return s, err
		}
	}
	s, err = t.saved(ctx, s.Name)
	if err != nil || isRecovery && s.Checkpointed {
		return s, err
	}
	return s, t.checkHistory(s)
}

// checkRoom refuses an edit after which the files would not fit a sandbox. Files that are over a limit already may stay as far over it.
func checkRoom(head, next *workspace.Checkpoint, p *config.Profile) error {
	const remedy = "nothing was changed, and an operator can raise that limit, or give the session another profile with `countersign session move`"
	oldSize, oldCount := sandboxRoom(head, p)
	size, count := sandboxRoom(next, p)
	if p.Workspace.Bytes > 0 && size > max(p.Workspace.Bytes, oldSize) {
		return fmt.Errorf("%w: the files would take %s, and the profile's workspace_size is %s: %s", backends.ErrNoSpace, display.Bytes(size), display.Bytes(p.Workspace.Bytes), remedy)
	} else if p.MaxFiles > 0 && count > max(p.MaxFiles, oldCount) {
		return fmt.Errorf("%w: there would be %d files and folders, and the profile's max_files is %d: %s", backends.ErrNoSpace, count, p.MaxFiles, remedy)
	}
	return nil
}

func (p *plan) undo(h *workspace.History, e Edit) error {
	first, _, err := h.Find(e.Block, e.Step)
	if err != nil {
		return explainNoStep(err)
	}
	p.Step.Undid, p.Undone = first, h.Since(first)
	for _, step := range p.Undone {
		personal := step.Kind != signals.StepBlock && step.Kind != signals.StepSetup && step.By != e.By
		if e.ByAgent && (personal || len(step.With) > 0) {
			return fmt.Errorf("%w, since it would take back step %d (%s) by %s: ask the user, or have a block make the change", ErrNotYours, step.Number, display.StepName(step), step.By)
		}
	}
	p.next, err = h.Before(first)
	p.Note = "An undo reaches only the workspace and the home folder. It does not reach a notebook's variables, /tmp, mounts, or anything that was sent over the network."
	p.notice = fmt.Sprintf("%s returned the session's files to how they were before step %d, which took back the changes of %s", e.By, first, display.StepNames(p.Undone))
	return err
}

func (t Turn) planRemoval(p *plan, h *workspace.History, e Edit) error {
	p.Step.Path = h.Head.Unlisted(e.Path)
	p.next, p.notice = h.Head.Without(p.Step.Path), fmt.Sprintf("%s removed %.300q from the workspace", e.By, e.Path)
	if e.Purge {
		return t.planPurge(p, h)
	} else if len(p.next.Entries) == len(h.Head.Entries) {
		return backends.ErrNoFile
	}
	return nil
}

// planPurge opens what is kept from a session's restarts and closes, and notes what a purge of that and of its present
// history, if it has one, would leave.
func (t Turn) planPurge(p *plan, present ...*workspace.History) error {
	for _, key := range t.keptKeys(p.Session) {
		h, err := t.Store.History(key)
		if err != nil {
			return err
		}
		p.kept = append(p.kept, h)
	}
	histories := slices.Concat(p.kept, present)
	hashes := map[string]bool{}
	for _, h := range histories {
		versions, _ := h.Versions(p.Step.Path)
		for _, e := range versions {
			hashes[e.SHA256] = e.Size > 0
		}
	}
	if len(hashes) == 0 {
		return backends.ErrNoFile
	}
	var copies []string
	for _, h := range histories {
		for _, e := range h.Head.Without(p.Step.Path).Entries {
			if hashes[e.SHA256] && !slices.Contains(copies, t.label(e)) {
				copies = append(copies, t.label(e))
			}
		}
	}
	p.Note = "It is gone from the whole history, with any earlier exact copies of what was uploaded there. What was made from it, such as a git commit, is not."
	if copies != nil {
		p.Note += " The same contents are still in " + workspace.NameFiles(copies) + ": purge those too."
	}
	return nil
}

// purgeKept takes the path out of each kept history that has had it. A purge that has failed here can be repeated.
func (p *plan) purgeKept() (failure error) {
	for _, h := range p.kept {
		if versions, _ := h.Versions(p.Step.Path); len(versions) == 0 {
			continue
		}
		if _, err := h.Commit(h.Head.Without(p.Step.Path), p.Step); err != nil {
			failure = fmt.Errorf("the purge is incomplete, since the files from before a restart or close could not be changed (%w): run it again", err)
		}
	}
	return failure
}

func (t Turn) planRecovery(p *plan, profile *config.Profile) error {
	kept, err := t.openKept(p.Session)
	if err != nil {
		return err
	}
	p.kept, p.next = append(p.kept, kept), kept.Head
	p.notice = p.Step.By + " brought back the files that the session had before it was last restarted or closed, in place of those that it had"
	if len(uploadsIn(p.next)) > 0 {
		return checkTakesUploads(profile)
	}
	return nil
}

// uploadsIn returns the files of a checkpoint that are as somebody uploaded them.
func uploadsIn(c *workspace.Checkpoint) (files []signals.File) {
	for _, e := range c.Uploads().Entries {
		if e.Kind == tree.File && e.By.UploadedBy != "" {
			files = append(files, signals.File{Name: e.Label(), Size: e.Size, SHA256: e.SHA256, UploadedBy: e.By.UploadedBy})
		}
	}
	return files
}

// commit makes a plan's checkpoint the session's, and then brings its sandbox into line or gives that up.
func (t Turn) commit(s ledger.Session, h *workspace.History, p *plan) error {
	// It counts as asleep meanwhile, so that after a crash its next sandbox is made from whichever checkpoint stands.
	err := t.updateSession(s, func(now *ledger.Session) {
		if now.UploadCount++; isAwake(s) {
			markAsleep(now)
		}
		addNotice(now, p.notice)
		if p.Step.Kind == signals.StepRecovery {
			if files := uploadsIn(p.next); len(files) > 0 {
				recordUploads(now, Upload{Name: ".", By: files[0].UploadedBy}, files)
			}
		}
	})
	if err != nil {
		return err
	}
	defer t.tellChanged(s.Name)
	entry := sessionSandbox(s)
	box := t.Connection(entry)
	editor, canEdit := box.(sandbox.Editor)
	if p.Step.Kind != signals.StepRecovery {
		p.Step, err = h.Commit(p.next, p.Step)
	} else if p.Step, err = h.Recover(p.kept[0], p.Step); err == nil {
		err = t.Store.Delete(p.kept[0].Key)
	}
	ctx, cancel := awake.WithTimeout(t.Life, SaveTimeout)
	defer cancel()
	stays := err == nil && isAwake(s) && canEdit && h.Apply(ctx, editor, p.next) == nil && t.scan(ctx, s, box, signals.Writer{}).save(ctx) == nil
	head, loadErr := t.Store.Load(h.Key)
	tookNoEffect := err != nil && loadErr == nil && head.ID == h.Head.ID
	// The count goes up again, for a block that was shown the files in between.
	err = cmp.Or(err, t.updateSession(s, func(now *ledger.Session) {
		if now.UploadCount++; stays {
			now.Asleep, now.Notice, now.LeftTemporary = false, s.Notice, s.LeftTemporary
			addNotice(now, p.notice)
		} else if tookNoEffect && !strings.Contains(s.Notice, p.notice) { // an earlier edit may have left the same one
			dropNotice(now, p.notice)
		}
	}))
	if _, missing := t.Ledger.Sandbox(entry.ID); !stays && missing == nil {
		_ = t.remove(ctx, entry) // failing that, the sweep does, or the next sandbox takes its place
	}
	return err
}
