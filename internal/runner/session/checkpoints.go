package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// outputsKept is how long the files of a block with no session of its submitter's can be fetched.
const outputsKept = 24 * time.Hour

// DisplaysKept is how long what a block showed and printed can be fetched, unless its profile's keep_files is longer.
const DisplaysKept = 7 * 24 * time.Hour

// sessionPrefix starts the name of each folder in the data directory that holds a session's files.
const sessionPrefix = "session+"

// storeKey names a session's checkpoint. A restart or a new opening starts another.
func storeKey(s ledger.Session) string { return sessionPrefix + s.Name + "+" + s.Lineage() }

// errFilesUnusable means that the backend is well, but that a session's files cannot be put back.
var errFilesUnusable = errors.New("its files cannot be put back")

// furnish gives a session's new sandbox the session's files, or starts its first checkpoint.
func (t Turn) furnish(ctx context.Context, name string, box backends.Sandbox) error {
	s, err := t.Ledger.Session(name)
	kept, ok := box.(sandbox.Checkpointer)
	switch {
	case err != nil || !ok:
		return err
	case s.Checkpointed:
		damage, err := t.Store.Restore(ctx, storeKey(s), kept)
		if errors.Is(err, workspace.ErrDamaged) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, backends.ErrNoSpace) || errors.Is(err, backends.ErrRefused) {
			return fmt.Errorf("%w: %w", errFilesUnusable, err)
		} else if err != nil {
			return err
		}
		t.alertDamage(s, damage, "it goes on with all its sound files")
		if len(damage.Files) > 0 {
			notice := "these files are damaged on the host's disk, and are left out of the sandbox: " + t.Secrets.String(workspace.NameFiles(damage.Files))
			if err := t.updateSession(s, func(s *ledger.Session) { addNotice(s, notice) }); err != nil {
				return err
			}
			t.refreshViews(s.Name)
		}
	case !t.Config.Profiles[s.Profile].KeepsCheckpoints():
		return nil
	default:
		if err := t.Store.Begin(storeKey(s)); err != nil {
			return fmt.Errorf("%w: %w", ledger.ErrStorage, err)
		}
	}
	// So that the next scan is short, and puts nothing of the init command's down to a block. If this fails, that one catches up.
	if err := t.scan(ctx, s, box, signals.Writer{}).save(ctx); err != nil {
		t.Log.Debug("a new sandbox's files were not saved", zap.String("session", name), zap.Error(err))
	}
	return nil
}

// scanned is a checkpoint that has been listed, and not yet stored. If err is set, next is nil.
type scanned struct {
	store      *workspace.Store
	key        string
	box        sandbox.Checkpointer
	last, next *workspace.Checkpoint
	step       signals.Step
	err        error
}

// scanTimeout bounds a scan, which comes before a block's result. SaveTimeout bounds storing what it found.
const (
	scanTimeout = 5 * time.Minute
	SaveTimeout = time.Hour
)

// scan finds what has changed in a session's sandbox.
func (t Turn) scan(ctx context.Context, s ledger.Session, box backends.Sandbox, by signals.Writer) scanned {
	ctx, cancel := awake.WithTimeout(ctx, scanTimeout)
	defer cancel()
	for _, other := range s.Unsaved {
		if other.Block != by.Block || !other.At.Equal(by.At) {
			by.Or = append(by.Or, display.WriterName(other))
		}
	}
	found := scanned{store: t.Store, key: storeKey(s), step: signals.Step{Kind: signals.StepSetup, At: time.Now().UTC(), With: by.Or}}
	if by.Block != "" {
		found.step.Kind, found.step.Block, found.step.By, found.step.At = signals.StepBlock, by.Block, by.ApprovedBy, by.At
	} else if !by.At.IsZero() {
		found.step.Kind, found.step.By, found.step.At, found.step.Path = signals.StepUpload, by.UploadedBy, by.At, "."
	}
	found.box, _ = box.(sandbox.Checkpointer)
	if found.last, found.err = t.Store.Load(found.key); errors.Is(found.err, workspace.ErrDamaged) {
		found.last, found.err = &workspace.Checkpoint{}, nil // the sandbox still has everything
	}
	if found.box == nil {
		found.err = errors.New("the sandbox cannot be reached")
	} else if found.err == nil {
		found.next, found.err = found.last.Next(ctx, found.box, by)
	}
	return found
}

func (s scanned) save(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	ctx, cancel := awake.WithTimeout(ctx, SaveTimeout)
	defer cancel()
	return s.store.Save(ctx, s.key, s.box, s.last, s.next, s.step)
}

// maxUnsaved bounds the writers that a session remembers. The first ones and the latest are kept.
const maxUnsaved = 20

func addUnsaved(s *ledger.Session, by signals.Writer) {
	if !slices.ContainsFunc(s.Unsaved, func(w signals.Writer) bool { return w.At.Equal(by.At) }) {
		s.Unsaved = append(s.Unsaved[:min(len(s.Unsaved), maxUnsaved-1)], by)
	}
}

// settleSave records how saving a writer's changes went. A failure keeps the session awake, and alerts the operator.
func (t Turn) settleSave(s ledger.Session, by signals.Writer, failure error) error {
	if failure == nil && len(s.Unsaved) == 0 {
		return nil
	} else if failure == nil {
		return t.updateSession(s, func(s *ledger.Session) { s.Unsaved = nil })
	}
	// A connection that broke once is no cause for alarm: the next attempt comes within a minute.
	lasting := len(s.Unsaved) > 0 || errors.Is(failure, workspace.ErrFull)
	addUnsaved(&s, by)
	if err := t.updateSession(s, func(s *ledger.Session) { addUnsaved(s, by) }); err != nil || t.Life.Err() != nil {
		return err
	}
	if _, err := t.Reach(t.Life, sessionSandbox(s)); errors.Is(err, backends.ErrLost) {
		return t.lose(s, false)
	} else if err == nil && lasting {
		t.AlertUnsaved(fmt.Sprintf("%s.%d", s.Name, s.Unsaved[0].At.UnixMilli()), failure, signals.Alert{
			Session: s.Name, Submitter: s.Owner, Profile: s.Profile,
			Message: fmt.Sprintf("the files of the session %s cannot be saved, so it keeps its sandbox and would lose its latest changes with it", s.Name),
		})
	}
	return nil
}

// saveLast stores, from an awake session's sandbox, whatever its checkpoint lacks or has only damaged.
func (t Turn) saveLast(ctx context.Context, s ledger.Session) error {
	damage, err := t.Store.Withhold(storeKey(s))
	t.alertDamage(s, damage, "it is being stored again, from the session's sandbox")
	if err != nil && !errors.Is(err, workspace.ErrDamaged) {
		return err
	}
	box, err := t.Reach(ctx, sessionSandbox(s))
	if err == nil {
		err = t.scan(ctx, s, box, signals.Writer{}).save(ctx)
	}
	if damage.Err() == nil {
		return nil // at most some folders' times are missing
	}
	return err
}

// saveAgain tries once more to save a session's files.
func (t Turn) saveAgain(ctx context.Context, s ledger.Session) error {
	by := s.Unsaved[len(s.Unsaved)-1]
	defer t.refreshViews(s.Name)
	box, err := t.Reach(ctx, sessionSandbox(s))
	if err == nil {
		err = t.scan(ctx, s, box, by).save(ctx)
	}
	return t.settleSave(s, by, err)
}

// saved returns a session once its checkpoint has all its changes, trying at once to save any that it lacks. If that fails, the error is errUnsaved.
func (t Turn) saved(ctx context.Context, name string) (ledger.Session, error) {
	s, err := t.Ledger.Session(name)
	if err == nil && isAwake(s) && s.Checkpointed && len(s.Unsaved) > 0 {
		if err = t.saveAgain(ctx, s); err == nil {
			s, err = t.Ledger.Session(name)
		}
	}
	if err == nil && len(s.Unsaved) > 0 {
		err = errUnsaved
	}
	return s, err
}

// AfterRun completes the result of a block that may have run with what became of its session's files. It returns the slower
// work of storing them, to be done once the result is out. That returns the last step, which is to be repeated until it succeeds.
func (t Turn) AfterRun(c ledger.Claim, result *payload.Result) (store func() (record func() error)) {
	nothing := func() error { return nil }
	t.forgetView(c.Sandbox.Session, c.Block)
	by := signals.Writer{Block: c.Block, ApprovedBy: c.ApprovedBy, Hints: c.Hints, At: c.At.UTC()}
	s, err := t.Ledger.Session(c.Sandbox.Session)
	if err != nil || sessionSandbox(s).ID != c.Sandbox.ID {
		return func() func() error { t.keepOutputs(c, result.Outcome); return nothing }
	}
	if result.Outcome == nil && s.Asleep {
		return func() func() error { return nothing } // its sandbox was lost, and the notice of that is for the next block
	}
	told := s
	if len(s.Unsaved) > 0 {
		addNotice(&told, "the session's files could not be saved before this block, so its latest changes may be lost with its sandbox")
	}
	if told.Notice != "" {
		result.Notice, result.Reason = told.Notice, strings.TrimPrefix(result.Reason+"; "+told.Notice, "; ")
	}
	result.Checkpoints = &signals.Checkpoints{Lineage: s.Lineage()}
	var found scanned
	if s.Checkpointed {
		found = t.scan(t.Life, s, t.Connection(c.Sandbox), by)
		t.describeScan(s, found, result)
	}
	return func() func() error {
		var failure error
		if s.Checkpointed {
			failure = found.save(t.Life)
		}
		t.keepOutputs(c, result.Outcome)
		return func() error {
			defer t.refreshViews(s.Name)
			t.Touch(s.Name)
			return cmp.Or(t.settleSave(s, by, failure), t.noteRun(s, by, result.Outcome))
		}
	}
}

func (t Turn) describeScan(s ledger.Session, found scanned, result *payload.Result) {
	if found.err != nil {
		return
	}
	if found.next != found.last && len(found.next.LeftOut) > 0 {
		result.Reason = strings.TrimPrefix(result.Reason+"; these files cannot be saved, and will be gone when the session gets a new sandbox: "+
			display.Line(t.Secrets.String(strings.Join(found.next.LeftOut, ", "))), "; ")
	}
	if result.Checkpoints.After = found.next.ID; len(s.Unsaved) == 0 {
		result.Checkpoints.Before = found.last.ID
	}
	for _, entry := range found.next.Startup() {
		if old, _ := found.last.Find(entry.Name); old.By != entry.By && len(result.StartupFiles) < maxUses {
			result.StartupFiles = append(result.StartupFiles, signals.File{Name: t.label(entry), Size: entry.Size, SHA256: entry.SHA256})
		}
	}
}

// noteRun clears the notice that a block has passed on. Where no checkpoint tells, it notes the uploads that the block overwrote.
func (t Turn) noteRun(s ledger.Session, by signals.Writer, o *outcome.Outcome) error {
	var overwritten []signals.Use
	if o != nil && !tracksWorkspace(s) {
		for _, f := range o.Files {
			if slices.ContainsFunc(s.Uploads, func(u signals.File) bool { return u.Name == f.Name }) {
				overwritten = append(overwritten, signals.Use{Name: f.Name, Size: f.Size, SHA256: f.SHA256, Why: signals.UseOverwritten, WrittenBy: by})
			}
		}
	}
	leftTemporary := o != nil && o.LeftTemporary
	if s.Notice == "" && overwritten == nil && s.LeftTemporary == leftTemporary {
		return nil
	}
	return t.updateSession(s, func(now *ledger.Session) {
		if now.LeftTemporary = leftTemporary && !now.Asleep; now.Notice == s.Notice {
			now.Notice = ""
		}
		for _, use := range overwritten {
			now.Overwritten = append(slices.DeleteFunc(now.Overwritten, func(u signals.Use) bool { return u.Name == use.Name }), use)
		}
	})
}

// tracksWorkspace reports whether a session's checkpoints hold its workspace, and not only its home folder.
func tracksWorkspace(s ledger.Session) bool {
	return s.Checkpointed && s.Made != nil && s.Made.WorkDir == ""
}

// keepOutputs stores the files that a block made, if they are to outlast its sandbox.
func (t Turn) keepOutputs(c ledger.Claim, o *outcome.Outcome) {
	p, box := t.Config.Profiles[c.Sandbox.Profile], t.Connection(c.Sandbox)
	if p == nil || box == nil || o == nil || len(o.Files) == 0 {
		return
	}
	keep := p.KeepFiles.Duration
	if p.AllowsFilesOnDisk() && !signals.IsNamedSession(c.Sandbox.Session, c.Block) {
		keep = max(keep, outputsKept)
	}
	if keep == 0 {
		return
	}
	ctx, cancel := awake.WithTimeout(t.Life, SaveTimeout)
	defer cancel()
	err := t.Store.KeepOutputs(c.Block, o.Files, time.Now().Add(keep), func(name string) (io.ReadCloser, error) {
		contents, _, err := box.Get(ctx, name)
		return contents, err
	})
	if err != nil && t.Life.Err() == nil {
		t.AlertUnsaved(c.Block, err, signals.Alert{
			Block: c.Block, Session: c.Sandbox.Session, Submitter: c.Submitter, Profile: c.Sandbox.Profile, Message: "the files that the block made could not all be kept",
		})
	}
}
