package workspace

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// A key's history is a file for each step, in a folder of its own. Each has what the step replaced, so earlier checkpoints are
// worked out from the current one. A step is written before the manifests, and counts only once they show its result.
const (
	historyFolder = "history"
	stepFormat    = 1
	// goneSuffix ends the name of an empty file that keeps the number of a step which gave way.
	goneSuffix = ".gone"
	// stepsKept is how many steps stay when a history is cut short, which happens once it has half as many again.
	stepsKept = 100
)

// step is a step on disk.
type step struct {
	signals.Step
	// Before and After are checkpoints' IDs.
	Before string `json:"before"`
	After  string `json:"after"`
	// Old has the entries that the step changed or removed, and Added the names that were new.
	Old   manifest    `json:"old"`
	Added []tree.Name `json:"added,omitempty"`
	// PurgedHashes are the uploaded contents that a purge took out under every name.
	PurgedHashes []string `json:"purged_hashes,omitempty"`
	// RecoveredBy is the number of the recovery that brought the step over from another history. A purge reaches no further back.
	RecoveredBy int `json:"recovered_by,omitempty"`
}

// change is what became of one name. An entry that did not exist is the zero value.
type change struct{ old, now Entry }

// changesTo lists the entries that differ in another checkpoint, in the order of their names.
func (c *Checkpoint) changesTo(next *Checkpoint) (changes []change) {
	if c == next {
		return nil
	}
	for old, now := c.Entries, next.Entries; len(old)+len(now) > 0; {
		switch {
		case len(now) == 0 || len(old) > 0 && old[0].Name < now[0].Name:
			changes, old = append(changes, change{old: old[0]}), old[1:]
		case len(old) == 0 || now[0].Name < old[0].Name:
			changes, now = append(changes, change{now: now[0]}), now[1:]
		default:
			if old[0].Entry != now[0].Entry || old[0].By != now[0].By {
				changes = append(changes, change{old[0], now[0]})
			}
			old, now = old[1:], now[1:]
		}
	}
	return changes
}

func (c change) name() tree.Name { return cmp.Or(c.now.Name, c.old.Name) }

func isFileOrLink(e Entry) bool { return e.Kind == tree.File || e.Kind == tree.Link }

// effect says what a change did to a file or link in the workspace, or returns "" if it did nothing that git would show.
func (c change) effect() string {
	switch was, is := isFileOrLink(c.old), isFileOrLink(c.now); {
	case !strings.HasPrefix(string(c.name()), tree.Workspace) || !was && !is:
		return ""
	case !was:
		return outcome.Created
	case !is:
		return "deleted"
	case c.old.SHA256 != c.now.SHA256 || c.old.Target != c.now.Target || (c.old.Mode^c.now.Mode)&0o100 != 0:
		return outcome.Changed
	}
	return ""
}

// Compare counts in a step the files that differ in another checkpoint, and returns up to so many of them.
func (c *Checkpoint) Compare(next *Checkpoint, s *signals.Step, most int) (files []signals.File) {
	s.Created, s.Changed, s.Deleted = 0, 0, 0
	counts := map[string]*int{outcome.Created: &s.Created, outcome.Changed: &s.Changed, "deleted": &s.Deleted}
	for _, changed := range c.changesTo(next) {
		if effect := changed.effect(); effect != "" {
			*counts[effect]++
			if len(files) < most {
				files = append(files, signals.File{Name: strings.TrimPrefix(changed.name().Listed(), tree.Workspace), Size: changed.now.Size, Change: effect})
			}
		}
	}
	return files
}

func (s *Store) stepPath(key string, number int) string {
	return s.path(key, historyFolder, strconv.Itoa(number)+".json")
}

// stepNumbers lists a key's steps, the newest first. last is the highest number that has been used.
func (s *Store) stepNumbers(key string) (numbers []int, last int) {
	entries, _ := os.ReadDir(s.path(key, historyFolder)) // an earlier release kept none
	for _, entry := range entries {
		number, _ := strconv.Atoi(strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name())))
		if last = max(last, number); number > 0 && filepath.Ext(entry.Name()) != goneSuffix {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers, last
}

// writeStep gives a step its number and its counts, and returns how many steps there are and the room that it takes.
func (s *Store) writeStep(key string, last, next *Checkpoint, record *step) (count int, size int64, err error) {
	var old []Entry
	for _, c := range last.changesTo(next) {
		if c.old.Name == "" {
			record.Added = append(record.Added, c.now.Name)
		} else {
			old = append(old, c.old)
		}
	}
	numbers, latest := s.stepNumbers(key)
	if len(old)+len(record.Added) == 0 && record.Kind == signals.StepSetup {
		return len(numbers), 0, nil
	}
	if record.Kind != signals.StepRecovery { // that one counts the steps that it brings too
		last.Compare(next, &record.Step, 0)
	}
	record.Number, record.Before, record.After, record.Old = latest+1, last.ID, next.ID, listOf("", old)
	data, err := encodeHashed(stepFormat, record)
	if err == nil && latest == 0 {
		err = cmp.Or(os.MkdirAll(s.path(key, historyFolder), 0o700), syncPath(s.path(key)))
	}
	if err != nil {
		return 0, 0, err
	}
	return len(numbers) + 1, onDisk(int64(len(data))), datadir.WriteFile(s.stepPath(key, record.Number), data)
}

// readSteps returns a key's steps, the newest first. It ends at one that is damaged or missing, and returns that as an ErrDamaged.
func (s *Store) readSteps(key string) (steps []step, err error) {
	numbers, _ := s.stepNumbers(key)
	for i := range numbers {
		var record step
		if err := readHashed(s.stepPath(key, numbers[0]-i), stepFormat, &record); err != nil {
			if now, _ := s.stepNumbers(key); len(now) == 0 || now[len(now)-1] > numbers[0]-i {
				break // it has just given way
			}
			return steps, err
		}
		steps = append(steps, record)
	}
	return steps, nil
}

// purges are those among the steps that have been passed, going back in time, which reach that far.
type purges []step

func (p *purges) add(s step) {
	if *p = slices.DeleteFunc(*p, func(later step) bool { return later.RecoveredBy >= s.Number }); s.Purged {
		*p = append(*p, s)
	}
}

func (p *purges) covers(e tree.Entry) bool {
	return slices.ContainsFunc(*p, func(s step) bool {
		_, found := slices.BinarySearch(s.PurgedHashes, e.SHA256)
		return found || isAt(e.Name, s.Path)
	})
}

// isAt reports whether a name is a path in the workspace, is below it, or is its original.
func isAt(name tree.Name, path string) bool {
	folder, rest, _ := strings.Cut(string(name), "/")
	return folder+"/" != tree.Home && (rest == path || strings.HasPrefix(rest, path+"/"))
}

// historyHashes returns the contents that a key's steps need.
func (s *Store) historyHashes(key string) (map[string]bool, error) {
	steps, err := s.readSteps(key)
	var purged purges
	hashes := map[string]bool{}
	for _, record := range steps {
		purged.add(record)
		for _, e := range record.Old.Entries {
			if !purged.covers(e.Entry) {
				hashes[e.SHA256] = true
			}
		}
	}
	return hashes, err
}
