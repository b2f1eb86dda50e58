package code

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecode(t *testing.T) {
	for name, data := range map[string]string{
		"clean":     "é\n😀",
		"marks":     "\ufeff\ufeffé\n😀",
		"CRLF":      "é\r\n😀",
		"CR":        "é\r😀",
		"UTF-16 LE": "\xff\xfe\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde",
		"UTF-16 BE": "\xfe\xff\x00\xe9\x00\n\xd8\x3d\xde\x00",
	} {
		text, err := Decode([]byte(data))
		require.NoError(t, err, name)
		require.Equal(t, "é\n😀", text, name)
	}
	text, err := Decode([]byte("\ufffd"))
	require.NoError(t, err)
	require.Equal(t, "\ufffd", text, "a replacement character that the file really holds")
}

func TestDecodeRefuses(t *testing.T) {
	for data, problem := range map[string]string{
		"a\r\ncaf\xe9":                     "line 2 is not UTF-8",
		"a\nb\n\x00":                       "line 3 holds a NUL",
		"a\x00b\x00":                       "UTF-16 without a byte-order mark",
		"\xff\xfea\x00b":                   "damaged UTF-16",
		"\xff\xfe\x3d\xd8a\x00":            "damaged UTF-16",
		"\xff\xfe\x00\x00\xe9\x00\x00\x00": "UTF-32",
		"\x00\x00\xfe\xff\x00\x00\x00\xe9": "UTF-32",
	} {
		_, err := Decode([]byte(data))
		require.ErrorContains(t, err, problem, "%q", data)
	}
}

func TestReadFile(t *testing.T) {
	dir := t.TempDir()
	path, contents := filepath.Join(dir, "a.py"), strings.Repeat("a", 2048)
	_, err := ReadFile(path, 2048)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	text, err := ReadFile(path, 2048)
	require.NoError(t, err)
	require.Equal(t, contents, text)

	_, err = ReadFile(path, 1024)
	require.EqualError(t, err, "read "+path+": it is larger than the limit of 1 KiB")
	_, err = ReadFile(dir, 1024)
	require.EqualError(t, err, "read "+dir+": is a directory")
}
