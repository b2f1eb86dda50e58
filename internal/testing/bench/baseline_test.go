package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/container"
	docker "github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"
	"github.com/stretchr/testify/require"
)

// unsafe is the baseline: the calls that AutoGen's Docker executor makes to the
// engine, with no approval, record or lock-down, and without its Python.
type unsafe struct {
	engine     *docker.Client
	id, folder string
}

func engine(b *testing.B) *docker.Client {
	c, err := docker.NewClientWithOpts(docker.FromEnv, docker.WithAPIVersionNegotiation())
	require.NoError(b, err)
	b.Cleanup(func() { c.Close() })
	return c
}

func startUnsafe(b *testing.B, engine *docker.Client, image string) *unsafe {
	u := &unsafe{engine: engine, folder: b.TempDir()}
	created, err := engine.ContainerCreate(b.Context(),
		&container.Config{Image: image, Entrypoint: []string{"/bin/sh"}, Tty: true, WorkingDir: "/workspace"},
		// AutoGen's has a bridge, which would only make it slower to start.
		&container.HostConfig{Binds: []string{u.folder + ":/workspace"}, NetworkMode: "none"}, nil, nil, "")
	require.NoError(b, err)
	u.id = created.ID
	b.Cleanup(u.remove)
	require.NoError(b, engine.ContainerStart(b.Context(), u.id, container.StartOptions{}))
	return u
}

func (u *unsafe) remove() {
	_ = u.engine.ContainerRemove(context.Background(), u.id, container.RemoveOptions{Force: true})
}

func (u *unsafe) run(ctx context.Context, code string) error { return u.runWith(ctx, "python", code) }

func (u *unsafe) runWith(ctx context.Context, command, code string) error {
	name := fmt.Sprintf("tmp_code_%x.py", sha256.Sum256([]byte(code)))
	if err := os.WriteFile(filepath.Join(u.folder, name), []byte(code), 0o644); err != nil {
		return err
	}
	exec, err := u.engine.ContainerExecCreate(ctx, u.id, container.ExecOptions{Cmd: []string{"timeout", "60", command, name}, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return err
	}
	attached, err := u.engine.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{})
	if err != nil {
		return err
	}
	defer attached.Close()
	var output bytes.Buffer
	if _, err := stdcopy.StdCopy(&output, &output, attached.Reader); err != nil {
		return err
	}
	ended, err := u.engine.ContainerExecInspect(ctx, exec.ID)
	if err == nil && ended.ExitCode != 0 {
		err = fmt.Errorf("the baseline exited with %d: %.500s", ended.ExitCode, &output)
	}
	return err
}
