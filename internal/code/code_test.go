package code

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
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

func TestPreviewTellsBlocksApart(t *testing.T) {
	for code, want := range map[string]string{
		"#!/usr/bin/env python3\n\"\"\"\nTotal the sales.\n\"\"\"\nimport x\n": "Total the sales.",
		"import pandas as pd\ndf = pd.read_csv('a')\ndf.plot()\nplt.show()\n":  "df = pd.read_csv('a') … df.plot()",
		"set -e\nfor f in *; do\n  rm $f\ndone\n":                              "for f in *; do … rm $f",
		"def main():\n    go()\nif __name__ == '__main__':\n    main()\n":      "def main(): … go()",
		"import x": "import x",
	} {
		require.Equal(t, want, Preview(code))
	}
}
