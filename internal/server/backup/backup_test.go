package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir"
)

func TestABackupComesBackWholeOrNotAtAll(t *testing.T) {
	root := t.TempDir()
	dir, file := datadir.Dir(filepath.Join(root, "data")), filepath.Join(root, "backup.tar.gz")
	require.ErrorContains(t, Write(t.Context(), dir, file, true), "is not a data directory")
	require.NoError(t, dir.Create())
	for _, name := range []string{"keys/signing.key", "server.json", "temporal/admin.pem", "../elsewhere.toml"} {
		require.NoError(t, datadir.WriteFile(dir.Path(name), []byte(name)))
	}
	require.NoError(t, os.Symlink(dir.Path("../elsewhere.toml"), dir.Path("countersign.toml")))
	require.ErrorContains(t, Write(t.Context(), dir, dir.Path("keys", "b"), true), "inside the data directory")
	require.NoError(t, Write(t.Context(), dir, file, true))
	require.ErrorContains(t, Write(t.Context(), dir, file, true), "never overwrites")
	require.ErrorContains(t, Restore(file, dir), "is not empty")
	assert.FileExists(t, dir.Path("keys/signing.key"))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	archive := func(headers ...tar.Header) []byte {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		writer := tar.NewWriter(packer)
		for _, header := range headers {
			header.Size = int64(len(header.Uname))
			require.NoError(t, writer.WriteHeader(&header))
			_, _ = writer.Write([]byte(header.Uname))
		}
		require.NoError(t, errors.Join(writer.Close(), packer.Close()))
		return packed.Bytes()
	}
	format := tar.Header{Name: "format", Uname: "1"}
	restored := datadir.Dir(filepath.Join(root, "restored"))
	for name, data := range map[string][]byte{
		"empty": nil, "text": []byte("hello"), "cut short": whole[:len(whole)-3], "another archive": archive(tar.Header{Name: "a"}),
		"a way out": archive(format, tar.Header{Name: "../out"}), "a link": archive(format, tar.Header{Name: "keys", Typeflag: tar.TypeSymlink, Linkname: root}),
		"a newer format": archive(tar.Header{Name: "format", Uname: "99"}, tar.Header{Name: "a"}),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(root, "bad"), data, 0o600))
		require.Error(t, Restore(filepath.Join(root, "bad"), restored), name)
		left, _ := os.ReadDir(string(restored))
		assert.Empty(t, left, name)
	}
	assert.NoFileExists(t, filepath.Join(root, "out"))

	require.NoError(t, Restore(file, restored))
	names, err := list(restored)
	require.NoError(t, err)
	assert.Equal(t, []string{"format", "countersign.toml", "keys/signing.key"}, names)
	assert.NoFileExists(t, restored.Path("server.json"))
	text, _ := os.ReadFile(restored.Path("countersign.toml"))
	assert.Equal(t, "../elsewhere.toml", string(text))
}
