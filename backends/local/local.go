// Package local runs blocks on the host, with no sandbox at all.
//
// It uses the guest as a child process, for the same time limits, output caps
// and results as elsewhere. The guest kills every process below it when the worker exits.
package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/sandbox"
)

// Options configure the backend.
type Options struct {
	Settings sandbox.Settings
	// Venv is the virtual environment that blocks run in. Empty makes one for each sandbox.
	Venv string
	// Dir holds a folder for each sandbox.
	Dir string
	// CacheDir keeps the guest, if it has to be built.
	CacheDir string
	Lease    time.Duration
	// AllowUnsandboxed is the operator's consent. Without it, the backend only cleans up.
	AllowUnsandboxed bool
}

type backend struct{ Options }

// New returns the backend for one profile.
func New(options Options) backends.Backend { return backend{options} }

// readyFile marks a folder whose Create finished.
const readyFile = "ready"

// folder returns a sandbox's folder. A colon in the ID would split PATH, so it becomes a plus sign, which no ID
// contains.
func (b backend) folder(id string) string {
	return filepath.Join(b.Dir, strings.ReplaceAll(id, ":", "+"))
}

// Workspace returns the workspace in a sandbox's folder, for a profile with no work_dir.
func Workspace(folder string) string { return filepath.Join(folder, "workspace") }

func (b backend) checkAllowed() error {
	if !b.AllowUnsandboxed {
		return fmt.Errorf("the profile %s runs code on the host, which only `countersign serve --allow-unsandboxed` does", b.Settings.Profile)
	}
	if runtime.GOOS != "linux" {
		return errors.New("the local backend needs Linux, to be sure of ending every process that a block starts: use Docker")
	}
	return nil
}

// python returns the interpreter of the profile's virtual environment or, without one, the interpreter that creates an
// environment for each sandbox.
func (b backend) python() string {
	if b.Venv != "" {
		return filepath.Join(b.Venv, "bin", "python")
	}
	return "python3"
}

func (b backend) runPython(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, b.python(), append([]string{"-I"}, args...)...)
	cmd.Env = hostEnvironment()
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.300s", b.python(), err, strings.TrimSpace(string(output)))
	}
	return string(output), nil
}

func (b backend) Resolve(ctx context.Context) (backends.Image, error) {
	if err := b.checkAllowed(); err != nil {
		return backends.Image{}, err
	}
	if _, err := exec.LookPath(b.python()); err != nil {
		return backends.Image{}, fmt.Errorf("%w: install Python, or name a virtual environment with venv in the profile", err)
	}
	if _, err := sandbox.Guest(ctx, runtime.GOARCH, b.CacheDir); err != nil {
		return backends.Image{}, err
	}
	// The workspace's path is not known yet, so a file name must be relative.
	image := backends.Image{}
	for language, command := range b.Settings.Commands {
		if _, err := exec.LookPath(command[0]); err == nil || language == "python" || slices.Contains(b.Settings.OwnLanguages, language) {
			image.Languages = append(image.Languages, language)
		}
	}
	slices.Sort(image.Languages)
	return image, nil
}

func (b backend) Packages(ctx context.Context) ([]string, error) {
	if err := b.checkAllowed(); err != nil || b.Venv == "" { // a new environment has only pip
		return nil, err
	}
	output, err := b.runPython(ctx, "-c", sandbox.ListPackages)
	return strings.Fields(output), err
}

func (b backend) Create(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := b.checkAllowed(); err != nil {
		return nil, err
	}
	if err := b.Remove(ctx, spec.ID); err != nil {
		return nil, err
	}
	dir := b.folder(spec.ID)
	for _, needed := range []string{b.workspace(spec), filepath.Join(dir, "run"), filepath.Join(dir, "home"), filepath.Join(dir, "tmp")} {
		if err := os.MkdirAll(needed, 0o700); err != nil {
			return nil, err
		}
	}
	if b.Venv == "" {
		if _, err := b.runPython(ctx, "-m", "venv", filepath.Join(dir, "venv")); err != nil {
			return nil, fmt.Errorf("make a virtual environment: %w", err)
		}
	}
	s, err := b.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	err = s.Init(ctx)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, readyFile), nil, 0o600)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (b backend) Attach(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := b.checkAllowed(); err != nil {
		return nil, err
	}
	for _, needed := range []string{filepath.Join(b.folder(spec.ID), readyFile), b.workspace(spec)} {
		if _, err := os.Stat(needed); errors.Is(err, fs.ErrNotExist) {
			return nil, backends.ErrLost
		}
	}
	killOrphans(b.folder(spec.ID))
	s, err := b.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return &reattachedSandbox{Sandbox: s}, nil
}

func (b backend) Remove(_ context.Context, id string) error { return RemoveFolder(b.folder(id)) }

// RemoveFolder deletes a sandbox's folder, whatever its blocks did to it, and ends their processes.
func RemoveFolder(dir string) error {
	killOrphans(dir)
	if os.RemoveAll(dir) == nil {
		return nil
	}
	// A block may have left folders that cannot be entered or changed.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

func (b backend) List(context.Context) ([]string, error) {
	entries, err := os.ReadDir(b.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []string
	for _, entry := range entries {
		ids = append(ids, strings.ReplaceAll(entry.Name(), "+", ":"))
	}
	return ids, err
}
