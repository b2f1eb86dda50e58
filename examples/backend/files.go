package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/countersign/countersign/backends"
)

// Put writes a temporary file and renames it, so that a failure leaves any older file whole.
func (s *sandbox) Put(_ context.Context, name string, size int64, contents io.Reader) error {
	temporary := ".upload-" + rand.Text()
	file, err := s.workspace.Create(temporary)
	if err != nil {
		return fileError(err)
	}
	defer s.workspace.Remove(temporary) //nolint:errcheck // it is gone after the rename
	_, err = io.CopyN(file, contents, size)
	if err := errors.Join(err, s.keepAttributes(temporary, contents), file.Close()); err != nil {
		return fileError(err)
	}
	if err := s.workspace.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return fileError(err)
	}
	return fileError(s.workspace.Rename(temporary, name))
}

// keepAttributes gives an upload the executable bit and the time that it came with.
func (s *sandbox) keepAttributes(name string, contents io.Reader) error {
	source, ok := contents.(fs.File)
	if !ok {
		return nil
	}
	info, err := source.Stat()
	if err == nil && info.ModTime().UnixNano() != 0 {
		err = s.workspace.Chtimes(name, info.ModTime(), info.ModTime())
	}
	if err != nil {
		return err
	}
	return s.workspace.Chmod(name, info.Mode().Perm())
}

func (s *sandbox) Get(_ context.Context, name string) (io.ReadCloser, int64, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := s.workspace.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, fileError(err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, 0, fmt.Errorf("%w: %q is not a plain file", backends.ErrRefused, name)
	}
	return file, info.Size(), nil
}

// Files leaves out whatever it cannot read.
func (s *sandbox) Files(ctx context.Context) (files []backends.File, err error) {
	err = fs.WalkDir(s.workspace.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if file, err := s.describe(ctx, name); err == nil {
				files = append(files, file)
			}
		}
		return ctx.Err()
	})
	return files, err
}

func (s *sandbox) describe(ctx context.Context, name string) (backends.File, error) {
	contents, _, err := s.Get(ctx, name)
	if err != nil {
		return backends.File{}, err
	}
	defer contents.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, contents)
	return backends.File{Name: name, Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

// listChanges fills in the files that are new, different or gone.
func (s *sandbox) listChanges(o *backends.Outcome, before []backends.File) {
	sizes, exists := map[string]int64{}, map[string]bool{}
	for _, f := range before {
		sizes[f.Name] = f.Size
	}
	files, _ := s.Files(context.Background()) // it fails only if its context ends
	for _, f := range files {
		exists[f.Name] = true
	}
	written := slices.DeleteFunc(files, func(f backends.File) bool { return slices.Contains(before, f) })
	o.ListChanges(written, sizes, func(name string) bool { return exists[name] })
}

// fileError turns an error into one that the worker knows. A link out of the workspace is among those refused.
func fileError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return backends.ErrNoFile
	case errors.Is(err, syscall.ENOSPC):
		return backends.ErrNoSpace
	}
	return fmt.Errorf("%w: %w", backends.ErrRefused, err)
}
