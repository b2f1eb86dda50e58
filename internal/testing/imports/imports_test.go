// Package imports tests which packages may import which.
package imports

import (
	"bytes"
	"encoding/json"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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
	guest := under("./internal/guest", "./internal/outcome", "./internal/tree")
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

// layers is the order in docs/architecture.md. A package may import its own layer and those below it, and belongs to the
// longest name that covers it.
var layers = [][]string{
	{"cmd", "examples", "internal/testing"},
	{"internal/cli"},
	{"internal/server"},
	{"internal/service"},
	{"starter"},
	{"internal/client"},
	{"worker"},
	{"activities"},
	{"workflows"},
	{"internal/runner"},
	{"internal/audit", "internal/temporal", "internal/workspace", "internal/config", "internal/auth", "internal/payload"},
	{"backends"},
	{"internal/sandbox"},
	{"internal/egress"},
	{"internal/guest", "internal/"},
	{"internal/code"},
	{"internal/display", "internal/datadir", "internal/secret", "internal/logging", "internal/httpserver", "internal/retry"},
	{"signals", "internal/outcome", "internal/tree", "internal/apierror", "internal/awake", "internal/testing/testenv"},
}

// layerOf returns -1 for a package that has none. A name that ends in a slash covers that package alone.
func layerOf(path string) (layer int) {
	layer, longest := -1, ""
	for i, names := range layers {
		for _, name := range names {
			if (path+"/" == module+name || name[len(name)-1] != '/' && under("./"+name)(path)) && len(name) > len(longest) {
				layer, longest = i, name
			}
		}
	}
	return layer
}

func TestImportsPointDown(t *testing.T) {
	for _, p := range list(t) {
		require.NotEqual(t, -1, layerOf(p.ImportPath), "%s has no place in the layout", p.ImportPath)
		for _, imported := range p.Imports {
			if strings.HasPrefix(imported, module) {
				assert.GreaterOrEqual(t, layerOf(imported), layerOf(p.ImportPath), "%s imports %s", p.ImportPath, imported)
			}
		}
	}
}

func TestOnlyOneProtocolForEachClient(t *testing.T) {
	for _, p := range list(t) {
		if under("./internal/client", "./internal/server/mcp")(p.ImportPath) {
			assert.False(t, slices.ContainsFunc(p.Deps, under("go.temporal.io")), "%s speaks only HTTP", p.ImportPath)
		} else if under("./internal/cli")(p.ImportPath) {
			assert.False(t, slices.ContainsFunc(p.Imports, under("go.temporal.io", "./starter", "./internal/service", "./internal/temporal")), "the commands speak only HTTP")
		} else if under("./internal/server/api", "./internal/server/console")(p.ImportPath) {
			assert.False(t, slices.ContainsFunc(p.Imports, under("./internal/temporal", "./internal/server/fleet")), "%s only translates", p.ImportPath)
		}
	}
}
