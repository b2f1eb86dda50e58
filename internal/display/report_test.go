package display

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/countersign/countersign/signals"
)

func TestReadable(t *testing.T) {
	for output, want := range map[string]string{
		"a\r\nb\r\n":                              "a\nb\n",
		"1%\r2%\r100%\ndone":                      "100%\ndone",
		"1%\r100%\r":                              "100%",
		"\x1b[1;31mFAILED\x1b[0m x":               "FAILED x",
		"1/2\b\b\b\r2/2\n":                        "2/2\n",
		"\x1b[2K\x1b[1Ga\x1b[2K\x1b[1Gb":          "b",
		"outer 1\ninner 1\x1b[A\router 2\nin 2":   "outer 2\nin 2",
		"\x1b]8;;http://a.test\x07link\x1b]8;;\a": "link",
		"bell\a ⚠️ 雪\u00a0":                       "bell⟦U+0007⟧ ⚠️ 雪\u00a0",
	} {
		got, _ := Readable(output)
		assert.Equal(t, want, got, "%q", output)
	}
}

func TestAProgressBarHidesNothing(t *testing.T) {
	b := signals.Block{ID: "b", Status: signals.Succeeded, Ran: signals.RanYes, Stdout: "score=0.93\n"}
	for step := 1; step <= 400; step++ {
		bar := fmt.Sprintf("\r%d/400", step)
		b.Stderr += bar
		// A line and its end can arrive apart.
		b.Output += bar + map[int]string{200: "score=0.93", 201: "\n"}[step]
	}
	r := NewReport(b, OutputBudget)
	assert.Equal(t, "score=0.93\n400/400", r.Output)
	assert.Contains(t, r.Text, "399 earlier states")
}

func TestAReportKeepsToItsBudget(t *testing.T) {
	for _, filler := range []string{"雪", "a line\n", "\x00"} {
		output := "START" + strings.Repeat(filler, 40_000) + "END"
		b := signals.Block{Status: signals.Failed, ExitCode: new(3), Reason: "the block exited with code 3", Output: output, Stdout: output}
		for n := range 500 {
			b.Files = append(b.Files, signals.File{Name: fmt.Sprint(n, strings.Repeat("x", 250))})
		}
		r := NewReport(b, OutputBudget)
		assert.LessOrEqual(t, len(r.Output), OutputBudget)
		assert.Less(t, len(r.Text), 12<<10)
		assert.True(t, strings.HasPrefix(r.Output, "START") && strings.HasSuffix(r.Output, "END") && utf8.ValidString(r.Text))
		assert.Contains(t, r.Text, "exit code 3")
		assert.Len(t, r.Notes, 1, "that output was left out, and not the exit code again")
	}
}
