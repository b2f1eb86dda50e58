package docker

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/sandbox"
)

func TestCheckMounts(t *testing.T) {
	// A socket's path must be short.
	dir, err := os.MkdirTemp("", "mounts")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Setenv("HOME", filepath.Join(dir, "home"))
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "state", "data"), 0o700))
	require.NoError(t, os.Symlink("state", filepath.Join(dir, "link")))
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	require.NoError(t, err)
	defer listener.Close()

	engine := NewEngine(Options{Address: "unix://" + filepath.Join(dir, "engine", "e.sock"), DataDir: filepath.Join(dir, "state", "data")})
	for source, problem := range map[string]string{
		"state/data": "data directory", "state": "data directory", "state/data/keys": "data directory", "link/data/keys": "data directory",
		"engine": "container engine", "home": "container engine", "s": "socket or device",
		"state/data2": "", "home/project": "",
	} {
		b := &backend{Engine: engine, profile: sandbox.Container{Mounts: []sandbox.Mount{{Source: filepath.Join(dir, source), Target: "/m"}}}}
		if err := b.checkMounts(); problem == "" {
			require.NoError(t, err, source)
		} else {
			require.ErrorContains(t, err, problem, source)
		}
	}
}

func TestGPURequests(t *testing.T) {
	gpu := [][]string{{"gpu"}}
	for gpus, want := range map[string][]container.DeviceRequest{
		"":           nil,
		"all":        {{Capabilities: gpu, Count: -1}},
		"2":          {{Capabilities: gpu, Count: 2}},
		"device=0,1": {{Capabilities: gpu, DeviceIDs: []string{"0", "1"}}},
	} {
		require.Equal(t, want, gpuRequests(gpus))
	}
}
