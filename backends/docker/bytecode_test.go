package docker_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestAnImageWithNoBytecodeGetsIt(t *testing.T) {
	t.Parallel()
	b := newBox(t, "")
	if b.Run("python", "import json, os; exit(os.path.exists(json.__cached__))").ExitCode == 1 {
		b.Must("sh", "test ! -e /.countersign/bytecode")
		return
	}
	const compiles = `import sys
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and str(args[1]).endswith(".py") and compiled.append(args[1]))
import argparse, json, decimal
print(compiled)`
	testenv.Eventually(t, "importing compiles nothing", func() bool { return b.Must("python", compiles) == "[]\n" })
	r := b.Run("sh", `touch "$SANDBOX_BYTECODE/planted"`)
	assert.Contains(t, r.Stderr, "Read-only file system")
	assert.Regexp(t, `File "/usr/.*/json/decoder.py", line \d+, in raw_decode\n +\w`, b.Run("python", "import json; json.loads('{')").Stderr)
	b.Write("argparse.py", "print('mine')")
	assert.Equal(t, "mine\n", b.Must("python", "import argparse"))
}

func TestNoBytecodeIsKeptThatWasCutShort(t *testing.T) {
	t.Parallel()
	b := newBox(t, "")
	script, err := os.ReadFile("bytecode.py")
	require.NoError(t, err)
	b.Write("compile.py", string(script))
	b.Write("library/large.py", "text = '"+strings.Repeat("x", 100_000)+"'")
	const compile = "python -I -S compile.py /tmp/compiled /workspace/library; find /tmp/compiled -name '*.pyc'"
	assert.Empty(t, b.Must("sh", "ulimit -f 8; "+compile), "a limit on a file's size stands in for a full disk")
	assert.Contains(t, b.Must("sh", compile), "large")
}
