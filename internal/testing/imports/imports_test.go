// Package imports tests which packages may import which.
package imports

import (
	"bytes"
	"encoding/json"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/countersign/countersign/"
	root   = "../../.."
)

// listed is a package without its tests.
type listed struct {
	ImportPath    string
	Imports, Deps []string
}

func list(t *testing.T) []listed {
	t.Helper()
	// Reading the sources tells go test's cache that the result depends on them.
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "testdata") {
			return filepath.SkipDir
		} else if err == nil && strings.HasSuffix(path, ".go") {
			_, err = parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		}
		return err
	}))
	cmd := exec.CommandContext(t.Context(), "go", "list", "-e", "-json=ImportPath,Imports,Deps", "./...")
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(cmd.Environ(), "GOOS=linux"), t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	var packages []listed
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p listed
		require.NoError(t, decoder.Decode(&p))
		packages = append(packages, p)
	}
	return packages
}

// under matches the given packages and those below them. "./" stands for the module.
func under(roots ...string) func(string) bool {
	return func(path string) bool {
		return slices.ContainsFunc(roots, func(root string) bool {
			return strings.HasPrefix(path+"/", strings.TrimSuffix(strings.Replace(root, "./", module, 1), "/")+"/")
		})
	}
}

func TestImports(t *testing.T) {
	guest := under("./internal/guest/main", "./internal/guest/agent", "./internal/guest/protocol", "./internal/guest/outcome", "./internal/guest/tree")
	packages := list(t)
	for _, rule := range []struct {
		name          string
		from, refused func(string) bool
		// ownCodeOnly follows imports through this module alone, since Temporal's SDK itself imports net and os.
		ownCodeOnly bool
	}{
		{name: "signals imports nothing of ours", from: under("./signals"), refused: under("./")},
		{name: "workflows reach no backend and no host state", from: under("./workflows"), refused: under("./backends", "./internal/runner", "./internal/temporal")},
		{name: "workflows reach no I/O through any package of ours", from: under("./workflows"), refused: under("os", "net", "syscall", "database/sql", "crypto/tls"), ownCodeOnly: true},
		{name: "payloads hold no I/O", from: under("./internal/payload"), refused: under("go.temporal.io", "net", "database/sql")},
		{name: "the runner knows nothing of Temporal", from: under("./internal/runner"), refused: under("go.temporal.io")},
		{name: "backends know nothing of Temporal", from: under("./backends"), refused: under("go.temporal.io")},
		{name: "the guest builds offline", from: guest, refused: func(path string) bool {
			host, _, _ := strings.Cut(path, "/")
			return strings.Contains(host, ".") && !guest(path)
		}},
		{
			name: "only the command links Temporal's server", refused: under("go.temporal.io/server"),
			from: func(path string) bool {
				return path != module+"internal/server" && !under("./internal/temporal/embedded", "./internal/cli", "./cmd")(path)
			},
		},
	} {
		t.Run(rule.name, func(t *testing.T) {
			checked := 0
			for _, p := range packages {
				if !rule.from(p.ImportPath) {
					continue
				}
				checked++
				reached := p.Deps
				if rule.ownCodeOnly {
					reached = p.Imports
					for _, own := range packages {
						if slices.Contains(p.Deps, own.ImportPath) {
							reached = slices.Concat(reached, own.Imports)
						}
					}
				}
				require.Empty(t, slices.DeleteFunc(slices.Clone(reached), func(path string) bool { return !rule.refused(path) }), p.ImportPath)
			}
			require.NotZero(t, checked, "the rule covers no package")
		})
	}
}

func TestInternalHasAtMostTwentyFolders(t *testing.T) {
	folders, err := os.ReadDir(filepath.Join(root, "internal"))
	require.NoError(t, err)
	require.LessOrEqual(t, len(folders), 20)
}
