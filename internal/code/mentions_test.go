package code

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMentions(t *testing.T) {
	for source, want := range map[string][]string{
		"import a.b as c, d":                        {"a.py", "a/__init__.py", "a/b.py", "d.py"},
		"from pkg import (\n  one,\n  two as t,\n)": {"pkg/__init__.py", "pkg/one.py", "pkg/two.py"},
		"if x: import late":                         {"late.py"},
		"python -m tool.cli":                        {"tool/cli.py", "tool/cli/__main__.py"},
		"sh -e job; . ./env; ./bin/run":             {"job", "env", "bin/run"},
		`subprocess.run(["bash", "étape.sh"])`:      {"étape.sh"},
		`exec(open("/workspace/x/y.py").read())`:    {"x/y.py"},
		`require("./three")`:                        {"three.js"},
		"cd repo && ./build":                        {"repo/build"},
		"sys.path.insert(0, 'src')\nimport tool":    {"src/tool.py"},
		"make test && pytest":                       {"Makefile", "conftest.py"},
	} {
		assert.Subset(t, Mentions(source), want, source)
	}
	assert.Empty(t, Mentions(`print(open("sales.csv").read(), "../x.py", "/usr/y.py")`))
	var many strings.Builder
	for n := range 50_000 {
		fmt.Fprintf(&many, "import m%d\n", n)
	}
	assert.LessOrEqual(t, len(strings.Join(Mentions(many.String()), "")), maxMentions)
}

func TestRunsAtStartup(t *testing.T) {
	const site = ".local/lib/python3.11/site-packages/"
	for _, name := range []string{site + "x.pth", site + "usercustomize.py", site + "sitecustomize/__init__.py", ".ipython/profile_default/startup/0.py"} {
		assert.True(t, RunsAtStartup(name, true), name)
	}
	assert.True(t, RunsAtStartup("sitecustomize.py", false))
	assert.False(t, RunsAtStartup("model.pth", false))
	assert.False(t, RunsAtStartup(site+"torch/weights.pth", true))
}
