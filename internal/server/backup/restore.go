package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/datadir"
)

// Restore fills a data directory from a backup. It must be empty, or hold only what an interrupted restore left.
// If it fails, the directory is left empty.
func Restore(source string, dir datadir.Dir) (err error) {
	file, err := os.Open(source)
	if err != nil {
		return fmt.Errorf("read the backup: %w", err)
	}
	defer file.Close()
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w: name another with --data", err)
	}
	unlock, err := datadir.LockFolder(string(dir), datadir.TryExclusive)
	if err != nil {
		return fmt.Errorf("%s is being restored by another process (%w): wait for that", dir, err)
	}
	defer unlock()
	existing, err := contents(dir)
	if err != nil {
		return err
	}
	if len(existing) > 0 && !errors.Is(dir.Check(), datadir.ErrPartlyRestored) {
		return fmt.Errorf("%s is not empty, and a restore never overwrites files: move it aside, or name a new directory with --data", dir)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, cmp.Or(empty(dir), os.RemoveAll(dir.Path(formatFile))))
		}
	}()
	if err := cmp.Or(datadir.WriteFile(dir.Path(formatFile), []byte(datadir.Restoring)), empty(dir)); err != nil {
		return fmt.Errorf("restore %s: %w", source, err)
	}
	format, err := unpack(file, dir)
	if _, local := errors.AsType[*fs.PathError](err); local {
		return fmt.Errorf("restore %s: %w", source, err)
	}
	if err != nil {
		return fmt.Errorf("%s is not a whole backup (%w): give a file that `countersign backup` wrote", source, err)
	}
	if err := datadir.WriteFile(dir.Path(formatFile), format); err != nil {
		return err
	}
	return dir.Check()
}

// empty removes everything but the format file.
func empty(dir datadir.Dir) error {
	found, err := contents(dir)
	for _, entry := range found {
		if entry.Name() != formatFile {
			err = errors.Join(err, os.RemoveAll(dir.Path(entry.Name())))
		}
	}
	return err
}

func contents(dir datadir.Dir) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(string(dir))
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" || strings.HasPrefix(e.Name(), ".new-") }), err
}

// unpack writes every file except the format file, whose contents it returns.
func unpack(file io.Reader, dir datadir.Dir) (format []byte, err error) {
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(unpacked)
	first, err := archive.Next()
	if err != nil || first.Name != formatFile || first.Size > 64 {
		return nil, cmp.Or(err, errors.New("it does not start with a format number"))
	}
	format, err = io.ReadAll(archive)
	if err != nil {
		return nil, err
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, unpacked) // to reach the checksum
			return format, err
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg || !fs.ValidPath(header.Name) || header.Name == formatFile || header.Name == "." {
			return nil, fmt.Errorf("it holds %.100q, which no backup does", header.Name)
		}
		if err := datadir.WriteFrom(dir.Path(header.Name), archive); err != nil {
			return nil, err
		}
	}
}
