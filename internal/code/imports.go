package code

import (
	"regexp"
	"slices"
	"strings"
)

// The patterns each match at the start of what is left of a program.
var (
	blankLines = regexp.MustCompile(`^(?:[ \t]*(?:#.*)?\r?\n)*`)
	docstring  = regexp.MustCompile(`^r?(?s:""".*?"""|'{3}.*?'{3})[ \t]*(?:#.*)?\r?\n`)
	// importStatement captures the module after "from", if there is one, and the names after "import".
	importStatement = regexp.MustCompile(`^(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\((?:[\w\s,]|#.*\n)*\)|[\w., \t*]+)[ \t]*(?:;[ \t]*|(?:#.*)?(?:\r?\n|$))`)
	comment         = regexp.MustCompile(`#.*`)
)

// LeadingImports lists the modules that a Python program imports before it does anything else, in order.
// It stops at the first that is not allowed, since that one could change how the rest are imported.
func LeadingImports(program string, allowed []string) (modules []string) {
	skip := func(pattern *regexp.Regexp) { program = program[len(pattern.FindString(program)):] }
	add := func(module string) bool {
		isAllowed := slices.Contains(allowed, module)
		if isAllowed && !slices.Contains(modules, module) {
			modules = append(modules, module)
		}
		return isAllowed
	}
	skip(blankLines)
	// The pattern is lazy, but would still go past the closing quotes to find the end of a line.
	if text := docstring.FindString(program); strings.Count(text, `"""`)+strings.Count(text, `'''`) == 2 {
		skip(docstring)
	}
	for {
		skip(blankLines)
		match := importStatement.FindStringSubmatch(program)
		if match == nil {
			return modules
		}
		program = program[len(match[0]):]
		parent := match[1]
		if parent != "" && !add(parent) {
			return modules
		}
		for _, name := range importedNames(strings.Trim(comment.ReplaceAllString(match[2], ""), "()")) {
			if parent != "" {
				add(parent + "." + name) // most such names are not modules
			} else if !add(name) {
				return modules
			}
		}
	}
}

// importedNames reads a list such as "a, b as c".
func importedNames(list string) (names []string) {
	for item := range strings.SplitSeq(list, ",") {
		if words := strings.Fields(item); len(words) > 0 {
			names = append(names, words[0])
		}
	}
	return names
}
