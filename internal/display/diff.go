package display

import (
	"regexp"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/countersign/countersign/signals"
)

// Diff returns the lines of a unified diff between two versions of some code. It is empty if they are the same.
func Diff(before, after string) []string {
	text := func(code string) []byte { return []byte(strings.TrimSuffix(Source(code), "\n") + "\n") }
	lines := strings.Split(strings.TrimSuffix(string(diff.Diff("a", text(before), "b", text(after))), "\n"), "\n")
	return lines[min(len(lines), 3):] // past the lines that name the files
}

// stackFrame matches a line of a JavaScript or Java stack, which comes after the error and would push it out of view.
var stackFrame = regexp.MustCompile(`^\s+at \S`)

// Failure says how an attempt ended: its reason, and the end of each stream, since test runners report on stdout.
func Failure(b signals.Block) []string {
	const kept = 8
	lines := []string{Line(b.Reason)}
	for _, stream := range []string{b.Stdout, b.Stderr} {
		text, _ := Readable(stream)
		all := slices.DeleteFunc(strings.Split(Text(text), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" || stackFrame.MatchString(line) })
		for _, line := range all[max(len(all)-kept, 0):] {
			lines = append(lines, Cut(line, 500))
		}
	}
	return lines
}
