package patch

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/tree"
)

func TestGitAppliesEachKindOfChange(t *testing.T) {
	git, random := testenv.Tool(t, "git"), rand.New(rand.NewPCG(1, 2))
	lines := []string{"a\n", "b\n", "c\r\n", "\n", "-- d\n", "caf\xe9\n", "\\ e\n", "no end"}
	stored := map[string]string{}
	version := func() tree.Entry {
		var contents string
		switch random.IntN(8) {
		case 0:
			return tree.Entry{}
		case 1:
			return tree.Entry{Kind: tree.Link, Target: tree.Name(fmt.Sprint("target", random.IntN(2)))}
		case 2:
			for range random.IntN(300) {
				contents += string([]byte{0, byte(random.Uint32())})
			}
		default:
			for range random.IntN(3) * random.IntN(20) {
				contents += lines[random.IntN(len(lines))]
			}
		}
		hash := fmt.Sprintf("%x", sha256.Sum256([]byte(contents)))
		stored[hash] = contents
		return tree.Entry{Kind: tree.File, Mode: []fs.FileMode{0o644, 0o755}[random.IntN(2)], Size: int64(len(contents)), SHA256: hash}
	}
	dir := t.TempDir()
	var text bytes.Buffer
	w := Writer{To: bufio.NewWriter(&text), Binary: true, Open: func(e tree.Entry) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(stored[e.SHA256])), nil
	}}
	want := map[string]tree.Entry{}
	for n := range 600 {
		name, old, now := fmt.Sprint(n, []string{"", " with space", "\"\t\n\\", "é\xff"}[n%4]), version(), version()
		switch old.Kind {
		case tree.Link:
			require.NoError(t, os.Symlink(string(old.Target), filepath.Join(dir, name)))
		case tree.File:
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(stored[old.SHA256]), old.Mode))
		}
		if want[name] = now; old != now {
			require.NoError(t, w.File(name, old, now))
		}
	}
	require.NoError(t, w.To.Flush())
	apply := exec.Command(git, "apply", "--whitespace=nowarn")
	apply.Dir, apply.Stdin = dir, &text
	output, err := apply.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for name, e := range want {
		info, err := os.Lstat(filepath.Join(dir, name))
		switch e.Kind {
		case tree.File:
			contents, err := os.ReadFile(filepath.Join(dir, name))
			require.NoError(t, err)
			require.Equal(t, stored[e.SHA256], string(contents), name)
			assert.Equal(t, e.Mode&0o100, info.Mode()&0o100, name)
		case tree.Link:
			target, _ := os.Readlink(filepath.Join(dir, name))
			assert.Equal(t, string(e.Target), target, name)
		default:
			assert.ErrorIs(t, err, fs.ErrNotExist, name)
		}
	}
}
