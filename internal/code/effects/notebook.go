package effects

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

var (
	magicLine = regexp.MustCompile(`(?m)^([ \t]*)(?:\w+[ \t]*=[ \t]*)?(?:!([^=\n].*)|%%?([a-z]\w*)[ \t]*(.*))$`)
	magicCell = regexp.MustCompile(`^\s*%%(?:bash|sh|writefile[ \t]+(?:-a[ \t]+)?(\S+))[ \t]*\r?\n`)
)

// withoutMagics writes a notebook's own syntax as Python that has the same effects, line for line.
func withoutMagics(source string) string {
	system := func(command string) string { return "__import__('os').system(" + strconv.Quote(command) + ")" }
	if cell := magicCell.FindStringSubmatch(source); cell != nil && cell[1] != "" {
		return "open(" + strconv.Quote(cell[1]) + ", 'w')"
	} else if cell != nil {
		return system(source[len(cell[0]):])
	}
	return magicLine.ReplaceAllStringFunc(source, func(line string) string {
		m := magicLine.FindStringSubmatch(strings.TrimSuffix(line, "\r"))
		if m == nil {
			return line
		}
		switch indent, command, magic, rest := m[1], m[2], m[3], m[4]; magic {
		case "":
			return indent + system(regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(command, anyText))
		case "matplotlib", "config", "load_ext", "autoreload", "capture", "pwd", "who", "whos":
			return indent + "pass"
		case "time", "timeit":
			return indent + cmp.Or(rest, "pass")
		case "cd":
			return indent + "__import__('os').chdir(" + strconv.Quote(rest) + ")"
		case "run":
			return indent + system("python "+rest)
		default:
			return indent + system(magic+" "+rest)
		}
	})
}
