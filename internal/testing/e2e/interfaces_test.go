package e2e

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestNothingThatWasReleasedIsRemoved(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	today := testenv.Release{Source: repository, Executable: "countersign"}
	for kind, list := range map[string]func(*testing.T, testenv.Release) []string{
		"Go names": goNames, "Python names": pythonNames, "commands and flags": commandsAndFlags, "routes and JSON fields": routesAndFields, "config keys": configKeys,
	} {
		t.Run(kind, func(t *testing.T) {
			released, current := list(t, testenv.FirstRelease(t)), list(t, today)
			require.Greater(t, len(released), 30, "too few were found for the comparison to show anything")
			assert.Empty(t, slices.DeleteFunc(released, func(name string) bool { return slices.Contains(current, name) }), "these were released, and are gone")
		})
	}
}

// parsePackage returns the syntax of a folder's Go files, without its tests.
func parsePackage(t *testing.T, dir string) (files []*ast.File) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			require.NoError(t, err)
			files = append(files, file)
		}
	}
	return files
}

func tag(field *ast.Field, key string) string {
	if field.Tag == nil {
		return ""
	}
	name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get(key), ",")
	return name
}

// goNames lists what an outside program can name, with the JSON names of fields and the values of string constants.
// For signals and starter, whose signatures name no internal type, it lists the types as well.
func goNames(t *testing.T, release testenv.Release) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(release.Source), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		} else if entry.Name() == "internal" || entry.Name()[0] == '.' {
			return fs.SkipDir
		}
		add := func(owner string, name *ast.Ident, details ...any) {
			if name.IsExported() && (owner == "" || ast.IsExported(owner)) {
				names = append(names, fmt.Sprintln(dir, owner, name.Name, details))
			}
		}
		typeOf := func(expression ast.Expr) string {
			if dir == "signals" || dir == "starter" {
				return types.ExprString(expression)
			}
			return ""
		}
		for _, file := range parsePackage(t, filepath.Join(release.Source, dir)) {
			ast.Inspect(file, func(node ast.Node) bool {
				switch node := node.(type) {
				case *ast.FuncDecl:
					receiver := ""
					if node.Recv != nil {
						receiver = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")
					}
					add(receiver, node.Name, typeOf(node.Type))
				case *ast.ValueSpec:
					for i, name := range node.Names {
						add("", name)
						if i < len(node.Values) {
							if literal, ok := node.Values[i].(*ast.BasicLit); ok && literal.Kind == token.STRING {
								add("", name, literal.Value)
							}
						}
					}
				case *ast.TypeSpec:
					add("", node.Name)
					for _, member := range members(node.Type) {
						for _, name := range member.Names {
							add(node.Name.Name, name, tag(member, "json"), typeOf(member.Type))
						}
					}
				default:
					return file.Name.Name != "main"
				}
				return false
			})
		}
		return nil
	}))
	return names
}

// members returns a struct's fields or an interface's methods.
func members(definition ast.Expr) []*ast.Field {
	switch definition := definition.(type) {
	case *ast.StructType:
		return definition.Fields.List
	case *ast.InterfaceType:
		return definition.Methods.List
	}
	return nil
}

// pythonNames lists the public classes, with their fields, methods and parameters.
func pythonNames(t *testing.T, release testenv.Release) []string {
	output, err := exec.Command(testenv.Tool(t, "python3"), "-c", `import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    for top in ast.parse(path.read_text()).body:
        if isinstance(top, ast.Assign) and ast.unparse(top.targets[0]) == "__all__":
            for name in ast.literal_eval(top.value):
                print(path.relative_to(sys.argv[1]).parts[0].removesuffix(".py"), name)
        if isinstance(top, ast.ClassDef) and not top.name.startswith("_") and path.stem != "_transport":
            for member in top.body:
                if isinstance(member, ast.AnnAssign):
                    print(top.name, ast.unparse(member.target))
                elif hasattr(member, "args") and (member.name == "__init__" or not member.name.startswith("_")):
                    for position, parameter in [*enumerate(member.args.args), *(("", p) for p in member.args.kwonlyargs)]:
                        print(top.name, member.name, position, parameter.arg)`, filepath.Join(release.Source, "clients/python/src/countersign")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.Split(string(output), "\n")
}

// commandsAndFlags asks the executable what a shell could complete.
func commandsAndFlags(t *testing.T, release testenv.Release) (names []string) {
	var visit func(command []string)
	visit = func(command []string) {
		for _, start := range []string{"", "-"} {
			output, err := exec.Command(release.Executable, slices.Concat([]string{"__completeNoDesc"}, command, []string{start})...).Output()
			require.NoError(t, err)
			for _, word := range strings.Fields(string(output)) {
				if word[0] == ':' || word == "help" || word == "completion" {
					continue
				}
				longer := append(slices.Clone(command), word)
				names = append(names, strings.Join(longer, " "))
				if word[0] != '-' {
					visit(longer)
				}
			}
		}
	}
	visit(nil)
	return names
}

// routesAndFields lists each key, parameter and enumerated value of the OpenAPI document, which another test holds to the server.
func routesAndFields(t *testing.T, release testenv.Release) (names []string) {
	data, err := os.ReadFile(filepath.Join(release.Source, "docs/openapi.json"))
	require.NoError(t, err)
	var document any
	require.NoError(t, json.Unmarshal(data, &document))
	var visit func(path string, value any)
	visit = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				names = append(names, path+" "+key)
				visit(path+" "+key, inner)
			}
		case []any:
			for _, inner := range value {
				visit(path, inner)
			}
		case string:
			if slices.Contains([]string{"name", "enum", "type", "$ref"}, path[strings.LastIndex(path, " ")+1:]) {
				names = append(names, path+" = "+value)
			}
		}
	}
	visit("", document)
	return names
}

// configKeys lists every key's full name, from the tags of the type Config and the types in it.
func configKeys(t *testing.T, release testenv.Release) (names []string) {
	fields := map[string][]*ast.Field{}
	for _, file := range parsePackage(t, filepath.Join(release.Source, "internal/config")) {
		ast.Inspect(file, func(node ast.Node) bool {
			if spec, ok := node.(*ast.TypeSpec); ok {
				fields[spec.Name.Name] = members(spec.Type)
			}
			return true
		})
	}
	var visit func(prefix, typeName string)
	visit = func(prefix, typeName string) {
		for _, field := range fields[typeName] {
			if key := tag(field, "toml"); key != "" && key != "-" {
				names = append(names, prefix+key)
				written := types.ExprString(field.Type)
				visit(prefix+key+".", written[strings.LastIndexAny(written, "]*")+1:])
			}
		}
	}
	visit("", "Config")
	return names
}
