package effects

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
)

// filter is for a command that prints some of the lines that it reads, and so may print all.
func (a *analysis) filter(c *invocation) {
	if a.writeAll(c.values("o output")...); c.name == "uniq" {
		a.writeAll(c.from(1)...)
	}
	a.readOperands(c)
	if len(c.operands) == 0 {
		c.output = c.input
	}
}

func (a *analysis) grep(c *invocation) {
	files := c.from(when(c.has("e f"), 0, 1))
	a.readOperands(&invocation{operands: files})
	readsInput := len(files) == 0 && !c.has("r R")
	if readsInput && !c.has("o c n") {
		c.output = c.input
	}
	if readsInput || !c.has("l L") {
		return
	}
	var names []string
	for _, file := range orJust(files, ".") {
		if !a.isFolder(file) {
			names = append(names, file)
			continue
		}
		for _, glob := range orJust(c.values("include"), "*") {
			names = append(names, slices.DeleteFunc(a.glob(escapeGlob(strings.TrimSuffix(file, "/"))+"/**/"+glob, true), a.isFolder)...)
		}
	}
	c.print(names...)
}

func (a *analysis) cat(c *invocation) {
	c.output = script{}
	for _, file := range orJust(c.operands, "-") {
		if file == "-" {
			c.output = c.output.then(c.input)
		} else {
			a.read(file)
			c.output = c.output.then(a.contents(file))
		}
	}
}

func (a *analysis) echo(c *invocation) {
	args := c.args
	for c.name == "echo" && len(args) > 0 && (args[0] == "-e" || args[0] == "-n") {
		args = args[1:]
	}
	if c.name == "echo" || len(args) == 0 {
		c.print(strings.ReplaceAll(strings.Join(args, " "), `\n`, "\n"))
	} else if !wideField.MatchString(args[0]) {
		a.printf(c, args[0], args[1:])
	}
}

// printf uses its format again for as long as there are arguments.
func (a *analysis) printf(c *invocation, format string, args []string) {
	var printed string
	for {
		text, used, err := expand.Format(nil, format, args)
		a.spend(len(text) / 64)
		if err != nil {
			return
		}
		printed, args = printed+text, args[used:]
		if used == 0 || len(args) == 0 {
			c.output.text = printed
			return
		}
	}
}

// wideField matches a format that may print a number, or much padding.
var wideField = regexp.MustCompile(`%[^s%]`)

func (a *analysis) namePart(c *invocation) {
	operands := append(c.operands, "", "")
	switch c.name {
	case "basename":
		c.print(strings.TrimSuffix(baseName(strings.TrimSuffix(operands[0], "/")), operands[1]))
	case "dirname":
		c.print(cmp.Or(folderName(operands[0]), "."))
	case "seq":
		c.print(anyNumber)
	default:
		c.print(a.environment.vars[currentFolder].only())
	}
}

func (a *analysis) date(c *invocation) {
	if len(c.operands) == 1 && !strings.ContainsAny(c.operands[0], "/ D") {
		c.print(timeField.ReplaceAllString(strings.TrimPrefix(c.operands[0], "+"), anyName))
	}
}

func (a *analysis) decode(c *invocation) {
	a.noted[noteDecodes] = a.noted[noteDecodes] || c.has("d D r decode")
	if a.writeAll(c.values("o")...); c.name == "xxd" && len(c.operands) == 2 && a.exists(c.operands[0]) {
		a.writeAll(c.operands[1])
	}
	a.readOperands(c)
}

func (a *analysis) tee(c *invocation) {
	for _, file := range c.operands {
		a.save(file, c.input, c.has("a append"))
	}
	c.output = c.input
}

// sedWrites matches a sed script with a command that writes a file or runs a program.
var sedWrites = regexp.MustCompile(`(?:^|[;{\n$\d]|/[gpI\d]*)\s*(?:[wW]\s+\S|e\s*(?:$|[;}]))`)

func (a *analysis) sed(c *invocation) {
	// A suffix for backups, as in -i.bak, must not be taken for more options.
	args, suffix := slices.Clone(c.args), ""
	for i, arg := range args {
		if before, after, found := strings.Cut(arg, "i"); found && strings.HasPrefix(arg, "-") && strings.Trim(before, "-Ernsz") == "" && !strings.HasPrefix(arg, "--") {
			args[i], suffix = before+"i", after
		}
	}
	c = parseOptions(args, "ef expression file")
	programs, files := c.values("e expression"), c.operands
	if len(programs) == 0 && !c.has("f file") {
		programs, files = c.operands[:min(len(c.operands), 1)], c.from(1)
	}
	if c.has("f file") || slices.ContainsFunc(programs, sedWrites.MatchString) {
		a.unknown("sed", "its script may write files")
	}
	a.edit(files, c.has("i in-place"), suffix)
}

// edit is the work of a command that reads files, and may put its output in their place.
func (a *analysis) edit(files []string, inPlace bool, backupSuffix string) {
	for _, file := range files {
		if a.read(file); inPlace && backupSuffix != "" {
			a.writeAll(file + backupSuffix)
		}
		if inPlace {
			a.alter(file, false)
			if made := a.made[a.names(file, true)[0]]; made != nil {
				made.contents = nil
			}
		}
	}
}

var (
	awkString   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	awkRedirect = regexp.MustCompile(`\bprintf?\b(?:[^;}()\n>|]|\((?:[^()]|\([^()]*\))*\))*(?:>>?|\|)\s*([^;}\n]*)`)
)

func (a *analysis) awk(c *invocation) {
	if c.has("f") || len(c.operands) == 0 {
		a.unknown(c.name, "its program may write files")
		return
	}
	program := c.operands[0]
	blanked := awkString.ReplaceAllStringFunc(program, func(s string) string { return `"` + strings.Repeat("x", len(s)-2) + `"` })
	for _, at := range awkRedirect.FindAllStringSubmatchIndex(blanked, -1) {
		if target := strings.TrimSpace(program[at[2]:at[3]]); awkString.FindString(target) == target && target != "" && !strings.Contains(blanked[at[0]:at[2]], "|") {
			a.writeAll(strings.Trim(target, `"`))
		} else {
			a.unknown(c.name, "its program writes to a file or a command that is known only when the block runs")
		}
	}
	if strings.Contains(blanked, "system") || strings.Contains(blanked, "getline") && strings.Contains(blanked, "|") {
		a.unknown(c.name, "its program runs commands")
	}
	a.edit(c.from(1), c.has("i"), "")
}

var perlSubstitution = regexp.MustCompile(`^\s*(?:s/(?:[^/\\]|\\.)*/(?:[^/\\]|\\.)*/[gimsx]*;?\s*)+$`)

func (a *analysis) perl(c *invocation) {
	if programs := c.values("e E"); len(programs) != 1 || !perlSubstitution.MatchString(programs[0]) || c.has(".") {
		a.otherTool(c)
	} else {
		a.edit(c.operands, c.has("i"), "")
	}
}

// format is for a tool that rewrites Python files.
func (a *analysis) format(c *invocation) {
	if c.name == "ruff" && len(c.operands) > 0 {
		if c.operands[0] != "format" && !c.has("fix") {
			return
		}
		c.operands = c.from(1)
	}
	for _, operand := range orJust(c.operands, ".") {
		if a.isFolder(operand) {
			operand += "/" + anyText + ".py"
		}
		a.edit([]string{operand}, !c.has("check diff check-only"), "")
	}
}
