package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"

	"github.com/countersign/countersign/internal/awake"
)

// abilities is what an engine says of itself.
type abilities struct {
	info    system.Info
	version types.Version
}

func (e *Engine) readAbilities(ctx context.Context) (a abilities, err error) {
	ctx, cancel := awake.WithTimeout(ctx, engineTimeout)
	defer cancel()
	if a.version, err = e.client.ServerVersion(ctx); err == nil {
		a.info, err = e.client.Info(ctx)
	}
	if err != nil {
		return a, e.wrapError("ask what the engine supports", err)
	}
	e.known.Store(&a)
	return a, nil
}

// abilities returns what the engine last said, and asks only if it has not yet.
func (e *Engine) abilities(ctx context.Context) (abilities, error) {
	if a := e.known.Load(); a != nil {
		return *a, nil
	}
	return e.readAbilities(ctx)
}

// Version checks that the engine answers and can hold sandboxes, and describes it.
func (e *Engine) Version(ctx context.Context) (string, error) {
	a, err := e.readAbilities(ctx)
	if err != nil {
		return "", err
	}
	features := []string{"API " + e.client.ClientVersion(), a.version.Os + "/" + a.version.Arch, "cgroup v" + a.info.CgroupVersion}
	for _, option := range []string{"rootless", "userns", "apparmor", "selinux"} {
		if a.has(option) {
			features = append(features, option)
		}
	}
	return fmt.Sprintf("Docker %s (%s) at %s", a.version.Version, strings.Join(features, ", "), e.client.DaemonHost()), a.check()
}

func (a abilities) has(securityOption string) bool {
	return slices.ContainsFunc(a.info.SecurityOptions, func(option string) bool { return strings.HasPrefix(option, "name="+securityOption) })
}

// check refuses an engine that cannot keep the promises. Some would only warn, and run a container without its limits.
func (a abilities) check() error {
	if slices.ContainsFunc(a.version.Components, func(c types.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") }) {
		return fmt.Errorf("the engine is Podman %s, which is not supported: it ends a sandbox's input when Countersign disconnects, "+
			"so any restart would throw away approved blocks that are running; use Docker, which can also run rootless", a.version.Version)
	} else if strings.HasPrefix(a.info.DockerRootDir, "/var/snap/docker/") && a.has("apparmor") {
		return errors.New("the engine is Docker's snap, whose confinement lets no container start with no-new-privileges: " +
			"remove it with `snap remove docker`, which deletes its images and volumes, and install the package docker.io or docker-ce")
	} else if a.info.OSType == "windows" {
		return errors.New("the engine runs Windows containers: switch it to Linux containers")
	}
	var missing []string
	for _, limit := range []struct {
		works bool
		name  string
	}{{a.info.MemoryLimit, "memory"}, {a.info.PidsLimit, "pids"}, {a.info.CPUCfsQuota, "cpu"}} {
		if !limit.works {
			missing = append(missing, limit.name)
		}
	}
	remedy := "enable them on the kernel's command line, as with cgroup_enable=memory"
	switch {
	case len(missing) == 0:
		return nil
	case a.has("rootless") && a.info.CgroupVersion == "1":
		remedy = "a rootless engine needs cgroup v2, so boot with systemd.unified_cgroup_hierarchy=1"
	case a.has("rootless"):
		remedy = "put `Delegate=cpu memory pids` under [Service] with `sudo systemctl edit user@.service`, and log in again"
	}
	return fmt.Errorf("the engine (cgroup v%s) cannot limit a sandbox, since it lacks the cgroup controllers %s: %s", a.info.CgroupVersion, strings.Join(missing, ", "), remedy)
}

// explainTrial gives the likely cause of a trial sandbox's failure, if its image is for another processor.
func (a abilities) explainTrial(err error, name, architecture string) error {
	if err == nil || architecture == a.version.Arch {
		return err
	}
	return fmt.Errorf("the image %s is for %s, and no sandbox of it works on this engine, which is %s: run `docker pull --platform linux/%[3]s %[1]s`", name, architecture, a.version.Arch)
}

// folderRemedy says how to let sandboxes use a host folder.
func (a abilities) folderRemedy(folder string) string {
	if a.has("selinux") {
		return fmt.Sprintf("the engine uses SELinux, so label it with `chcon -R -t container_file_t %q`, and check its mode", folder)
	}
	return "check its mode, and that the engine is on this machine and may share that folder"
}
