//go:build linux

package agent

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestTheHostKeepsItsReserveWhateverTheLimit(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=40m"); err != nil {
		testenv.Skip(t, "a small disk cannot be mounted: "+err.Error())
	}
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = root.Close(), syscall.Unmount(dir, 0) })
	d := newDisk([]protocol.Limit{{Setting: "workspace_size", Folders: []string{dir}, Bytes: 1 << 30, Files: 1000}})
	write := func(name string, size int) string {
		d.begin()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), make([]byte, size), 0o600))
		return d.check(false)
	}

	assert.Empty(t, write("fits", 30<<20))
	assert.Equal(t, syscall.ENOSPC, d.admitAllocation(filepath.Join(dir, "allocated"), 8<<20))
	assert.ErrorContains(t, d.admitFile(root, "upload", 8<<20, false), "nearly full")
	assert.Equal(t, outcome.HostReserve, write("too much", 8<<20))
	assert.Empty(t, write("to tidy up", 1<<10))
}
