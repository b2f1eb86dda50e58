package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// forceUsage describes --force, for each command that downloads.
const forceUsage = "replace local files that differ from the downloaded ones"

// destination is a local folder to download into. What arrives is held aside until save, so that it can all be compared
// with what is there before anything is replaced. The sandbox chose the names, so neither ".." nor a link may lead out.
type destination struct {
	dir string
	// force lets files that differ be replaced.
	force bool

	// The rest is set by the first call to hold.
	placer *tree.Placer
	// holding is the temporary folder, inside dir, that has the files that have arrived.
	holding string
	held    map[tree.Name]heldEntry
}

type heldEntry struct {
	tree.Entry
	// temporary is a file's name in the holding folder.
	temporary string
}

func (d *destination) open() error {
	if d.placer != nil {
		return nil
	}
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.dir)
	if err != nil {
		return err
	}
	d.placer, d.holding, d.held = &tree.Placer{Root: root}, tree.PartialPrefix+rand.Text(), map[tree.Name]heldEntry{}
	return nil
}

// hold takes in one entry, named relative to the folder.
func (d *destination) hold(entry tree.Entry, contents io.Reader) error {
	if err := d.open(); err != nil {
		return err
	}
	held := heldEntry{Entry: entry}
	if entry.Kind == tree.File {
		shown := newProgress(contents, string(entry.Name), entry.Size)
		defer shown.clear()
		held.temporary = path.Join(d.holding, rand.Text())
		if err := d.placer.Place(entry.Attributes().File(held.temporary, entry.Size), shown); err != nil {
			return d.failure(entry.Name, err)
		}
	}
	d.held[entry.Name] = held
	return nil
}

func (d *destination) failure(name tree.Name, err error) error {
	return fmt.Errorf("save %q in %s: %w", name, d.dir, err)
}

// save puts all that is held in place, and returns the files. Unless force is set, it writes nothing if anything differs.
// After that check, one entry's failure does not stop the others.
func (d *destination) save() (saved []signals.File, err error) {
	if d.placer == nil {
		return nil, nil
	}
	defer d.placer.Root.Close()
	defer d.placer.Root.RemoveAll(d.holding) //nolint:errcheck // the outcome of the download is what matters
	names := slices.Sorted(maps.Keys(d.held))
	if err := d.checkAll(names); err != nil {
		return nil, err
	}
	for _, name := range names {
		entry := d.held[name]
		if failure := d.place(entry); failure != nil {
			err = errors.Join(err, d.failure(name, failure))
		} else if entry.Kind == tree.File {
			saved = append(saved, signals.File{Name: filepath.Join(d.dir, string(name)), Size: entry.Size})
		}
	}
	return saved, errors.Join(err, d.placer.Finish())
}

// checkAll names the local files that saving would change, unless force is set.
func (d *destination) checkAll(names []tree.Name) error {
	const maxNamed = 10
	var differing []string
	for _, name := range names {
		if found, err := d.compare(d.held[name]); err != nil {
			return d.failure(name, err)
		} else if found == different {
			differing = append(differing, display.Line(filepath.Join(d.dir, string(name))))
		}
	}
	if len(differing) == 0 {
		return nil
	}
	list := strings.Join(differing[:min(len(differing), maxNamed)], ", ")
	if len(differing) > maxNamed {
		list += fmt.Sprintf(" and %d more", len(differing)-maxNamed)
	}
	return fmt.Errorf("nothing was saved, because the download differs from %s here (%s): save it somewhere else, or give --force to replace what is here", display.Count(len(differing), "file"), list)
}

// comparison is how what is at an entry's name stands to the entry.
type comparison int

const (
	replaceable comparison = iota // there is nothing, or force is set
	identical
	different
)

func (d *destination) compare(entry heldEntry) (comparison, error) {
	if d.force {
		return replaceable, nil
	}
	root, name := d.placer.Root, string(entry.Name)
	stat := root.Lstat
	if entry.Kind == tree.Folder { // a link to a folder serves as one
		stat = root.Stat
	}
	info, err := stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return replaceable, nil
	case errors.Is(err, syscall.ENOTDIR):
		return different, nil
	case err != nil:
		return different, err
	}
	local, ok := tree.Describe(root, name, info)
	if !ok || local.Kind != entry.Kind || local.Size != entry.Size || local.Target != entry.Target {
		return different, nil
	} else if entry.Kind != tree.File {
		return identical, nil
	}
	old, oldErr := hashFile(root.Open, name)
	arrived, arrivedErr := hashFile(root.Open, entry.temporary)
	if err := cmp.Or(oldErr, arrivedErr); err != nil || old != arrived {
		return different, err
	}
	return identical, nil
}

func (d *destination) place(entry heldEntry) error {
	// It compares again, since two names may lead to one file: through a link that was just saved, or by their letter case.
	found, err := d.compare(entry)
	root, name := d.placer.Root, string(entry.Name)
	switch {
	case err != nil:
		return err
	case found == different:
		return errors.New("another file has taken that name meanwhile")
	case entry.Kind != tree.File:
		return d.placer.Place(entry.Entry, nil)
	case found == identical:
		return updateAttributes(root, name, entry.Attributes())
	case root.MkdirAll(path.Dir(name), 0o755) == nil && root.Rename(entry.temporary, name) == nil:
		return nil
	}
	// A folder on another file system needs a copy. For any other failure, this names the cause.
	f, err := root.Open(entry.temporary)
	if err != nil {
		return err
	}
	defer f.Close()
	return d.placer.Place(entry.Entry, f)
}

// updateAttributes gives them to a file that already has the right contents. The file stays as private as it was.
func updateAttributes(root *os.Root, name string, a tree.Attributes) error {
	info, err := root.Stat(name)
	if err == nil && a.Executable && info.Mode()&0o100 == 0 {
		err = root.Chmod(name, info.Mode()|info.Mode()&0o444>>2)
	}
	if err == nil && a.Modified != 0 && a.Modified != info.ModTime().UnixNano() {
		err = root.Chtimes(name, time.Time{}, time.Unix(0, a.Modified))
	}
	return err
}
