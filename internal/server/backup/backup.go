// Package backup copies a data directory into one file, while it is in use, and back out.
package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/workspace"
)

// formatFile comes first in a backup, and is restored last, so that a partial restore is not taken for a data directory.
const formatFile = datadir.FormatFile

// excluded matches the files in a data directory that are not backed up, because a later process does not need them.
var excluded = regexp.MustCompile(`^(lock|drain|server\.json|tokens\.lock|run\.log.*|cache|checkpoints|local|backends|marker|temporal\.new|temporal\.before-[^/]*|temporal/admin\.pem|lost\+found|.*\.db-(wal|shm)|(.*/)?\.new-.*)$`)

var databases = regexp.MustCompile(`^(temporal/)?[a-z]+\.db$`)

// Write saves the directory, with its databases as they were at one instant, in a new file that only its owner can read.
func Write(ctx context.Context, dir datadir.Dir, target string, withCheckpoints bool) error {
	if err := dir.CheckExists(); err != nil {
		return err
	}
	if _, err := os.Lstat(target); err == nil {
		return fmt.Errorf("%s exists, and a backup never overwrites a file: choose a new name", target)
	}
	if within(string(dir), filepath.Dir(target)) {
		return fmt.Errorf("%s is inside the data directory, and would be lost with it: choose another place", target)
	}
	scratch, err := os.MkdirTemp(filepath.Dir(target), ".countersign-backup-")
	if err != nil {
		return fmt.Errorf("the folder of %s cannot be written to (%w): choose another", target, errors.Unwrap(err))
	}
	defer os.RemoveAll(scratch)

	names, err := list(dir)
	if err != nil {
		return err
	}
	sources, copies := map[string]string{}, map[string]string{}
	for i, name := range names {
		sources[name] = dir.Path(name)
		if databases.MatchString(name) {
			sources[name] = filepath.Join(scratch, strconv.Itoa(i))
			copies[dir.Path(name)] = sources[name]
		}
	}
	if err := sqlitedb.CopyAll(ctx, copies); err != nil {
		return fmt.Errorf("copy the databases: %w", err)
	}
	draft := filepath.Join(scratch, "archive")
	err = pack(draft, func(archive *tar.Writer) error {
		for _, name := range names {
			if err := cmp.Or(context.Cause(ctx), add(archive, name, sources[name])); err != nil {
				return err
			}
		}
		if !withCheckpoints {
			return nil
		}
		return workspace.Export(dir, func(name string, file *os.File) error {
			return cmp.Or(context.Cause(ctx), addOpen(archive, name, file))
		})
	})
	if err != nil {
		return fmt.Errorf("write the backup: %w", err)
	}
	return datadir.Rename(draft, target)
}

func within(dir, path string) bool {
	outer, _ := os.Stat(dir)
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	for ; ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(outer, info) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}

// list names the files to save. It follows symbolic links.
func list(dir datadir.Dir) ([]string, error) {
	names := []string{formatFile}
	var visit func(folder string, depth int) error
	visit = func(folder string, depth int) error {
		entries, err := os.ReadDir(dir.Path(folder))
		if depth > 32 {
			return fmt.Errorf("%s has folders too deep, or a link that loops: move them out", dir)
		}
		for _, entry := range entries {
			name := path.Join(folder, entry.Name())
			if name == formatFile || excluded.MatchString(name) {
				continue
			}
			info, statErr := os.Stat(dir.Path(name))
			if statErr != nil {
				return statErr
			}
			if info.IsDir() {
				err = cmp.Or(err, visit(name, depth+1))
			} else if info.Mode().IsRegular() {
				names = append(names, name)
			}
		}
		return err
	}
	err := visit("", 0)
	return names, err
}

func pack(target string, fill func(*tar.Writer) error) error {
	file, err := os.OpenFile(target, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	packer, _ := gzip.NewWriterLevel(file, gzip.BestSpeed)
	archive := tar.NewWriter(packer)
	if err := fill(archive); err != nil {
		return err
	}
	return errors.Join(archive.Close(), packer.Close(), file.Sync())
}

func add(archive *tar.Writer, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	return addOpen(archive, name, file)
}

func addOpen(archive *tar.Writer, name string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o600, ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, info.Size())
	return err
}
