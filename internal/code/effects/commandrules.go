package effects

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
)

// orJust returns a list or, if that is empty, one of only its default.
func orJust(list []string, otherwise string) []string {
	if len(list) == 0 {
		return []string{otherwise}
	}
	return list
}

// when returns one of two values.
func when[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

func onOperands(effect func(*analysis, string)) func(*analysis, *invocation) {
	return func(a *analysis, c *invocation) {
		for _, operand := range c.operands {
			effect(a, operand)
		}
	}
}

// readOperands is for a command that only reads, so that an option's value which is taken for a file does no harm.
func (a *analysis) readOperands(c *invocation) {
	for _, operand := range c.operands {
		if a.exists(operand) {
			a.read(operand)
		}
	}
}

func (a *analysis) removeAll(paths ...string) {
	for _, p := range paths {
		a.remove(p)
	}
}

func (a *analysis) writeAll(paths ...string) {
	for _, p := range paths {
		if p != "-" {
			a.write(p, nil)
		}
	}
}

func (a *analysis) lookUpHost(c *invocation) {
	if len(c.operands) > 0 {
		a.connect(c.operands[len(c.operands)-1], "443")
	}
}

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

func (a *analysis) ls(c *invocation) {
	if len(slices.DeleteFunc(slices.Clone(c.args), func(arg string) bool { return arg == "" || arg[0] != '-' || strings.Trim(arg, "-1tSrAad") == "" })) > 0 {
		return
	}
	var names []string
	for _, operand := range orJust(c.operands, ".") {
		if c.has("d") || !a.isFolder(operand) {
			names = append(names, operand)
			continue
		}
		for _, name := range a.glob(escapeGlob(operand)+"/*", c.has("a A")) {
			names = append(names, baseName(name))
		}
	}
	c.print(names...)
}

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

func (a *analysis) makeTemporary(c *invocation) {
	name := temporaryName
	if folders := append(c.values("p"), c.operands...); len(folders) > 0 && !c.has("t") {
		name = path.Join(when(c.has("p"), folders[0], path.Dir(folders[0])), "tmp-file")
	}
	a.made[a.names(name, false)[0]] = &madeFile{isFolder: c.has("d")}
	c.print(name)
}

func (a *analysis) decode(c *invocation) {
	a.noted[noteDecodes] = a.noted[noteDecodes] || c.has("d D r decode")
	if a.writeAll(c.values("o")...); c.name == "xxd" && len(c.operands) == 2 && a.exists(c.operands[0]) {
		a.writeAll(c.operands[1])
	}
	a.readOperands(c)
}

// findFiles reads find. Its tests of names and types narrow the list, and any other may hold for all.
func (a *analysis) findFiles(c *invocation) {
	at := slices.IndexFunc(append(slices.Clip(c.args), "-"), func(arg string) bool { return arg != "" && strings.ContainsAny(arg[:1], "-(!") })
	var found []string
	for _, top := range orJust(c.args[:at], ".") {
		below, isWhole := a.walk(top)
		if f := (File{Name: top, IsFolder: a.isFolder(top)}); a.exists(top) && findTest(c.args[at:], f, 0) {
			found = append(found, top)
		}
		for _, f := range below {
			depth := strings.Count(f.Name, "/") + 1
			if f.Name = joinPaths(top, f.Name); findTest(c.args[at:], f, depth) {
				found = append(found, f.Name)
			}
		}
		if a.spend(len(below) * len(c.args)); !isWhole || a.Unsettled && len(found) == 0 {
			glob := "*"
			if name := slices.Index(c.args, "-name"); name >= 0 && name+1 < len(c.args) && !slices.Contains(c.args, "-o") && !slices.Contains(c.args, "!") && !slices.Contains(c.args, "-not") {
				glob = c.args[name+1]
			}
			found = append(found, globAsText(top+"/**/"+glob))
		}
	}
	for i := at; i < len(c.args); i++ {
		switch action := c.args[i]; action {
		case "-delete":
			a.removeAll(found...)
		case "-exec", "-ok":
			end := slices.IndexFunc(append(slices.Clip(c.args[i:]), ";"), func(arg string) bool { return arg == ";" || arg == "+" })
			a.runForEach(c.args[i+1:i+end], "{}", found)
			i += end
		case "-execdir", "-okdir", "-fprint", "-fprintf", "-fls":
			a.unknown("find "+action, "it may change files")
		}
	}
	if !slices.Contains(c.args, "-exec") && !slices.Contains(c.args, "-printf") {
		c.print(found...)
	}
}

// findTest reports whether find's expression may hold for a file. With "-o" it may if any of the names fits.
func findTest(args []string, f File, depth int) bool {
	hasChoice, fitsAny, hasName := slices.Contains(args, "-o") || slices.Contains(args, "-or"), false, false
	if slices.Contains(args, "-prune") {
		return true
	}
	for i := 0; i+1 < len(args) && args[i] != "-exec"; i++ {
		operand := args[i+1]
		var holds bool
		switch args[i] {
		case "-name":
			holds = globTest(operand, 0)(path.Base(f.Name))
		case "-iname":
			holds = globTest(strings.ToLower(operand), 0)(strings.ToLower(path.Base(f.Name)))
		case "-path", "-wholename":
			holds = globTest(operand, 0)(f.Name)
		case "-type":
			holds = (operand == "d") == f.IsFolder
		case "-maxdepth", "-mindepth":
			if limit, known := position(textOf(operand), 1000, 0); known && (args[i] == "-maxdepth" && depth > limit || args[i] == "-mindepth" && depth < limit) {
				return false
			}
			continue
		case "-o", "-or":
			fitsAny = fitsAny || !strings.HasSuffix(operand, "name")
			continue
		case "(":
			if i > 0 && (args[i-1] == "!" || args[i-1] == "-not") {
				return true
			}
			continue
		default:
			continue
		}
		holds = holds != (i > 0 && (args[i-1] == "!" || args[i-1] == "-not")) || isWild(operand)
		if hasChoice && args[i] != "-type" {
			hasName, fitsAny = true, fitsAny || holds
		} else if !holds && !hasChoice {
			return false
		}
	}
	return fitsAny || !hasName
}

func (a *analysis) runForEach(words []string, placeholder string, items []string) {
	for _, item := range items {
		filled := slices.Clone(words)
		for i := range filled {
			filled[i] = strings.ReplaceAll(filled[i], placeholder, item)
		}
		a.runCommand(filled, script{text: anyText})
	}
}

// afterOptions returns the command that follows a wrapper's own options.
func afterOptions(args []string, valued string) []string {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		if len(args[0]) == 2 && strings.Contains(valued, args[0][1:]) && len(args) > 1 {
			args = args[1:]
		}
		args = args[1:]
	}
	return args
}

func (a *analysis) xargs(c *invocation) {
	words, items := afterOptions(c.args, "InPLdaE"), lines(c.input.text)
	own := parseOptions(c.args[:len(c.args)-len(words)], "InPLdaE")
	if own.has("a") {
		items = []string{anyText}
	}
	if own.has("I") && own.values("I")[0] != "" {
		a.runForEach(words, own.values("I")[0], items)
		return
	} else if !own.has("0 d") {
		items = strings.Fields(strings.Join(items, " "))
	}
	if len(words) > 0 && len(items) > 0 {
		a.runCommand(slices.Concat(words, items), script{})
	}
}

func (a *analysis) wrapper(c *invocation) {
	words := afterOptions(c.args, "nuksf")
	a.noted[hintProcesses] = a.noted[hintProcesses] || c.name == "nohup" || c.name == "setsid"
	if c.name == "command" && len(words) < len(c.args) {
		return
	} else if c.name == "timeout" {
		words = words[min(len(words), 1):]
	}
	for ; c.name == "env" && len(words) > 0 && strings.Contains(words[0], "="); words = words[1:] {
		name, given, _ := strings.Cut(words[0], "=")
		a.set(a.environment, name, textOf(given))
	}
	if len(words) > 0 {
		c.output = a.runCommand(words, c.input)
	}
}

func (a *analysis) changeMode(c *invocation) {
	// A mode such as -x has been taken for an option.
	for _, operand := range c.from(when(c.has("x w r reference"), 0, 1)) {
		a.alter(operand, c.has("R recursive"))
	}
}

func (a *analysis) transfer(c *invocation) {
	sources, destination := c.operands, "."
	if folders := c.values("t target-directory"); len(folders) > 0 {
		destination = folders[0] + "/"
	} else if last := len(sources) - 1; last > 0 {
		sources, destination = sources[:last], sources[last]
	} else if c.name != "ln" {
		a.writeAll(slices.DeleteFunc(slices.Clone(sources), func(s string) bool { return !isWild(s) })...)
		return
	}
	for _, source := range sources {
		target := a.into(source, destination)
		if c.has("T") || c.name == "ln" && c.has("n") {
			target = destination
		}
		switch {
		case c.name == "ln":
			a.link(source, target, !c.has("s symbolic"))
		case c.name == "mv":
			a.move(source, target)
		case !c.has("n no-clobber") || !a.exists(target):
			a.read(source)
			a.copyTo(source, target)
		}
	}
}

func (a *analysis) tee(c *invocation) {
	for _, file := range c.operands {
		a.save(file, c.input, c.has("a append"))
	}
	c.output = c.input
}

func (a *analysis) dd(c *invocation) {
	for _, operand := range c.operands {
		if file, found := strings.CutPrefix(operand, "of="); found || isAnyFile(operand) {
			a.writeAll(file)
		}
	}
}

func (a *analysis) split(c *invocation) {
	a.writeAll(orJust(c.from(1), "x")[0] + anyName)
	a.readOperands(c)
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

func (a *analysis) sqlite(c *invocation) {
	if len(c.operands) == 0 {
		return
	}
	statements := cmp.Or(strings.Join(c.from(1), ";"), c.input.text)
	if a.read(c.operands[0]); regexp.MustCompile(`(?:^|[\s;])\.(?:import|out|once|read|sh|sys|save|back|rest)`).MatchString(statements) {
		a.unknown(c.name, "it has a command that may write files")
	}
	a.runSQL(strings.TrimPrefix(c.operands[0], ":memory:"), statements)
}

func (a *analysis) psql(c *invocation) {
	for _, address := range append(c.values("d"), c.operands...) {
		a.connectTo(address)
	}
	for _, host := range c.values("h") {
		a.connect(host, orJust(c.values("p"), "5432")[0])
	}
	statements := strings.Join(c.values("c command"), ";")
	if a.writeAll(c.values("o output")...); c.has("f file") || regexp.MustCompile(`\\(?:copy|[ow!ig])\b|\\!`).MatchString(cmp.Or(statements, c.input.text)) {
		a.unknown(c.name, "it has a command that may write files")
	}
}

func (a *analysis) tar(c *invocation) {
	if len(c.args) > 0 && !strings.HasPrefix(c.args[0], "-") {
		c = parseOptions(append([]string{"-" + c.args[0]}, c.args[1:]...), commands["tar"].valued)
	}
	switch archives := c.values("f file"); {
	case c.has("x extract") && !c.has("O to-stdout"):
		a.unpackArchive("tar", when(c.has("strip-components transform"), anyText, orJust(archives, anyText)[0]), orJust(c.values("C directory"), ".")[0])
	case c.has("c r u A create append update delete"):
		a.writeAll(archives...)
	}
	if c.has("remove-files") {
		for _, name := range c.operands {
			a.remove(joinPaths(append(c.values("C directory"), name)...))
		}
	}
	a.readOperands(c)
}

func (a *analysis) zip(c *invocation) {
	if a.readOperands(c); c.name == "unzip" && !c.has("l t p v Z") {
		a.unpackArchive(c.name, when(c.has("j"), anyText, orJust(c.operands, anyText)[0]), orJust(c.values("d"), ".")[0])
	} else if c.name == "zip" && len(c.operands) > 0 {
		if a.writeAll(c.operands[0] + when(path.Ext(c.operands[0]) == "", ".zip", "")); c.has("m") {
			a.removeAll(c.from(1)...)
		}
	}
}

func (a *analysis) compress(c *invocation) {
	ending := map[byte]string{'g': ".gz", 'b': ".bz2", 'x': ".xz", 'u': ".xz"}[c.name[0]]
	for _, file := range c.operands {
		if a.read(file); c.has("c l t stdout") {
			continue
		} else if c.has("r S") {
			a.unknown(c.name, "it replaces files with others")
		} else if strings.Contains(c.name, "un") || c.has("d decompress") {
			a.writeAll(strings.TrimSuffix(strings.Replace(file, ".tgz", ".tar", 1), ending))
		} else {
			a.writeAll(file + ending)
		}
		if !c.has("k keep") {
			a.remove(file)
		}
	}
}

var (
	gitReads = setOf(`status log diff show blame grep ls-files ls-tree rev-parse rev-list describe shortlog reflog cat-file show-ref check-ignore
		archive merge-base whatchanged count-objects for-each-ref version help`)
	gitRecords = setOf("add commit tag branch config remote init gc notes fetch push")
)

func (a *analysis) git(c *invocation) {
	if len(c.operands) == 0 {
		return
	}
	for i := 0; i+1 < len(c.args) && c.args[i] == "-C"; i += 2 {
		a.changeFolder(c.args[i+1])
	}
	for _, operand := range c.from(1) {
		a.connectTo(operand)
	}
	repository := "."
	for depth := 0; depth < 20 && !a.exists(repository+"/.git"); depth++ {
		repository += "/.."
	}
	named := c.from(1)
	if at := slices.Index(c.args, "--"); at >= 0 {
		named = c.args[at+1:]
	}
	a.writeAll(c.values("o output")...)
	switch action := c.operands[0]; {
	case action == "config" && c.has("f file") && len(named) > 1:
		a.writeAll(append(c.values("file"), named[0])...)
		return
	case gitReads[action], action == "apply" && c.has("check stat"), action == "stash" && slices.Contains(named, "list"), action == "config" && (c.has("list l get") || len(named) == 1),
		(action == "branch" || action == "tag" || action == "remote") && len(named) == 0, action == "clean" && (c.has("n dry-run") || slices.Contains(c.args, "-n")):
		return
	case action == "config" && c.has("global"):
		a.writeAll(homeRoot + "/.gitconfig")
		return
	case action == "clone" && len(named) > 0:
		a.unpack("git clone", strings.TrimSuffix(orJust(named[1:], path.Base(named[0]))[0], ".git"))
		return
	case action == "init":
		a.makeFolder(orJust(named, ".")[0] + "/.git")
	case gitRecords[action], len(named) == 0 && c.has("b c") && (action == "checkout" || action == "switch"), action == "rm" && c.has("cached"):
	case action == "rm":
		for _, name := range named {
			a.removeAll(a.glob(strings.Replace(name, "*", "**/*", 1), true)...)
		}
	case action == "mv":
		a.transfer(&invocation{name: action, operands: named})
	case (action == "restore" || action == "checkout") && len(named) > 0 && !slices.ContainsFunc(named, func(name string) bool { return !a.exists(name) }):
		for _, name := range named {
			a.alter(name, true)
		}
	default:
		a.unknown(when(a.origin.file == "", "git "+action, "git"), "it may change any of the repository's files")
	}
	for _, hook := range a.glob(repository+"/.git/hooks/*", true) {
		if !strings.HasSuffix(hook, ".sample") && !isWild(hook) {
			a.use(hook)
			a.unknown("git", "it may run the repository's hooks")
		}
	}
	a.alter(repository+"/.git", true)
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

func (a *analysis) download(c *invocation) {
	for _, address := range c.operands {
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		if a.connectTo(address); c.name == "curl" && c.has("O remote-name") || c.name == "wget" && !c.has("O output-document spider") {
			name, _, _ := strings.Cut(address, "?")
			a.writeAll(joinPaths(append(c.values("P"), baseName(name))...))
		}
	}
	a.writeAll(slices.DeleteFunc(c.values("o O D c output output-document"), func(file string) bool { return file == "" })...)
}

func (a *analysis) dial(c *invocation) {
	if len(c.operands) > 1 && !c.has("l") {
		a.connect(c.operands[0], c.operands[1])
	}
}

func (a *analysis) pip(c *invocation) {
	if len(c.operands) == 0 || !setOf("install uninstall download wheel")[c.operands[0]] {
		return
	}
	a.noted[hintInstalls] = a.noted[hintInstalls] || c.operands[0] == "install"
	for _, requirement := range slices.Concat(c.from(1), c.values("e editable i index-url")) {
		project, _, _ := strings.Cut(requirement, "[")
		if !a.connectTo(requirement) && (strings.ContainsAny(project, "/") || project == ".") && path.Ext(project) != ".whl" {
			a.use(project + "/setup.py")
			a.unknown("pip", "it runs the project's own build")
		}
	}
	for _, folder := range c.values("t target") {
		a.unpack("pip", folder)
	}
}

// runInput reads the code that an interpreter gets on its standard input.
func (a *analysis) runInput(c *invocation, read func(script)) {
	if c.input.name != "" && c.input.text == anyText {
		a.follow(c.input.name, read)
	} else if isAnyFile(strings.TrimSpace(c.input.text)) && !strings.Contains(strings.TrimSpace(c.input.text), "\n") {
		a.noted[hintRunsText] = true
		a.unknown(c.name, "it runs text that is known only when the block runs")
	} else {
		read(c.input)
	}
}

// inline is code that is given as an argument. Its lines are the block's own if it starts on the command's.
func (a *analysis) inline(text string) script {
	if a.origin.fixed {
		return script{text: text, origin: a.here()}
	}
	return script{text: text, origin: origin{file: a.origin.file, offset: a.line - 1}}
}

func (a *analysis) python(c *invocation) {
	for args := c.args; ; args = args[1:] {
		switch {
		case len(args) == 0 || args[0] == "-":
			a.runInput(c, func(s script) { a.runPython(script{text: s.text, origin: s.origin}, args[min(len(args), 1):]) })
		case args[0] == "-V":
		case !strings.HasPrefix(args[0], "-"):
			a.follow(args[0], func(s script) { a.runPython(s, args[1:]) })
		case len(args) > 1 && (args[0] == "-W" || args[0] == "-X"):
			args = args[1:]
			continue
		case len(args) > 1 && strings.HasSuffix(args[0], "c"):
			a.runPython(a.inline(args[1]), args[2:])
		case len(args) > 1 && strings.HasSuffix(args[0], "m"):
			a.runModule(args[1], args[2:], c.input)
		default:
			continue
		}
		return
	}
}

// runModule is python -m.
func (a *analysis) runModule(name string, args []string, input script) {
	file := strings.ReplaceAll(name, ".", "/")
	for _, main := range []string{file + ".py", file + "/__main__.py"} {
		if a.exists(main) {
			a.inPython(a.absolute(".")[0], append([]string{main}, args...), func(p *python) {
				if parent := path.Dir(main); parent != "." {
					p.importModule(strings.ReplaceAll(parent, "/", "."), "")
				}
				a.follow(main, func(s script) { p.module(s, "__main__", newScope(nil)) })
			})
			return
		}
	}
	switch c := parseOptions(args, ""); name {
	case "site", "platform", "sysconfig", "http.server", "calendar", "this", "py_compile", "compileall":
	case "json.tool":
		a.writeAll(c.from(1)...)
	case "zipfile", "tarfile":
		if c.has("c create") {
			a.writeAll(orJust(c.operands, anyText)[0])
		} else if c.has("e extract") {
			a.unpackArchive(name, orJust(c.operands, anyText)[0], orJust(c.from(1), ".")[0])
		}
	case "cProfile":
		words := afterOptions(args, "os")
		a.writeAll(parseOptions(args[:len(args)-len(words)], "os").values("o")...)
		a.python(&invocation{name: "python", args: when(slices.Contains(args, "-m"), append([]string{"-m"}, words...), words), input: input})
	case "venv":
		onOperands(func(a *analysis, folder string) { a.unpack(name, folder) })(a, c)
	case "unittest":
		for i, operand := range c.operands {
			if module := strings.ReplaceAll(operand, ".", "/") + ".py"; a.exists(module) {
				c.operands[i] = module
			}
		}
		a.pytest(c)
	default:
		a.runCommand(append([]string{name}, args...), input)
	}
}

func (a *analysis) pytest(c *invocation) {
	var files []string
	for _, operand := range c.operands {
		if operand, _, _ = strings.Cut(operand, "::"); a.isFolder(operand) {
			files = slices.Concat(files, a.glob(operand+"/**/test*.py", false), a.glob(operand+"/**/*_test.py", false))
		} else if a.exists(operand) || path.Ext(operand) == ".py" {
			files = append(files, operand)
		}
	}
	if len(files) == 0 {
		files = slices.Concat(a.glob("**/test*.py", false), a.glob("**/*_test.py", false))
	}
	files = slices.DeleteFunc(append(a.glob("**/conftest.py", false), files...), func(file string) bool { return strings.Contains(file, "-packages/") })
	if slices.ContainsFunc(files, func(file string) bool { return !a.exists(file) && !strings.HasSuffix(file, "conftest.py") }) {
		a.unknown("pytest", "the tests that it will run are not all known")
	}
	a.writeAll(c.values("junitxml junit-xml log-file html")...)
	a.removeAll(c.values("basetemp")...)
	a.runTests(files)
}

func (a *analysis) subshell(c *invocation) {
	args := afterOptions(c.args, "o")
	own := parseOptions(c.args[:len(c.args)-len(args)], "")
	if len(args) > 0 && own.has("o") && args[0] == "pipefail" {
		args = args[1:]
	}
	switch {
	case own.has("n"):
	case own.has("c") && len(args) > 0:
		code := a.inline(args[0])
		code.name = orJust(args[1:], "sh")[0]
		c.output = a.runShell(code, args[min(len(args), 2):], c.input)
	case len(args) == 0 || own.has("s"):
		a.runInput(c, func(s script) { a.runShell(s, args, script{}) })
	default:
		a.follow(args[0], func(s script) { a.runShell(s, args[1:], c.input) })
	}
}

// runScript reads a file that is run by its own name.
func (a *analysis) runScript(words []string, input script) {
	a.follow(words[0], func(s script) {
		switch first, _, _ := strings.Cut(s.text, "\n"); {
		case strings.HasPrefix(first, "#!") && strings.Contains(first, "python"):
			a.runPython(s, words[1:])
		case strings.HasPrefix(first, "#!") && !regexp.MustCompile(`\b(?:ba|da)?sh\b`).MatchString(first) || strings.ContainsRune(s.text, 0):
			a.unknown(nameOf(s.name), "only Python and shell code can be read")
		default:
			a.runShell(s, words[1:], input)
		}
	})
}

// toolFiles are those in which a tool finds what to run.
var toolFiles = byName(map[string][]string{"make": {"Makefile", "makefile"}, "npm npx yarn": {"package.json"}})

// otherTool is for a program whose code cannot be read. The files with that code are still named.
func (a *analysis) otherTool(c *invocation) {
	a.noted[hintInstalls] = a.noted[hintInstalls] || slices.Contains(c.operands, "install") && c.name != "make" || slices.Contains(c.operands, "add")
	for _, file := range slices.Concat(toolFiles[c.name], c.operands[:min(len(c.operands), 1)]) {
		a.use(file)
	}
	if c.name != "make" || !c.has("n dry-run") {
		a.unknown(c.name, "only Python and shell code can be read")
	}
}
