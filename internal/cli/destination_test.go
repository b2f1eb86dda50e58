package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/tree"
)

// localFolder makes a folder with the given files. A text that starts with "->" makes a link.
func localFolder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		local := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(local), 0o755))
		if target, isLink := strings.CutPrefix(text, "->"); isLink {
			require.NoError(t, os.Symlink(target, local))
		} else {
			require.NoError(t, os.WriteFile(local, []byte(text), 0o600))
		}
	}
	return dir
}

// filesIn is the reverse of localFolder.
func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if target, linkErr := os.Readlink(filepath.Join(dir, name)); linkErr == nil {
			files[name] = "->" + target
		} else if data, fileErr := os.ReadFile(filepath.Join(dir, name)); fileErr == nil {
			files[name] = string(data)
		}
		return err
	}))
	return files
}

const downloadedAt = 1_600_000_000_123_456_789

func download(t *testing.T, to *destination, files map[string]string) error {
	for name, text := range files {
		entry := tree.Attributes{Modified: downloadedAt, Executable: true}.File(name, int64(len(text)))
		if target, isLink := strings.CutPrefix(text, "->"); isLink {
			entry = tree.Entry{Name: entry.Name, Kind: tree.Link, Target: tree.Name(target)}
		}
		require.NoError(t, to.hold(entry, strings.NewReader(text)))
	}
	_, err := to.save()
	return err
}

func TestADownloadWritesNothingIfAnyFileDiffers(t *testing.T) {
	for name, c := range map[string]struct{ local, arrives map[string]string }{
		"the same size":       {map[string]string{"z": "mine"}, map[string]string{"z": "ours"}},
		"an empty file":       {map[string]string{"z": ""}, map[string]string{"z": "ours"}},
		"a file over a link":  {map[string]string{"z": "->y", "y": "same"}, map[string]string{"z": "same"}},
		"a link over a file":  {map[string]string{"z": "mine"}, map[string]string{"z": "->a"}},
		"another link":        {map[string]string{"z": "->y"}, map[string]string{"z": "->a"}},
		"over a folder":       {map[string]string{"z/f": "mine"}, map[string]string{"z": "ours"}},
		"under a file's name": {map[string]string{"z": "mine"}, map[string]string{"z/f": "ours"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := localFolder(t, c.local)
			c.arrives["a"] = "new"
			err := download(t, &destination{dir: dir}, c.arrives)
			assert.ErrorContains(t, err, "differs from 1 file here ("+filepath.Join(dir, "z"))
			assert.ErrorContains(t, err, "--force")
			assert.Equal(t, c.local, filesIn(t, dir))
		})
	}
}

func TestADownloadCannotReachAFileThroughItsOwnLink(t *testing.T) {
	dir := localFolder(t, map[string]string{"real/f": "mine"})
	require.Error(t, download(t, &destination{dir: dir}, map[string]string{"link": "->real", "link/f": "ours"}))
	assert.Equal(t, "mine", filesIn(t, dir)["real/f"])
}

func TestADownloadAddsToWhatIsTheSameAndReplacesByForce(t *testing.T) {
	dir := localFolder(t, map[string]string{"same": "1", "link": "->same", "other": "2"})
	require.NoError(t, download(t, &destination{dir: dir}, map[string]string{"same": "1", "link": "->same", "d/new": "3"}))
	info, err := os.Stat(filepath.Join(dir, "same"))
	require.NoError(t, err)
	assert.Equal(t, []any{fs.FileMode(0o700), int64(downloadedAt)}, []any{info.Mode(), info.ModTime().UnixNano()})

	require.NoError(t, download(t, &destination{dir: dir, force: true}, map[string]string{"same": "4", "link": "5"}))
	assert.Equal(t, map[string]string{"same": "4", "link": "5", "other": "2", "d/new": "3"}, filesIn(t, dir))
}
