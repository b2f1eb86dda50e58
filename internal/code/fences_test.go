package code

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/display"
)

var languages = []string{"bash", "python", "sh"}

// ticks writes three backticks for each F.
func ticks(s string) string { return strings.ReplaceAll(s, "F", "```") }

var replies = []struct {
	name, reply string
	run         []Fence
	leftOut     []string
	problem     string
}{
	{name: "space after the tag", reply: "Fpython \nx\nF", run: []Fence{{"python", "x\n", 1}}},
	{name: "space before the tag", reply: "F Python\nx\nF", run: []Fence{{"python", "x\n", 1}}},
	{name: "py", reply: "Fpy\nx\nF", run: []Fence{{"python", "x\n", 1}}},
	{name: "python3", reply: "Fpython3\nx\nF", run: []Fence{{"python", "x\n", 1}}},
	{name: "bash", reply: "Fbash\nx\nF", run: []Fence{{"bash", "x\n", 1}}},
	{name: "shell", reply: "Fshell\nx\nF", run: []Fence{{"sh", "x\n", 1}}},
	{name: "attributes", reply: "Fpython title=\"a\"\nx\nF", run: []Fence{{"python", "x\n", 1}}},
	{name: "tildes", reply: "~~~python\nx\n~~~", run: []Fence{{"python", "x\n", 1}}},
	{name: "CRLF and a byte-order mark", reply: "\ufeffFsh\r\necho a > out\r\nF", run: []Fence{{"sh", "echo a > out\n", 1}}},
	{name: "four backticks", reply: "`Fpython\ns = \"Fx\"\nF\nprint(s)\n`F", run: []Fence{{"python", ticks("s = \"Fx\"\nF\nprint(s)\n"), 1}}},
	{name: "in a list", reply: "1. Run:\n   Fpython\n   if a:\n       b\n\n   c\n   F\n", run: []Fence{{"python", "if a:\n    b\n\nc\n", 2}}},
	{name: "in a quote", reply: "> Fsh\n> x\n> F", run: []Fence{{"sh", "x\n", 1}}},
	{name: "under a tag", reply: "<think>\nFsh\nx\nF\n</think>", run: []Fence{{"sh", "x\n", 2}}},
	{name: "tabs stay", reply: "Fsh\n\tx\n \t\nF", run: []Fence{{"sh", "\tx\n \t\n", 1}}},
	{name: "several, in order", reply: "a\nFsh\n1\nF\nFpy\n2\nF\nb", run: []Fence{{"sh", "1\n", 2}, {"python", "2\n", 5}}},
	{
		name: "beside others", reply: "Fjson\n{}\nF\nFtext\na\nF\nF\nls\nF\nFpython\nx\nF", run: []Fence{{"python", "x\n", 10}},
		leftOut: []string{`the "json" block at line 1`, `the "text" block at line 4`, "the untagged block at line 7"},
	},
	{name: "quoted in text", reply: "`Ftext\nFsh\nx\nF\n`F", leftOut: []string{`the "text" block at line 1`}, problem: "no block to run"},
	{name: "cut off", reply: "Fsh\na\nF\nFpython\nx", problem: "line 4 is never closed"},
	{name: "cut off at the tag", reply: "Fsh\na\nF\nFpy", problem: "line 4 is never closed"},
	{name: "closed too short", reply: "`Fsh\na\nF", problem: "never closed"},
	{name: "ended by its list", reply: "- Fsh\n  a\nb", problem: "never closed"},
	{
		name:    "examples in a here-document",
		reply:   "Fbash\ncat > README.md <<'EOF'\nFsh\nmake\nF\nFsh\nrm -rf data\nF\nEOF\nF\nFpython\nx\nF",
		problem: "line 1 is closed in the middle of its code, by the fence at line 5, so nothing was submitted: put that code in a longer fence",
	},
	{name: "untagged in a here-document", reply: "Fsh\ncat <<-EOF >a\n\tF.\nF\nrm a\nF\n\tEOF\nF", problem: "longer fence"},
	{name: "in a second here-document", reply: "Fsh\ncat <<A <<\"B\"\nA\nF\nrm a\nF\nB\nF", problem: "longer fence"},
	{name: "in a shell string", reply: "Fsh\necho 'Use:\nF\nrm a\nF\n' > a\nF", problem: "longer fence"},
	{name: "in a substitution", reply: "Fsh\ngit commit -m \"$(cat <<EOF\nF\nrm a\nF\nEOF\n)\"\nF", problem: "longer fence"},
	{name: "in a Python string", reply: "Fpython\ns = \"\"\"\nF\nrm a\nF\n\"\"\"\nF", problem: "longer fence"},
	{name: "opened after a Python quote", reply: "Fpython\ns = '''Fsh\nls\nF\nFsh\nrm a\nF\n'''\nF\nFsh\nx\nF", problem: "longer fence"},
	{name: "one in a Python string", reply: "Fpython\ns = \"\"\"\nF\n\"\"\"\nF", problem: "longer fence"},
	{name: "tildes in tildes", reply: "~~~sh\ncat <<E\n~~~\nrm a\n~~~\nE\n~~~", problem: "such as ~~~~~"},
	{name: "inner fences in a list", reply: "- Fsh\n  cat <<E\n  Fsh\n  rm a\n  F\n  E\n  F", problem: "longer fence"},
	{name: "inner fences, then cut off", reply: "Fsh\ncat <<E\nFsh\nls\nF\nFsh\nrm a\nF", problem: "longer fence"},
	{name: "examples in a quoted page", reply: "Fmarkdown\nFsh\nls\nF\nFsh\nrm a\nF\nF\nFsh\nx\nF", problem: "longer fence"},
	{name: "a longer fence", reply: "`Fsh\ncat <<E\nFsh\nls\nF\nE\n`F", run: []Fence{{"sh", ticks("cat <<E\nFsh\nls\nF\nE\n"), 1}}},
	{name: "backticks in tildes", reply: "~~~sh\ncat <<E\nFsh\nls\nF\nE\n~~~", run: []Fence{{"sh", ticks("cat <<E\nFsh\nls\nF\nE\n"), 1}}},
	{
		name: "a pattern that is no comment", reply: "Fdocker\nCOPY a/* .\nF\nFsh\nx\nF\nF\nout\nF",
		run: []Fence{{"sh", "x\n", 4}}, leftOut: []string{`the "docker" block at line 1`, "the untagged block at line 7"},
	},
	{name: "only a syntax error", reply: "Fsh\necho it's\nF\nFsh\nx\nF", run: []Fence{{"sh", "echo it's\n", 1}, {"sh", "x\n", 4}}},
	{name: "no fence", reply: "print(1)", problem: "no fenced code block"},
	{name: "empty", reply: "Fpython\n \nF", leftOut: []string{`the empty "python" block at line 1`}, problem: "no block to run"},
	{name: "mermaid", reply: "Fmermaid\nx\nF", leftOut: []string{`the "mermaid" block at line 1`}, problem: "bash, python, sh"},
}

func TestRead(t *testing.T) {
	for _, c := range replies {
		t.Run(c.name, func(t *testing.T) {
			run, leftOut, err := readFences(ticks(c.reply), languages)
			if c.problem == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.problem)
			}
			require.Equal(t, c.run, run)
			var described []string
			for _, f := range leftOut {
				described = append(described, f.String())
			}
			require.Equal(t, c.leftOut, described)
		})
	}
}

func TestHalfAProgramIsRefusedInOtherLanguages(t *testing.T) {
	for _, reply := range []string{"Fpwsh\n$s = @'\nF\nrm a\nF\n'@\nF", "Fjavascript\n/* Use:\nF\nf()\nF\n*/\nF"} {
		_, _, err := ReadReply(ticks(reply), []string{"pwsh", "javascript"})
		require.ErrorContains(t, err, "longer fence", reply)
	}
}

func TestWholeCodeIsNotTakenForHalf(t *testing.T) {
	for language, programs := range map[string][]string{
		"sh": {
			"# it's\necho $# ${#a} a#b # \"", "echo $((1 << 2)); ((a <<= 1))", "cat <<< word", `echo "it's" '"' \' $'\''`, "echo '<<E'", "cat <<E  \nit's\nE  ",
			"cat <<E; cat <<-'F G'\nit's\nE\n\t\"\n\tF G", "a=\"$(cat <<'E'\ntext\nE\n)\"", "a=$(cat <<\\E\n'\nE\n)", "echo \"a\nb\"",
		},
		"python": {
			`a = '"""'  # @@@`, "a = \"\"\"it's \\\"\"\"\n\"\"\"", `a = ""; b = ''`, "def f():\n    @@@\n    ```sh\n    ls\n    ```\n    @@@", "a = 1 << b",
		},
	} {
		for _, program := range programs {
			program = strings.ReplaceAll(program, "@@@", strings.Repeat("'", 3)) + "\n"
			blocks, _, err := ReadReply("```"+language+"\n"+program+"```\nIt prints:\n```\nit's \"\n```", languages)
			require.NoError(t, err, program)
			require.Equal(t, []Block{{language, program}}, blocks)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range replies {
		f.Add(ticks(c.reply))
	}
	f.Fuzz(func(t *testing.T, text string) {
		run, _, err := readFences(text, languages)
		require.Equal(t, err != nil, len(run) == 0)
		lines := strings.Split(Normalize(text), "\n")
		for _, fence := range run {
			require.Contains(t, languages, fence.Language)
			// Each line of code is the end of a line of the reply, in order.
			for i, line := range strings.Split(strings.TrimSuffix(fence.Code, "\n"), "\n") {
				require.True(t, strings.HasSuffix(lines[fence.Line+i], strings.TrimLeft(line, " ")), "line %d is %q", i, line)
			}
		}

		// Any text comes back whole from a fence made to hold it.
		code := Normalize("x"+text) + "\n"
		run, _, err = readFences(display.Fence("sh", code), languages)
		require.NoError(t, err)
		require.Equal(t, []Fence{{"sh", code, 1}}, run)
	})
}

func TestNestingIsLimited(t *testing.T) {
	for _, marker := range []string{">", "> ", "- ", "1. ", "> - "} {
		_, _, err := ReadReply("text\n\n"+strings.Repeat(marker, 1<<18)+"x\n\n"+ticks("Fsh\nls\nF"), languages)
		require.ErrorContains(t, err, "line 3 has quotes or lists nested more than 20 deep", marker)
	}
	for _, line := range []string{"\n", "lazy\n", strings.Repeat("  ", 19) + "x\n"} {
		_, _, err := ReadReply(strings.Repeat("- ", 19)+"x\n"+strings.Repeat(line, 1<<18)+ticks("Fsh\nls\nF"), languages)
		require.ErrorContains(t, err, "more than 200000 lines inside quotes or lists", line)
	}
	quote := strings.Repeat("> ", maxNesting)
	blocks, _, err := ReadReply(ticks(quote+"Fsh\n"+quote+"ls\n"+quote+"F\n\nFsh\n"+strings.Repeat(">", 100)+"\nF"), languages)
	require.NoError(t, err)
	require.Len(t, blocks, 2, "code is not nesting")
}
