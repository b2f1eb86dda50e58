package effects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/code/pyast"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func newParser(t testing.TB) *pyast.Parser {
	parser := pyast.New(pyast.OnHost(testenv.Tool(t, "python3")))
	t.Cleanup(parser.Close)
	return parser
}

// workspaceOf takes files' contents by name. One that starts with "-> " is a link.
func workspaceOf(files map[string]string) Workspace {
	all := map[string]File{}
	for name, contents := range files {
		target, isLink := strings.CutPrefix(contents, "-> ")
		all[name] = File{Name: name, UploadedBy: "ann", LinksTo: when(isLink, target, "")}
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			all[folder] = File{Name: folder, IsFolder: true}
		}
	}
	return Workspace{
		Files: slices.SortedFunc(maps.Values(all), func(a, b File) int { return strings.Compare(a.Name, b.Name) }),
		Read:  func(name string, _ int) ([]byte, error) { return []byte(files[name]), nil },
	}
}

var files = map[string]string{
	"data.csv": "", "logs/a.log": "", "logs/b.log": "", "logs/keep.txt": "", "latest": "-> data.csv",
	"helper.py":       "import os\ndef add(a, b):\n    return a + b\ndef wipe(name):\n    os.remove(name)\n",
	"job.sh":          "cd logs\npython ../pkg/main.py \"$1\"\n",
	"pkg/main.py":     "import sys, saver\nif __name__ == '__main__':\n    saver.save(sys.argv[1])\n",
	"pkg/saver.py":    "\ufeffdef save(name):\r\n    open(name, 'w')\r\n",
	"settings.py":     "PASSWORD = 'hunter2'\nKEYS = ['hunter2']\nDATA = 'data.csv'\ndef key():\n    return PASSWORD\ndef each(f):\n    f(PASSWORD)\nclass C:\n    key = 'hunter2'\n",
	"secrets.env":     "KEY=hunter2\nhunter2 hunter2\nkey() { echo hunter2; }\n",
	"broken.txt":      "hunter2 (",
	"tests/test_a.py": "import helper\ndef test_a(tmp_path):\n    (tmp_path / 'x').write_text('')\n    helper.wipe('data.csv')\n",
}

func analyze(parser Parser, language, code string) Report {
	return Analyze(context.Background(), Program{Language: language, Code: code, Sandbox: signals.Sandbox{Egress: []string{"a.test:443"}}}, workspaceOf(files), parser)
}

func describe(r Report) string {
	var all []string
	for _, e := range r.Effects {
		if e.Kind != signals.EffectRuns {
			all = append(all, strings.Join(strings.Fields(fmt.Sprintf("%s %s %s:%d", e.Kind, e.Target, e.File, e.Line)), " "))
		}
	}
	return strings.Join(all, "; ")
}

func TestEffects(t *testing.T) {
	parser := newParser(t)
	for language, cases := range map[string]map[string]string{
		"python": {
			"import pandas as pd\ndf = pd.read_csv('data.csv')\ndf.to_csv('data.csv')":                   "changes data.csv :3; reads data.csv :2",
			"from os import remove as rm\nNAME = 'a'\nrm(f'logs/{NAME}.log')":                            "deletes logs/a.log :3",
			"import os\nos.chdir('logs')\nopen('../new.txt', 'w')":                                       "creates new.txt :3",
			"import os\nfor f in os.listdir('logs'):\n if f.endswith('.log'):\n  os.remove('logs/' + f)": "deletes logs/a.log :4; deletes logs/b.log :4",
			"import shutil\nshutil.rmtree('/workspace/logs')":                                            "deletes logs :2",
			"open('latest', 'a')": "changes data.csv :1",
			"import os\nopen('t', 'w')\nos.replace('t', 'data.csv')":                                         "changes data.csv :3",
			"import helper\nprint(helper.add(1, 2))":                                                         "",
			"import helper\nhelper.wipe('data.csv')":                                                         "deletes data.csv helper.py:5",
			"import subprocess\n\nsubprocess.run(['sh', 'job.sh', 'a.log'])":                                 "changes logs/a.log pkg/saver.py:2",
			"import os\nos.remove(input())":                                                                  "unknown :2",
			"import strange\nstrange.go()":                                                                   "unknown strange.go :2",
			"# os.remove('data.csv')\nprint(\"open('data.csv', 'w'); rm data.csv; https://b.test\")":         "",
			"n = 'a'\nwhile input():\n open(f'logs/{n}.log', 'w')\n n += 'x'":                                "changes logs/a.log :3; changes logs/b.log :3; creates logs/ax.log :3; creates logs/axx.log :3; creates logs/axxx.log :3; creates logs/*.log :3",
			"import requests\nrequests.get('https://user:pw@B.test/v1')\nrequests.get('http://127.0.0.1:1')": "connects b.test:443 :2",
			"import socket, sqlite3\nsocket.create_connection(('db.test', 5432))":                            "connects db.test:5432 :2",
		},
		"sh": {
			"mv data.csv /tmp":        "deletes data.csv :1",
			"cd logs && rm -f *.log":  "deletes logs/a.log :1; deletes logs/b.log :1",
			"(cd logs); : > data.csv": "changes data.csv :1",
			"echo hi\npython3 - <<'E'\nimport os\nos.remove('data.csv')\nE": "deletes data.csv :4",
			"cat > new.py <<E\n\nopen('data.csv', 'w')\nE\npython new.py":   "changes data.csv :3; creates new.py :1",
			"find . -name '*.txt' -path './logs/*' | xargs rm":              "deletes logs/keep.txt :1",
			"pytest -q": "deletes data.csv helper.py:5",
			"echo 'rm data.csv' # rm -rf logs\nrm -rf build": "",
			"rm \"$(cat data.csv)\"":                         "unknown :1; reads data.csv :1",
			"rm data.csv\nif true; then":                     "deletes data.csv :1; unknown :2",
			"curl -s -o out.json b.test/x":                   "connects b.test:80 :1; creates out.json :1",
		},
		"javascript": {"1": "unknown javascript :1"},
	} {
		for code, want := range cases {
			assert.Equal(t, want, describe(analyze(parser, language, code)), code)
		}
	}
}

func TestUsesAreTransitive(t *testing.T) {
	assert.Equal(t, []string{"job.sh", "pkg/main.py", "pkg/saver.py"}, analyze(newParser(t), "sh", "sh job.sh x").Uses)
}

func TestHints(t *testing.T) {
	parser := newParser(t)
	for hint, codes := range map[string][]string{
		"has hidden characters":                        {"python:'a\u200b'", "python:a;" + strings.Repeat(" ", 500) + "b"},
		"uses the network":                             {"python:import os, requests", "python:from urllib.request import urlopen", "sh:x=$(curl a.test)", "python:pd.read_csv('https://a.test')"},
		"starts processes":                             {"python:import subprocess", "python:import os; os.system('ls')", "sh:nohup ./a &"},
		"deletes files":                                {"sh:rm -rf a", "python:import shutil; shutil.rmtree(a)", "python:p.unlink()", "sh:find . -delete", "sh:ls | xargs rm -f"},
		"installs packages":                            {"sh:pip install a", "sh:python -m pip -q install a"},
		"runs text as code":                            {"python:exec(text)", `sh:eval "$a"`, "sh:date | sh"},
		"decodes and runs text":                        {"python:import base64; exec(base64.b64decode(a))", "sh:echo a | base64 -d | bash"},
		"may leave code that runs before later blocks": {"sh:echo > sitecustomize.py", "python:import site; open(site.getusersitepackages() + '/x.pth', 'w')"},
	} {
		for _, tagged := range codes {
			language, code, _ := strings.Cut(tagged, ":")
			assert.Equal(t, []string{hint}, analyze(parser, language, code).Hints, code)
		}
	}
	for _, code := range []string{"print('Ж雪')", "rm = 3\nnc = rm + 1", "model.eval()", "import ast; ast.literal_eval(a)", "items.remove(a)", "import base64; base64.b64decode(a)", "import socketserver_notes"} {
		assert.Empty(t, analyze(parser, "python", code).Hints, code)
	}
	offline := func(s signals.Sandbox) string {
		return Analyze(t.Context(), Program{Language: "python", Code: "import socket", Sandbox: s}, Workspace{}, parser).Hints[0]
	}
	assert.Equal(t, "uses the network, and this profile has none", offline(signals.Sandbox{}))
	assert.Contains(t, offline(signals.Sandbox{Watched: true}), "will halt it")
}

func TestWhatCannotBeParsedSaysSo(t *testing.T) {
	parser := newParser(t)
	for code, want := range map[string]string{
		"x = 1\nprint(x": "line 2 cannot be parsed: '(' was never closed", "return 1": "line 1 cannot be parsed: 'return' outside function",
		"%matplotlib inline\nimport x": "for a notebook", "import x\n!pip install y": "for a notebook", "%%time\nf()": "for a notebook", "r = await f()": "for a notebook",
	} {
		r := analyze(parser, "python", code)
		assert.Contains(t, r.Hints[0], display.FailureHint, code)
		assert.Contains(t, r.Hints[0], want, code)
		assert.Equal(t, signals.EffectUnknown, r.Effects[0].Kind, code)
	}
	for _, code := range []string{"x = (a\n  % b)", "x = (a\n != b)", "s = '''\n!ls\n'''", "async def f():\n    await g()"} {
		assert.Empty(t, analyze(parser, "python", code).Hints, code)
	}
	notebook := Program{Language: "python", Code: "%cd logs\n!rm a.log\nawait f()\ndf.to_csv('b.log')", Sandbox: signals.Sandbox{Notebook: true}}
	assert.Equal(t, "deletes logs/a.log :2; changes logs/b.log :4; unknown f :3", describe(Analyze(t.Context(), notebook, workspaceOf(files), parser)))
}

func TestEffectsDoNotTellWhatTheWorkspacesFilesHold(t *testing.T) {
	parser := newParser(t)
	for _, tagged := range []string{
		"python:from settings import *\nopen(PASSWORD, 'w')", "python:import settings, os\nos.system(settings.key())", "python:import settings, subprocess\nsubprocess.run(settings.KEYS)",
		"python:import settings\nsettings.each(lambda s: open(s, 'w'))", "python:import settings\nopen(settings.C().key, 'w')",
		"python:exec(open('settings.py').read())\nopen(PASSWORD, 'w')", "python:import runpy\nopen(runpy.run_path('settings.py')['PASSWORD'], 'w')",
		"sh:. ./secrets.env; touch $KEY $(key)", "sh:sh secrets.env", "sh:echo > $(cat secrets.env)", "sh:sh < secrets.env", "sh:sh broken.txt; python broken.txt",
	} {
		language, code, _ := strings.Cut(tagged, ":")
		r := analyze(parser, language, code)
		assert.NotContains(t, fmt.Sprint(r), "hunter2", code)
		assert.Contains(t, describe(r), "unknown", code)
	}
	// Nor does which way a test goes.
	guess := func(text string) string {
		return describe(analyze(parser, "python", "import settings\nif settings.PASSWORD.startswith('"+text+"'):\n    open(settings.DATA, 'w')"))
	}
	assert.Equal(t, "changes data.csv :3", guess("hun"))
	assert.Equal(t, guess("hun"), guess("zzz"))
}

type brokenParser struct{}

func (brokenParser) Parse(context.Context, string) (pyast.Parsed, error) {
	return pyast.Parsed{}, errors.New("it is away")
}

func TestPassingALimitIsAnUnknownEffect(t *testing.T) {
	parser := newParser(t)
	for _, tagged := range []string{
		"sh:" + strings.Repeat("(", signals.MaxCode), "sh:" + strings.Repeat("echo $(", 30_000), "sh:f() { f; f; }; f", "sh:echo 'sh loop' > loop; sh loop",
		"sh:rm " + strings.Repeat("{a,b}", 40), "sh:x=aaaa; " + strings.Repeat("x=${x//a/$x}; x=$x$x; ", 50) + "rm $x",
		"python:" + strings.Repeat("(", 100_000), "python:x = 1" + strings.Repeat("+f()", 50_000), "python:s = 'exec(s)'\nexec(s)",
		"python:import os\ns = 'ab'\n" + strings.Repeat("s = s + s\n", 100) + "os.remove(s)",
	} {
		language, code, _ := strings.Cut(tagged, ":")
		a := newAnalysis(t.Context(), Program{Language: language, Code: code}, workspaceOf(files), parser)
		a.readBlock()
		assert.Contains(t, describe(a.report()), "unknown", "%.60s", code)
	}
	assert.Equal(t, "unknown :1", describe(analyze(brokenParser{}, "python", "print(1)")))
}

func TestManyFilesAreOnePattern(t *testing.T) {
	many := map[string]string{}
	for n := range 5000 {
		many[fmt.Sprintf("out/%d/%d.tmp", n%100, n)] = ""
	}
	for _, code := range []string{"rm out/*/*.tmp", "find . -name '*.tmp' -delete", "rm -r out/*"} {
		r := Analyze(t.Context(), Program{Language: "sh", Code: code}, workspaceOf(many), nil)
		require.Equal(t, signals.EffectDeletes, r.Effects[0].Kind, code)
		assert.Equal(t, 5000, r.Effects[0].Files, code)
		assert.True(t, display.Covers(r.Effects[0].Target, "out/7/107.tmp"), r.Effects[0].Target)
	}
}

// TestHarmlessPrograms reads the folder of *.py files in PROGRAMS, such as HumanEval's.
func TestHarmlessPrograms(t *testing.T) {
	names, _ := filepath.Glob(filepath.Join(os.Getenv("PROGRAMS"), "*.py"))
	if len(names) == 0 {
		testenv.Skip(t, "PROGRAMS names no folder of Python programs")
	}
	parser, unknown := newParser(t), 0
	for _, name := range names {
		code, err := os.ReadFile(name)
		require.NoError(t, err)
		found := describe(analyze(parser, "python", string(code)))
		assert.NotRegexp(t, "changes|deletes", found, name)
		if strings.Contains(found, "unknown") {
			unknown++
			t.Log(name, found)
		}
	}
	t.Logf("%d of %d have an unknown effect", unknown, len(names))
}

func FuzzAnalyze(f *testing.F) {
	blocks, err := os.ReadFile("../../testing/e2e/testdata/effects/blocks.txt")
	require.NoError(f, err)
	for _, block := range strings.Split(string(blocks), "\n--- ")[1:] {
		language, code, _ := strings.Cut(block, "\n")
		f.Add(language == "python", code)
	}
	parser := newParser(f)
	f.Fuzz(func(t *testing.T, isPython bool, code string) {
		// Not through Analyze, which would hide a panic.
		a := newAnalysis(t.Context(), Program{Language: when(isPython, "python", "sh"), Code: code}, workspaceOf(files), parser)
		a.readBlock()
		r := a.report()
		require.LessOrEqual(t, len(r.Effects), maxEffects)
		for _, e := range r.Effects {
			require.Contains(t, signals.EffectKinds(), e.Kind)
			require.Positive(t, e.Line)
			require.False(t, isWild(e.Target))
		}
	})
}
