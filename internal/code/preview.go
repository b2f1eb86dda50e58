package code

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/countersign/countersign/internal/display"
)

// boilerplate matches a line that says nothing of what its block is for.
var boilerplate = regexp.MustCompile(`^(?:import |from \S+ import |#!|#.*coding[:=]|set -|if __name__|(?:sys\.exit\(|raise SystemExit\()?main\(\)|` +
	`(?:plt\.(?:show|close|tight_layout)\(\)|done|fi|esac|EOF|PY|[\W_]*)$)`)

// Preview is a title for code: its first line of substance and its last, since many blocks start alike.
func Preview(code string) string {
	const size = 60
	var top, first, last string
	for line := range strings.Lines(code) {
		line = strings.TrimSpace(line)
		if top = cmp.Or(top, line); boilerplate.MatchString(line) {
			continue
		} else if first == "" {
			first = strings.NewReplacer(`"""`, "", "'''", "").Replace(line)
		} else {
			last = line
		}
	}
	if last == "" {
		return display.Cut(cmp.Or(first, top), 2*size)
	}
	return display.Cut(first, size) + " … " + display.Cut(last, size)
}
