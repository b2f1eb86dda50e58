package datadir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFind(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	for _, c := range []struct{ path, xdg, want string }{
		{"/a/../b", "/xdg", "/b"},
		{"", "/xdg", "/xdg/countersign"},
		{"", "", "/home/ann/.local/share/countersign"},
		{"", "relative", "/home/ann/.local/share/countersign"},
	} {
		t.Setenv("XDG_DATA_HOME", c.xdg)
		d, err := Find(c.path)
		require.NoError(t, err)
		require.Equal(t, Dir(c.want), d)
	}
}

func TestLock(t *testing.T) {
	d := Dir(filepath.Join(t.TempDir(), "new"))
	require.ErrorIs(t, d.Check(), fs.ErrNotExist)
	require.False(t, d.InUse())

	unlock, err := d.Lock()
	require.NoError(t, err)
	announced := Server{Address: "http://a.test", PID: 1}
	require.NoError(t, d.Announce(announced))
	_, err = d.Lock()
	require.ErrorIs(t, err, ErrInUse)
	server, up := d.Server()
	require.True(t, up)
	require.Equal(t, announced, server)

	unlock()
	_, up = d.Server()
	require.False(t, up)
	unlock, err = d.Lock()
	require.NoError(t, err)
	defer unlock()
	_, up = d.Server()
	require.False(t, up, "the last server's addresses are not the next one's")
}

func TestOtherFormatsAreRefused(t *testing.T) {
	for contents, problem := range map[string]string{"2\n": "upgrade countersign", "": "format number"} {
		d := Dir(t.TempDir())
		require.NoError(t, WriteFile(d.Path("format"), []byte(contents)))
		_, err := d.Lock()
		require.ErrorContains(t, err, problem)
	}
}

func TestWriteFileLeavesOnePrivateFile(t *testing.T) {
	d := Dir(t.TempDir())
	require.NoError(t, os.WriteFile(d.Path("a"), []byte("older"), 0o644))
	require.NoError(t, WriteFile(d.Path("a"), []byte("new")))
	entries, err := os.ReadDir(d.Path())
	require.NoError(t, err)
	require.Len(t, entries, 1)
	info, err := entries[0].Info()
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
	require.EqualValues(t, len("new"), info.Size())
}
