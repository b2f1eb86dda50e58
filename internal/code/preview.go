package code

import (
	"cmp"
	"strings"

	"github.com/countersign/countersign/internal/display"
)

// Preview is the start of the code's first line that is not an import.
func Preview(code string) string {
	const size = 80
	first := ""
	for line := range strings.Lines(code) {
		line = strings.TrimSpace(line)
		first = cmp.Or(first, line)
		if line != "" && !strings.HasPrefix(line, "import ") && !strings.HasPrefix(line, "from ") {
			return display.Cut(line, size)
		}
	}
	return display.Cut(first, size)
}
