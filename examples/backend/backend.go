package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/countersign/countersign/backends"
)

// backend keeps each sandbox in a folder of its own, named after the sandbox's ID.
type backend struct {
	settings backends.Settings
	python   string
}

func newBackend(settings backends.Settings) (backends.Backend, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("the folder backend needs Linux")
	}
	for name := range settings.Options {
		if name != "python" {
			return nil, fmt.Errorf("the option %q is unknown: the only one is python", name)
		}
	}
	return &backend{settings, cmp.Or(settings.Options["python"], "python3")}, os.MkdirAll(settings.Dir, 0o700)
}

func (b *backend) folder(id string) string { return filepath.Join(b.settings.Dir, url.PathEscape(id)) }

func (b *backend) Resolve(context.Context) (backends.Image, error) {
	_, err := exec.LookPath(b.python)
	return backends.Image{Languages: []string{"python"}, Workspace: "a folder of its own"}, err
}

// Packages lists none. The list only describes the profile to a model.
func (b *backend) Packages(context.Context) ([]string, error) { return nil, nil }

func (b *backend) Create(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := b.Remove(ctx, spec.ID); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(b.folder(spec.ID), "workspace"), 0o700); err != nil {
		return nil, err
	}
	return b.Attach(ctx, spec)
}

func (b *backend) Attach(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	dir := b.folder(spec.ID)
	// If a worker crashed during a block, nothing reads that block's output or enforces its time limit any more.
	if err := killProcesses(ctx, dir); err != nil {
		return nil, err
	}
	workspace, err := os.OpenRoot(filepath.Join(dir, "workspace"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, backends.ErrLost
	} else if err != nil {
		return nil, err
	}
	return &sandbox{backend: b, dir: dir, workspace: workspace}, nil
}

func (b *backend) Remove(ctx context.Context, id string) error {
	if err := killProcesses(ctx, b.folder(id)); err != nil {
		return err
	}
	return os.RemoveAll(b.folder(id))
}

func (b *backend) List(context.Context) (ids []string, err error) {
	entries, err := os.ReadDir(b.settings.Dir)
	for _, entry := range entries {
		if id, err := url.PathUnescape(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}
