package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
)

// buildTimeout bounds a build. Its container ends by itself after that long, even if this process has died.
const buildTimeout = 2 * time.Hour

// installScript installs its arguments. The operator's settings go in /dev/shm, which does not become part of the image.
const installScript = `set -e
if [ -n "$COUNTERSIGN_PIP_CONFIG" ]; then printf '%s\n' "$COUNTERSIGN_PIP_CONFIG" > /dev/shm/pip.conf; export PIP_CONFIG_FILE=/dev/shm/pip.conf; fi
cat > /dev/shm/ca.pem
if [ -s /dev/shm/ca.pem ]; then export PIP_CERT=/dev/shm/ca.pem; fi
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_NO_INPUT=1 PIP_USER=0
python=$(command -v python || command -v python3) || { echo "The image has no Python." >&2; exit 1; }
exec "$python" -m pip install "$@"`

// Build makes the image of a profile that lists packages. It writes pip's progress as it comes.
func (e *Engine) Build(ctx context.Context, p sandbox.Container, index PackageIndex, progress io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	base, err := e.ensureImage(ctx, p.BaseImage)
	if err != nil {
		return err
	}
	var mounts []mount.Mount
	for _, folder := range index.Folders { // a volume is no part of the image
		mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Target: folder})
	}
	// The container has the host's network, as pip there would, so that an index on loopback or behind a VPN is reached.
	created, err := e.client.ContainerCreate(ctx,
		&container.Config{Image: base.ID, Entrypoint: []string{"sleep", fmt.Sprint(int(buildTimeout.Seconds()))}},
		&container.HostConfig{NetworkMode: "host", AutoRemove: true, Mounts: mounts, SecurityOpt: []string{"no-new-privileges"}}, nil, nil, "")
	if err != nil {
		return e.wrapError("create the build's container", err)
	}
	defer e.client.ContainerRemove(context.WithoutCancel(ctx), created.ID, container.RemoveOptions{Force: true, RemoveVolumes: true}) //nolint:errcheck // it ends by itself
	if err := e.client.ContainerStart(ctx, created.ID, container.StartOptions{}); err != nil {
		return e.wrapError("start the build's container", err)
	}
	for _, folder := range index.Folders {
		if err := e.copyFolder(ctx, created.ID, folder); err != nil {
			return e.wrapError("copy in "+folder, err)
		}
	}
	if err := e.runPip(ctx, created.ID, p.Requirements, index, progress); err != nil {
		return err
	}
	// A sandbox sets its own entry point.
	options := container.CommitOptions{Reference: p.Image, Pause: true, Changes: []string{`ENTRYPOINT ["env"]`, `CMD ["sh"]`}}
	if _, err := e.client.ContainerCommit(ctx, created.ID, options); err != nil {
		return e.wrapError("save the image", err)
	}
	return nil
}

// copyFolder copies a folder to the same path in a container.
func (e *Engine) copyFolder(ctx context.Context, id, folder string) error {
	archive := tree.Pipe(func(w io.Writer) error {
		out := tar.NewWriter(w)
		return cmp.Or(out.AddFS(os.DirFS(folder)), out.Close())
	})
	defer archive.Close()
	return e.client.CopyToContainer(ctx, id, folder, archive, container.CopyToContainerOptions{})
}

// runPip runs pip as a second process, since the variables of a container's first become part of its image.
func (e *Engine) runPip(ctx context.Context, id string, requirements []string, index PackageIndex, progress io.Writer) error {
	process, err := e.client.ContainerExecCreate(ctx, id, container.ExecOptions{
		User: "0", Cmd: append([]string{"sh", "-c", installScript, "sh"}, requirements...),
		Env:         append([]string{"COUNTERSIGN_PIP_CONFIG=" + index.Config}, index.Env...),
		AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return e.wrapError("start pip", err)
	}
	attached, err := e.client.ContainerExecAttach(ctx, process.ID, container.ExecAttachOptions{})
	if err != nil {
		return e.wrapError("start pip", err)
	}
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()
	_, err = io.WriteString(attached.Conn, index.Certificates)
	if err = cmp.Or(err, attached.CloseWrite()); err == nil {
		_, err = stdcopy.StdCopy(progress, progress, attached.Reader)
	}
	for err = cmp.Or(context.Cause(ctx), err); err == nil; time.Sleep(50 * time.Millisecond) {
		var ended container.ExecInspect
		if ended, err = e.client.ContainerExecInspect(ctx, process.ID); err != nil || ended.Running {
			continue
		} else if ended.ExitCode != 0 {
			return fmt.Errorf("pip exited with code %d: check the packages' names, and that pip on this machine can reach its index", ended.ExitCode)
		}
		return nil
	}
	return e.wrapError("run pip", err)
}

// PackageIndex is how pip reaches the operator's packages. None of it is kept in the image.
type PackageIndex struct {
	// Env has pip's variables and those of a proxy, as NAME=VALUE.
	Env []string
	// Config is the text of a pip.conf, and Certificates that of a PEM file. Either may be empty.
	Config, Certificates string
	// Folders are those of this machine in which the settings tell pip to look, by their absolute paths.
	Folders []string
}
