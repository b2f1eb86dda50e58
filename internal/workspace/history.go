package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// ErrNoStep means that a history does not have a block or a step, or no longer has it.
var ErrNoStep = errors.New("is not in the session's history")

// History is a key's checkpoint and the steps that led to it. None of their contents is collected until it is closed.
type History struct {
	Key     string
	Head    *Checkpoint
	store   *Store
	release func()
	// steps are those that took effect, the newest first.
	steps []step
	// written are all that were read, which includes any that a crash cut off.
	written []step
}

// openHead opens a key's history, without reading its steps.
func (s *Store) openHead(key string) (*History, error) {
	release, err := hold(s.path(key))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	head, err := s.Load(key)
	if err != nil {
		release()
		return nil, err
	}
	return &History{Key: key, Head: head, store: s, release: release}, nil
}

// History opens a key's history. It reaches back as far as the steps are sound.
func (s *Store) History(key string) (*History, error) {
	h, err := s.openHead(key)
	if err != nil {
		return nil, err
	}
	h.written, _ = s.readSteps(key) // Check reports damage
	id := h.Head.ID
	for _, record := range h.written {
		if record.After == id {
			h.steps, id = append(h.steps, record), record.Before
		}
	}
	return h, nil
}

// Close lets the history's contents be collected.
func (h *History) Close() { h.release() }

// Since lists the steps from the one with that number on, the oldest first. It leaves out setting up that changed no file.
func (h *History) Since(number int) []signals.Step {
	steps := []signals.Step{}
	for _, record := range slices.Backward(h.steps) {
		idle := record.Created+record.Changed+record.Deleted == 0
		// After a crash, a block's files may have been saved twice.
		repeats := len(steps) > 0 && record.Block != "" && steps[len(steps)-1].Block == record.Block
		if record.Number >= number && (!idle || record.Kind != signals.StepSetup && !repeats) {
			steps = append(steps, record.Step)
		}
	}
	return steps
}

// Find returns the numbers of the first and the last step that are a block's or, with no block, that have the number.
func (h *History) Find(block string, number int) (first, last int, err error) {
	for _, record := range h.steps {
		if block != "" && record.Block == block || block == "" && record.Number == number {
			first, last = record.Number, max(last, record.Number)
		}
	}
	if first == 0 && block != "" {
		return 0, 0, fmt.Errorf("the block %s %w", block, ErrNoStep)
	} else if first == 0 {
		return 0, 0, fmt.Errorf("step %d %w", number, ErrNoStep)
	}
	return first, last, nil
}

// Before returns the checkpoint from just before the step with that number, without what has been purged since.
func (h *History) Before(number int) (*Checkpoint, error) {
	c, err := h.listBefore(number)
	var purged purges
	for _, record := range h.written {
		if record.Number >= number {
			purged.add(record)
		}
	}
	if err != nil || len(purged) == 0 {
		return c, err
	}
	return c.without(purged.covers), nil
}

func (h *History) listBefore(number int) (*Checkpoint, error) {
	earlier, id := map[tree.Name]Entry{}, h.Head.ID
	for _, record := range h.steps {
		if record.Number < number {
			break
		}
		for _, name := range record.Added {
			earlier[name] = Entry{}
		}
		for _, e := range record.Old.entries() {
			earlier[e.Name] = e
		}
		id = record.Before
	}
	c := h.Head.with(earlier)
	if c.ID != id {
		return nil, fmt.Errorf("%w: the list of files from before step %d is not as it was written", ErrDamaged, number)
	}
	return c, nil
}

// Commit makes one of the history's checkpoints, or one with fewer files, the current one. It returns the step that this adds.
func (h *History) Commit(next *Checkpoint, s signals.Step) (signals.Step, error) {
	record := &step{Step: s}
	versions, uploaded := h.Versions(s.Path)
	if current := next.hashes(); s.Purged {
		record.PurgedHashes = slices.DeleteFunc(slices.Sorted(maps.Keys(uploaded)), func(hash string) bool { return current[hash] })
	}
	if _, err := h.store.commit(h.Key, h.Head, next, record); err != nil || !s.Purged {
		return record.Step, err
	}
	// At once, although others may be reading the history.
	defer h.store.Measure(h.Key)
	wanted, _ := h.store.historyHashes(h.Key) // what comes before a damaged step cannot be returned to
	maps.Copy(wanted, next.hashes())
	var err error
	for _, e := range versions {
		if e.Kind != tree.File || wanted[e.SHA256] {
			continue
		}
		wanted[e.SHA256] = true
		err = cmp.Or(err, ignoreMissing(os.Remove(h.store.path(h.Key, e.SHA256))))
		for _, earlier := range h.steps {
			if earlier.Block != "" {
				err = cmp.Or(err, ignoreMissing(os.Remove(h.store.path(outputsPrefix+earlier.Block, e.SHA256))))
			}
		}
	}
	return record.Step, err
}

// Versions returns all that a path, or anything below it, has been, and the hashes of those files that no block wrote.
func (h *History) Versions(path string) (versions []Entry, uploaded map[string]bool) {
	uploaded = map[string]bool{}
	add := func(entries []Entry) {
		for _, e := range entries {
			if path == "" || !isAt(e.Name, path) {
				continue
			} else if versions = append(versions, e); e.Size > 0 && e.By.Block == "" {
				uploaded[e.SHA256] = true
			}
		}
	}
	add(h.Head.Entries)
	for i := 0; path != "" && i < len(h.written); i++ {
		add(h.written[i].Old.entries())
	}
	return versions, uploaded
}

// Recover makes another history's checkpoint the current one. It adds a step, which it returns, and then that history's steps.
func (h *History) Recover(from *History, s signals.Step) (signals.Step, error) {
	stored, err := os.ReadDir(h.store.path(from.Key))
	for _, file := range stored {
		if err == nil && sha256Text.MatchString(file.Name()) {
			if err = os.Link(h.store.path(from.Key, file.Name()), h.store.path(h.Key, file.Name())); errors.Is(err, fs.ErrExist) {
				err = nil
			}
		}
	}
	defer h.store.refresh(h.Key)
	start, listErr := from.listBefore(0)
	if err = cmp.Or(err, listErr, syncPath(h.store.path(h.Key))); err != nil {
		return s, err
	}
	first := &step{Step: s}
	_, _, err = h.store.writeStep(h.Key, h.Head, start, first)
	for i := len(from.written) - 1; i >= 0 && err == nil; i-- {
		record, offset := from.written[i], first.Number+1-from.written[len(from.written)-1].Number
		record.Number, record.RecoveredBy = record.Number+offset, max(record.RecoveredBy+offset, first.Number)
		if record.Undid > 0 {
			record.Undid = max(record.Undid+offset, first.Number+1)
		}
		var data []byte
		if data, err = encodeHashed(stepFormat, record); err == nil {
			err = datadir.WriteFile(h.store.stepPath(h.Key, record.Number), data)
		}
	}
	if err == nil {
		err = writeManifests(h.store.path(h.Key), from.Head)
	}
	return first.Step, err
}

// Apply takes a sandbox from the history's head to another of its checkpoints.
func (h *History) Apply(ctx context.Context, box sandbox.Editor, next *Checkpoint) error {
	var remove []tree.Name
	place, removed := map[tree.Name]bool{}, map[string]bool{}
	for _, c := range h.Head.changesTo(next) {
		name := string(c.name())
		if isOriginal(c.name()) || c.old.Entry == c.now.Entry {
			continue
		} else if removed[path.Dir(name)] {
			removed[name] = true
		} else if c.old.Name != "" && (c.old.Kind != c.now.Kind || c.now.Withheld) {
			remove, removed[name] = append(remove, c.old.Name), true
		}
		// A folder's time moves with what is put in it.
		place[c.name()], place[tree.Name(path.Dir(name))] = true, true
	}
	var entries []tree.Entry
	for _, e := range next.Entries {
		if !e.Withheld && (place[e.Name] || place[e.SameAs]) {
			entries = append(entries, e.Entry)
		}
	}
	return box.Edit(ctx, remove, func(archive io.Writer) error {
		return tree.Write(archive, entries, func(e tree.Entry) (io.ReadCloser, error) { return h.store.openChecking(h.Key, e) })
	})
}
