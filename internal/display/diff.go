package display

import (
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/countersign/countersign/signals"
)

// Diff returns the lines of a unified diff between two attempts. It is empty if their code is the same.
func Diff(previous, b signals.Block) []string {
	text := func(code string) []byte { return []byte(strings.TrimSuffix(Source(code), "\n") + "\n") }
	lines := strings.Split(strings.TrimSuffix(string(diff.Diff("a", text(previous.Code), "b", text(b.Code))), "\n"), "\n")
	return lines[min(len(lines), 3):] // past the lines that name the files
}

// Failure says how an attempt ended: its reason, and the end of what it wrote to stderr.
func Failure(b signals.Block) []string {
	const kept = 5
	lines := []string{Line(b.Reason)}
	if stderr := strings.TrimSpace(Output(b.Stderr)); stderr != "" {
		all := strings.Split(stderr, "\n")
		for _, line := range all[max(len(all)-kept, 0):] {
			lines = append(lines, Cut(line, 500))
		}
	}
	return lines
}
