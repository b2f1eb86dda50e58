package effects

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

func (a *analysis) runForEach(words []string, placeholder string, items []string) {
	for _, item := range items {
		filled := slices.Clone(words)
		for i := range filled {
			filled[i] = strings.ReplaceAll(filled[i], placeholder, item)
		}
		a.runCommand(filled, script{text: anyText})
	}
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

// runTests reads a test runner's work: it imports each file, and calls all that is defined there.
func (a *analysis) runTests(files []string) {
	a.inPython(a.absolute(".")[0], []string{"pytest"}, func(p *python) {
		for _, file := range files {
			p.push(p.searchPath[0].object, nil, textOf(a.absolute(path.Dir(file))[0], a.absolute(path.Dir(file) + "/..")[0]))
			for _, module := range p.loadModule(path.Dir(file), strings.TrimSuffix(path.Base(file), ".py")) {
				for _, name := range sortedNames(module.scope) {
					if strings.HasPrefix(strings.ToLower(name), "test") || strings.HasPrefix(name, "pytest_") || strings.HasPrefix(name, "setup") || strings.HasPrefix(name, "teardown") {
						p.maybe(func() { p.callAll(module.scope.vars[name]) })
					}
				}
			}
		}
	})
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

func (p *python) startProcess(c call) value {
	p.noted[hintProcesses] = true
	command := c.argOrAny("0 args cmd command")
	if strings.HasPrefix(c.name, "os.exec") {
		command = c.argOrAny("1")
	}
	input := script{text: orElse(c.keywords["input"], anything).only(), origin: p.here()}
	p.inProcess(func() {
		if folder := c.keywords["cwd"]; folder != nil && folder.only() != "None" {
			p.changeFolder(folder.texts()...)
		}
		for _, env := range c.keywords["env"] {
			for i := 0; env.kind == mapping && i < len(env.keys); i++ {
				p.set(p.environment, env.keys[i].only(), env.lookUp(env.keys[i]))
			}
		}
		p.within(p.here(), func() {
			for _, x := range command {
				if x.kind != sequence {
					p.runShell(script{text: x.String(), origin: p.here()}, nil, input)
				} else if x.inexact { // of which the first is still the program
					p.runCommand(value{x}.words(), input)
				} else {
					for _, words := range combinations(x.items) {
						p.runCommand(words, input)
					}
				}
			}
		})
	})
	return nil
}

func (p *python) splitCommand(c call) value {
	if command := c.arg("0").only(); !strings.ContainsAny(command, `'"\`) {
		return p.listOfTexts(text, false, strings.Fields(command))
	}
	return c.arg("0") // which is then read as a shell would
}

func (p *python) runText(c call) value {
	for _, x := range c.argOrAny("0 stmt") {
		if x.kind != text && strings.HasPrefix(c.name, "timeit") {
			p.callBack(c)
			continue
		}
		if p.noted[hintRunsText] = true; isWild(x.String()) {
			p.unknown(strings.TrimPrefix(c.name, "builtins."), "it runs text that is known only when the block runs")
			for _, e := range p.effects { // as in exec(open(name).read())
				if e.Line == p.line && e.File == p.origin.file && path.Ext(e.Target) == ".py" {
					p.use(path.Join(workspaceRoot, e.Target))
				}
			}
		} else {
			p.module(script{text: strings.TrimSpace(x.text), origin: p.here()}, "__main__", p.scope)
		}
	}
	return anything
}

func (p *python) runFile(c call) value {
	for _, name := range c.argOrAny(when(c.name == "runpy.run_path", "0 path_name", "1 location")).texts() {
		p.follow(name, func(s script) { p.module(s, "__main__", newScope(nil)) })
	}
	if c.name != "runpy.run_path" {
		p.unknown(c.name, "the calls into a module that is loaded in this way are not followed")
	}
	return anything
}
