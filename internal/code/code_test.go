package code

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/signals"
)

func TestLanguage(t *testing.T) {
	for tag, want := range map[string]string{
		" Python ": "python", "PY": "python", "python3": "python", "Shell": "sh", "bash": "bash",
		"PowerShell": "pwsh", "ps1": "pwsh", "mermaid": "mermaid", "": "",
	} {
		require.Equal(t, want, Language(tag))
	}
}

func TestFilename(t *testing.T) {
	for code, want := range map[string]string{
		"# filename: m.py\nX = 3":      "m.py",
		"# filename: pkg/a.py":         "pkg/a.py",
		"\n#FileName :./a/../雪.py \nx": "雪.py",
		"// filename: a.js":            "a.js",
		"# filename: /workspace/a.py":  "a.py",
		"print(1)":                     "",
		"x = 1\n# filename: a.py":      "",
	} {
		name, err := Filename(code, "/workspace")
		require.NoError(t, err, code)
		require.Equal(t, want, name, code)
	}
}

func TestFilenameRefuses(t *testing.T) {
	const outside = "Filename is not in the workspace"
	for given, problem := range map[string]string{
		"/tmp/a.py": outside, "../a.py": outside, "a/../../b": outside, "..": outside, "~/a.py": outside,
		"/workspace/../a.py": outside, "/workspace2/a.py": outside,
		"a.py (any name)": "holds ' '", `..\a.py`: `holds '\\'`, "a\u202e.py": `holds '\u202e'`,
		"a\u3164.py": "holds", "a\ufe0f.py": "holds",
		"": "names no file", "pkg/": "names no file", strings.Repeat("a", 256): "longer than 255",
	} {
		name, err := Filename("# filename: "+given+"\nx", "/workspace")
		require.ErrorContains(t, err, problem, given)
		require.Empty(t, name)
	}
	_, err := Filename("# filename: /tmp/a.py", "")
	require.ErrorContains(t, err, outside, "a workspace with no fixed path")
}

func TestHints(t *testing.T) {
	open := signals.Sandbox{Egress: []string{"a.test:443"}}
	for hint, codes := range map[string][]string{
		"has hidden characters": {"a\u200b", "a;" + strings.Repeat(" ", 500) + "b"},
		"uses the network":      {"import os, requests", "from urllib.request import urlopen", "x=$(curl a.test)", "read_csv('https://a.test')"},
		"starts processes":      {"import subprocess", "os.system('ls')", "nohup ./a &"},
		"deletes files":         {"rm -rf a", "shutil.rmtree(a)", "p.unlink()", "find . -delete", "ls | xargs rm -f"},
		"installs packages":     {"pip install a", "python -m pip -q install a", `run(["pip", "install", a])`},
		"runs text as code":     {"exec(text)", `eval "$a"`, "cat a | sh"},
		"decodes and runs text": {"exec(base64.b64decode(a))", "echo a | base64 -d | bash"},
	} {
		for _, code := range codes {
			require.Equal(t, []string{hint}, Hints(code, open), code)
		}
	}
	for _, code := range []string{
		"print('Ж雪')", "rm = 3\nnc = rm + 1", "model.eval()", "ast.literal_eval(a)", "items.remove(a)",
		"base64.b64decode(a)", "cat a | sha256sum", "import socketserver_notes", "confirm it",
	} {
		require.Empty(t, Hints(code, open), code)
	}
}

func TestNetworkHintSaysWhatWillHappen(t *testing.T) {
	require.Equal(t, []string{"uses the network, and this profile has none"}, Hints("import socket", signals.Sandbox{}))
	require.Contains(t, Hints("import socket", signals.Sandbox{Watched: true})[0], "will halt it")
}
