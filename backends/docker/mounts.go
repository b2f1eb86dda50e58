package docker

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/config"
)

// checkMounts refuses a mount that would give a sandbox an engine's socket or
// Countersign's own keys. A socket can be connected to even through a read-only mount.
func (b *backend) checkMounts() error {
	mounts := b.profile.Mounts
	if b.profile.WorkDir != "" { // a session's name can select any folder in work_dir, so all of it is checked
		mounts = append(slices.Clone(mounts), config.Mount{Source: b.profile.WorkDir})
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
	for _, file := range b.options.SecretFiles {
		forbidden[file] = "a credential"
	}
	for _, m := range mounts {
		source := resolveLinks(m.Source)
		if info, err := os.Stat(source); err == nil && info.Mode()&(fs.ModeSocket|fs.ModeDevice) != 0 {
			return fmt.Errorf("the mount of %s is a socket or device: remove it from the profile", m.Source)
		}
		for path, what := range forbidden {
			if filepath.IsAbs(path) && (config.Within(resolveLinks(path), source) || config.Within(source, resolveLinks(path))) {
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

// makeWorkDir makes a sandbox's host folder, for the user that will run in it.
func makeWorkDir(dir string, uid, gid int) error {
	err := os.MkdirAll(dir, 0o755)
	if err == nil && os.Getuid() == 0 {
		err = os.Lchown(dir, uid, gid)
	}
	if err != nil {
		return fmt.Errorf("make the work directory: %w", err)
	}
	return nil
}
