package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/sandbox"
)

// checkMounts refuses a mount that would give a sandbox an engine's socket or
// Countersign's own keys. A socket can be connected to even through a read-only mount.
func (b *backend) checkMounts() error {
	mounts := b.profile.Mounts
	if b.profile.WorkDir != "" { // a session's name can select any folder in work_dir, so all of it is checked
		mounts = append(slices.Clone(mounts), sandbox.Mount{Source: b.profile.WorkDir})
	}
	if len(mounts) == 0 {
		return nil
	}
	home, _ := os.UserHomeDir()
	forbidden := map[string]string{b.options.DataDir: "Countersign's data directory"}
	for _, socket := range []string{
		strings.TrimPrefix(b.client.DaemonHost(), "unix://"),
		"/var/run/docker.sock", "/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman", "/run/crio", "/run/user",
		filepath.Join(home, ".docker"), "/proc",
	} {
		forbidden[socket] = "a way to a container engine"
	}
	for _, file := range *b.secretFiles.Load() {
		forbidden[file] = "a credential"
	}
	for _, m := range mounts {
		source := resolveLinks(m.Source)
		if info, err := os.Stat(source); err == nil && info.Mode()&(fs.ModeSocket|fs.ModeDevice) != 0 {
			return fmt.Errorf("the mount of %s is a socket or device: remove it from the profile", m.Source)
		}
		for path, what := range forbidden {
			if filepath.IsAbs(path) && (sandbox.Within(resolveLinks(path), source) || sandbox.Within(source, resolveLinks(path))) {
				return fmt.Errorf("the mount of %s would expose %s, which is %s: mount a narrower folder", m.Source, path, what)
			}
		}
	}
	return nil
}

// resolveLinks follows the links in as much of a path as exists.
func resolveLinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolveLinks(parent), filepath.Base(path))
	}
	return path
}

// makeWorkDir makes a sandbox's host folder, if it has one, for the user that will run in it.
func makeWorkDir(dir string) error {
	if dir == "" {
		return nil
	}
	err := os.MkdirAll(dir, 0o755)
	if err == nil && os.Getuid() == 0 {
		err = os.Lchown(dir, nobody, nobody)
	}
	if err != nil {
		return fmt.Errorf("make the work directory: %w", err)
	}
	return nil
}

// tryFolders has a trial sandbox look at the host's folders. A work_dir that it cannot write is an error. A mount is only
// a problem, since blocks may be meant to use what is further inside it.
func (b *backend) tryFolders(ctx context.Context, s *sandbox.Sandbox, engine abilities) (problems []string, err error) {
	paths := []protocol.Access{{Path: workspaceDir, Write: true}}
	for _, m := range b.profile.Mounts {
		paths = append(paths, protocol.Access{Path: m.Target, Write: m.Writable})
	}
	refused, err := s.Refused(ctx, paths)
	if slices.Contains(refused, paths[0]) && b.profile.WorkDir == "" {
		return nil, errors.New("a sandbox cannot write to its volumes, since this engine does not let their owner be set: use Docker Engine, or set checkpoints = false in the profile")
	} else if slices.Contains(refused, paths[0]) {
		return nil, fmt.Errorf("a sandbox cannot write to work_dir: %s", engine.folderRemedy(b.profile.WorkDir))
	}
	for i, m := range b.profile.Mounts {
		if slices.Contains(refused, paths[i+1]) {
			problems = append(problems, fmt.Sprintf("blocks, which run as another user, are refused the mount %s: %s", m, engine.folderRemedy(m.Source)))
			b.options.Log.Warn(problems[len(problems)-1], zap.String("profile", b.profile.Profile))
		}
	}
	return problems, err
}

// MountProblems says which of the profile's mounts blocks could not use when it was last resolved.
func (b *backend) MountProblems() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mountProblems
}
