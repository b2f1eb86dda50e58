package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/awake"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// outputsKept is how long the files of a block with no session of its submitter's can be fetched.
const outputsKept = 24 * time.Hour

// sessionPrefix starts the name of each folder in the data directory that holds a session's files.
const sessionPrefix = "session+"

// storeKey names a session's checkpoint. A restart or a new opening starts another.
func storeKey(s ledger.Session) string { return sessionPrefix + s.Name + "+" + s.Lineage() }

// errFilesUnusable means that the backend is well, but that a session's files cannot be put back.
var errFilesUnusable = errors.New("its files cannot be put back")

// furnish gives a session's new sandbox the session's files, or starts its first checkpoint. The caller holds its lock.
func (r *Runner) furnish(ctx context.Context, name string, sandbox backends.Sandbox) error {
	s, err := r.Ledger.Session(name)
	kept, ok := sandbox.(workspace.Sandbox)
	switch {
	case err != nil || !ok:
		return err
	case s.Checkpointed:
		damage, err := r.Store.Restore(ctx, storeKey(s), kept)
		if errors.Is(err, workspace.ErrDamaged) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, backends.ErrNoSpace) || errors.Is(err, backends.ErrRefused) {
			return fmt.Errorf("%w: %w", errFilesUnusable, err)
		} else if err != nil {
			return err
		}
		r.alertDamage(s, damage, "it goes on with all its sound files")
		if len(damage.Files) > 0 {
			notice := "these files are damaged on the host's disk, and are left out of the sandbox: " + r.Secrets.String(workspace.NameFiles(damage.Files))
			if err := r.updateSession(s, func(s *ledger.Session) { addNotice(s, notice) }); err != nil {
				return err
			}
			r.refreshViews(s.Name)
		}
	case !r.Config.Profiles[s.Profile].KeepsCheckpoints():
		return nil
	default:
		if err := r.Store.Begin(storeKey(s)); err != nil {
			return fmt.Errorf("%w: %w", ledger.ErrStorage, err)
		}
	}
	// So that the next scan is short, and puts nothing of the init command's down to a block. If this fails, that one catches up.
	if err := r.scan(ctx, s, sandbox, signals.Writer{}).save(ctx); err != nil {
		r.Log.Debug("a new sandbox's files were not saved", zap.String("session", name), zap.Error(err))
	}
	return nil
}

// scanned is a checkpoint that has been listed, and not yet stored. If err is set, next is nil.
type scanned struct {
	store      *workspace.Store
	key        string
	sandbox    workspace.Sandbox
	last, next *workspace.Checkpoint
	err        error
}

// scanTimeout bounds a scan, which comes before a block's result. saveTimeout bounds storing what it found.
const (
	scanTimeout = 5 * time.Minute
	saveTimeout = time.Hour
)

// scan finds what has changed in a session's sandbox. The caller holds its lock.
func (r *Runner) scan(ctx context.Context, s ledger.Session, sandbox backends.Sandbox, by signals.Writer) scanned {
	ctx, cancel := awake.WithTimeout(ctx, scanTimeout)
	defer cancel()
	for _, other := range s.Unsaved {
		if other.Block != by.Block || !other.At.Equal(by.At) {
			by.Or = append(by.Or, display.WriterName(other))
		}
	}
	found := scanned{store: r.Store, key: storeKey(s)}
	found.sandbox, _ = sandbox.(workspace.Sandbox)
	if found.last, found.err = r.Store.Load(found.key); errors.Is(found.err, workspace.ErrDamaged) {
		found.last, found.err = &workspace.Checkpoint{}, nil // the sandbox still has everything
	}
	if found.sandbox == nil {
		found.err = errors.New("the sandbox cannot be reached")
	} else if found.err == nil {
		found.next, found.err = found.last.Next(ctx, found.sandbox, by)
	}
	return found
}

func (s scanned) save(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	ctx, cancel := awake.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return s.store.Save(ctx, s.key, s.sandbox, s.last, s.next)
}

// maxUnsaved bounds the writers that a session remembers. The first ones and the latest are kept.
const maxUnsaved = 20

func addUnsaved(s *ledger.Session, by signals.Writer) {
	if !slices.ContainsFunc(s.Unsaved, func(w signals.Writer) bool { return w.At.Equal(by.At) }) {
		s.Unsaved = append(s.Unsaved[:min(len(s.Unsaved), maxUnsaved-1)], by)
	}
}

// settleSave records how saving a writer's changes went. A failure keeps the session awake, and alerts the operator.
func (r *Runner) settleSave(s ledger.Session, by signals.Writer, failure error) error {
	if failure == nil && len(s.Unsaved) == 0 {
		return nil
	} else if failure == nil {
		return r.updateSession(s, func(s *ledger.Session) { s.Unsaved = nil })
	}
	// A connection that broke once is no cause for alarm: the next attempt comes within a minute.
	lasting := len(s.Unsaved) > 0 || errors.Is(failure, workspace.ErrFull)
	addUnsaved(&s, by)
	if err := r.updateSession(s, func(s *ledger.Session) { addUnsaved(s, by) }); err != nil || r.life.Err() != nil {
		return err
	}
	if _, err := r.reach(r.life, sessionSandbox(s)); errors.Is(err, backends.ErrLost) {
		return r.lose(s, false)
	} else if err == nil && lasting {
		r.alertUnsaved(fmt.Sprintf("%s.%d", s.Name, s.Unsaved[0].At.UnixMilli()), failure, signals.Alert{
			Session: s.Name, Submitter: s.Owner, Profile: s.Profile,
			Message: fmt.Sprintf("the files of the session %s cannot be saved, so it keeps its sandbox and would lose its latest changes with it", s.Name),
		})
	}
	return nil
}

// alertUnsaved tells the operator why something could not be stored, or had back.
func (r *Runner) alertUnsaved(id string, why error, alert signals.Alert) {
	alert.ID, alert.Message = "files."+id, alert.Message+": "+display.Cut(why.Error(), 600)
	if errors.Is(why, workspace.ErrFull) {
		alert.Message += r.largestIdle(alert.Session)
	}
	r.alertStorage(alert)
}

// alertStorage reports whether it could raise the alert.
func (r *Runner) alertStorage(alert signals.Alert) bool {
	ctx, cancel := context.WithTimeout(r.life, 2*time.Second)
	defer cancel()
	alert.Kind, alert.Message = signals.AlertStorage, display.Line(r.Secrets.String(alert.Message))
	err := r.Cluster.RaiseAlert(ctx, alert)
	if err != nil {
		r.Log.Warn(alert.Message, zap.Error(err))
	}
	return err == nil
}

// alertDamage tells the operator of damage to a session's stored files, if there is any, and what comes of it.
func (r *Runner) alertDamage(s ledger.Session, damage workspace.Damage, consequence string) {
	if err := damage.Err(); err != nil {
		r.alertUnsaved(fmt.Sprintf("%s.%s.%.4x", s.Name, s.Lineage(), sha256.Sum256([]byte(err.Error()))), err, signals.Alert{
			Session: s.Name, Submitter: s.Owner, Profile: s.Profile, Message: fmt.Sprintf("the host's disk has damaged the session %s (%s)", s.Name, consequence),
		})
	}
}

// repair stores again, from an awake session's sandbox, whatever is damaged in its checkpoint. The caller holds its lock.
func (r *Runner) repair(ctx context.Context, s ledger.Session) error {
	damage, err := r.Store.Withhold(storeKey(s))
	r.alertDamage(s, damage, "it is being stored again, from the session's sandbox")
	if err != nil && !errors.Is(err, workspace.ErrDamaged) || damage.Err() == nil {
		return err
	}
	sandbox, err := r.reach(ctx, sessionSandbox(s))
	if err != nil {
		return err
	}
	return r.scan(ctx, s, sandbox, signals.Writer{}).save(ctx)
}

// saveAgain tries once more to save a session's files. The caller holds its lock.
func (r *Runner) saveAgain(ctx context.Context, s ledger.Session) error {
	by := s.Unsaved[len(s.Unsaved)-1]
	defer r.refreshViews(s.Name)
	sandbox, err := r.reach(ctx, sessionSandbox(s))
	if err == nil {
		err = r.scan(ctx, s, sandbox, by).save(ctx)
	}
	return r.settleSave(s, by, err)
}

// afterRun completes the result of a block that may have run with what became of its session's files. It returns the
// slower work of storing them, to be done once the result is out. The caller holds the sandbox's lock until then.
func (r *Runner) afterRun(c ledger.Claim, result *payload.Result) (store func() bool) {
	by := signals.Writer{Block: c.Block, ApprovedBy: c.ApprovedBy, Hints: c.Hints, At: c.At.UTC()}
	s, err := r.Ledger.Session(c.Sandbox.Session)
	if err != nil || sessionSandbox(s).ID != c.Sandbox.ID {
		return func() bool { r.keepOutputs(c, result.Outcome); return true }
	}
	if result.Outcome == nil && s.Asleep {
		return func() bool { return true } // its sandbox was lost, and the notice of that is for the next block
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
		found = r.scan(r.life, s, r.connection(c.Sandbox.ID), by)
		r.describeScan(s, found, result)
	}
	return func() bool {
		var failure error
		if s.Checkpointed {
			failure = found.save(r.life)
		}
		r.keepOutputs(c, result.Outcome)
		defer r.refreshViews(s.Name)
		return r.persist(c, func() error { return cmp.Or(r.settleSave(s, by, failure), r.noteRun(s, by, result.Outcome)) })
	}
}

func (r *Runner) describeScan(s ledger.Session, found scanned, result *payload.Result) {
	if found.err != nil {
		return
	}
	if result.Checkpoints.After = found.next.ID; len(s.Unsaved) == 0 {
		result.Checkpoints.Before = found.last.ID
	}
	for _, entry := range found.next.Startup() {
		if old, _ := found.last.Find(entry.Name); old.By != entry.By && len(result.StartupFiles) < maxUses {
			result.StartupFiles = append(result.StartupFiles, signals.File{Name: r.label(entry), Size: entry.Size, SHA256: entry.SHA256})
		}
	}
}

// noteRun clears the notice that a block has passed on. Where no checkpoint tells, it notes the uploads that the block overwrote.
func (r *Runner) noteRun(s ledger.Session, by signals.Writer, o *outcome.Outcome) error {
	var overwritten []signals.Use
	if o != nil && !tracksWorkspace(s) {
		for _, f := range o.Files {
			if slices.ContainsFunc(s.Uploads, func(u signals.File) bool { return u.Name == f.Name }) {
				overwritten = append(overwritten, signals.Use{Name: f.Name, Size: f.Size, SHA256: f.SHA256, Why: signals.UseOverwritten, WrittenBy: by})
			}
		}
	}
	if s.Notice == "" && overwritten == nil {
		return nil
	}
	return r.updateSession(s, func(now *ledger.Session) {
		if now.Notice == s.Notice {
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
func (r *Runner) keepOutputs(c ledger.Claim, o *outcome.Outcome) {
	p, sandbox := r.Config.Profiles[c.Sandbox.Profile], r.connection(c.Sandbox.ID)
	if p == nil || sandbox == nil || o == nil || len(o.Files) == 0 {
		return
	}
	keep := p.KeepFiles.Duration
	if p.AllowsFilesOnDisk() && !hasNamedSession(c) {
		keep = max(keep, outputsKept)
	}
	if keep == 0 {
		return
	}
	ctx, cancel := awake.WithTimeout(r.life, saveTimeout)
	defer cancel()
	err := r.Store.KeepOutputs(c.Block, o.Files, time.Now().Add(keep), func(name string) (io.ReadCloser, error) {
		contents, _, err := sandbox.Get(ctx, name)
		return contents, err
	})
	if err != nil && r.life.Err() == nil {
		r.alertUnsaved(c.Block, err, signals.Alert{
			Block: c.Block, Session: c.Sandbox.Session, Submitter: c.Submitter, Profile: c.Sandbox.Profile, Message: "the files that the block made could not all be kept",
		})
	}
}

// hasNamedSession reports whether a block's submitter chose its session. A batch, and "countersign run", may open one of their own.
func hasNamedSession(c ledger.Claim) bool {
	prefix, first, _ := strings.Cut(c.Sandbox.Session, "-")
	ownSession := (prefix+"-" == signals.BatchSessionPrefix || prefix == "run") && (c.Block == first || strings.HasPrefix(c.Block, first+"-"))
	return c.Sandbox.Session != "" && !ownSession
}

// awaitStored waits for the files of each block that is chosen, and whose result is out, to be stored.
func (r *Runner) awaitStored(ctx context.Context, chosen func(ledger.Claim) bool) error {
	r.mu.Lock()
	runs := slices.Collect(maps.Values(r.runs))
	r.mu.Unlock()
	for _, active := range runs {
		if !chosen(active.claim) || !active.isDone() {
			continue
		}
		select {
		case <-active.stored:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func inSession(name string) func(ledger.Claim) bool {
	return func(c ledger.Claim) bool { return c.Sandbox.Session == name }
}
