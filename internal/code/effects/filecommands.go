package effects

import (
	"path"
	"slices"
	"strings"
)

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

func (a *analysis) makeTemporary(c *invocation) {
	name := temporaryName
	if folders := append(c.values("p"), c.operands...); len(folders) > 0 && !c.has("t") {
		name = path.Join(when(c.has("p"), folders[0], path.Dir(folders[0])), "tmp-file")
	}
	a.made[a.names(name, false)[0]] = &madeFile{isFolder: c.has("d")}
	c.print(name)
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
