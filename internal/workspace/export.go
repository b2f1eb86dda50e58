package workspace

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/datadir"
)

// Export visits the files of a data directory's store, which may be in use, with their names in that directory.
// Each checkpoint is whole, unless its session is closed or restarted meanwhile.
func Export(dir datadir.Dir, visit func(name string, file *os.File) error) error {
	keys, err := os.ReadDir(dir.Path(Folder))
	for _, key := range keys {
		err = cmp.Or(err, ignoreMissing(exportKey(dir, path.Join(Folder, key.Name()), visit)))
	}
	return ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func exportKey(dir datadir.Dir, folder string, visit func(string, *os.File) error) error {
	release, err := hold(dir.Path(folder))
	if err != nil {
		return err
	}
	defer release()
	export := func(name string) error {
		file, err := os.Open(dir.Path(folder, name))
		if err != nil {
			return ignoreMissing(err)
		}
		defer file.Close()
		return visit(path.Join(folder, name), file)
	}
	// The manifests come first, since all that they name is there by then, and is being held.
	for _, name := range manifestFiles {
		if err := export(name); err != nil {
			return err
		}
	}
	// The steps come before the contents for the same reason.
	for _, inside := range []string{historyFolder, "."} {
		entries, err := os.ReadDir(dir.Path(folder, inside))
		for _, entry := range entries {
			if err == nil && !entry.IsDir() && !slices.Contains(manifestFiles, entry.Name()) && !strings.HasPrefix(entry.Name(), ".") {
				err = export(path.Join(inside, entry.Name()))
			}
		}
		if ignoreMissing(err) != nil {
			return err
		}
	}
	return nil
}
