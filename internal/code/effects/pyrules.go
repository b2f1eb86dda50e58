package effects

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// rule reads a call of a library's function. It returns the result, or nil if that is just some object of the library's.
type rule func(*python, call) value

func (p *python) libraryCall(name string, c call) (result value) {
	c.name = name
	root, last := rootOf(name), lastPart(name)
	switch isResult := strings.Contains(name, "()"); {
	case functionRules[name] != nil:
		result = functionRules[name](p, c)
	case plainLibraries[root] || isResult || strings.HasPrefix(name, "os.path.") || strings.HasPrefix(name, "os.environ."):
		if result = p.otherCall(last, c); root == "builtins" || root == "json" || root == "pathlib" || root == "yaml" {
			return result
		}
		result = nil
	case systemLibraries[root]:
		p.unknown(name, "it may change files")
	default:
		p.unknown(name, "Countersign does not know what that library does")
		p.otherCall(last, c)
	}
	return orElse(result, value{{kind: library, text: root + "()"}})
}

// harmlessName matches the functions that may be given a file's name without changing it.
var harmlessName = regexp.MustCompile(`(?i)^_*(?:read|load|open$|parse|from|get|is|has|set|add|p?print$|log|debug|info|warn|error|exception|critical|exit|assert|append|extend|` +
	`writerow|dumps|match|search|sub|split|find|format|join|starts|ends|count|index|l?stat|same|cmp|guess|check|compile|validate|describe|contains|` +
	`text|annotate|plot|legend|hist|bar|scatter|drop|sort|group|assign|agg|merge|pivot|melt|fill|filter|rename$|replace$|insert|put$|pop|remove$|discard|update|` +
	`unified_diff|tqdm|image|document|presentation|series|dataframe|array)|(?:reader|excelfile|parquetfile|error|exception|title|label|parser|diff|dict|counter)$`)

// otherCall reads a call that has no rule of its own. It is an unknown effect if it is given one of the workspace's files.
func (p *python) otherCall(name string, c call) value {
	if strings.Contains(c.name, ".DataFrame.") { // whose first argument is the table
		c = c.after(1)
	}
	if r := methodRules[name]; r != nil {
		return orElse(r(p, c), anything)
	}
	p.callBack(c)
	given := union(c.all()...)
	for i := 0; i < len(given) && !harmlessName.MatchString(name); i++ {
		if given[i].kind == mapping { // of settings
			given = union(given, union(given[i].items...))
		}
	}
	for _, x := range given {
		switch {
		case x.kind == sequence && (name == "heappush" || name == "insort" || name == "heapify"):
			x.inexact = true
			p.push(x.object, nil, c.argOrAny("1"))
		case x.kind == database && strings.HasPrefix(name, "read"):
			p.read(x.text)
		case x.kind == database:
			p.write(x.text, nil)
		case !x.isTextual() || x.text == "" || len(x.text) > 1000:
		case networkCall.MatchString(c.name) && p.connectTo(x.text):
		case strings.Trim(x.text, "./") == "" || isWild(x.text) || !p.exists(x.text) || p.isFolder(x.text) && x.kind == text:
		case writingName.MatchString(name):
			p.alter(x.text, false)
		case harmlessName.MatchString(name):
			if readingName.MatchString(name) {
				p.read(x.text)
			}
		default:
			p.unknown(cmp.Or(c.name, "a function"), "it is given "+p.names(x.text, true)[0]+", and may change it")
		}
	}
	return anything
}

var (
	writingName = regexp.MustCompile(`^(?:dump|export|print|save|write|to)_`)
	readingName = regexp.MustCompile(`(?i)^(?:read|load|open|parse|from|document)|reader$`)
	networkCall = regexp.MustCompile(`^(?:requests|httpx|aiohttp|urllib3|websockets?|psycopg2?|redis)\b`)
)

// callBack calls the functions that a library is given, with any arguments.
func (p *python) callBack(c call) {
	for _, x := range union(c.all()...) {
		if x.kind == function || x.kind == partial || x.kind == library && systemLibraries[rootOf(x.text)] && functionRules[x.text] != nil {
			p.maybe(func() { p.call(value{x}, call{spread: true}) })
		}
	}
}

func nothing(*python, call) value { return anything }

func returns(v value) rule { return func(*python, call) value { return v } }

func notes(hint string) rule {
	return func(p *python, _ call) value {
		p.noted[hint] = true
		return anything
	}
}

func both(first, second rule) rule {
	return func(p *python, c call) value {
		first(p, c)
		return second(p, c)
	}
}

func (p *python) openArchive(c call) value {
	p.archives = union(p.archives, opens("0 file name", "1 mode", "r")(p, c).each(func(x atom) value { return textOf(cmp.Or(x.text, anyText)) }))
	return nil
}

func returnsOwn(r rule) rule { return both(r, returns(nil)) }

// paths returns the paths that an argument may be. An open file is none.
func (v value) paths() (paths []string) {
	for _, x := range v {
		if x.kind != stream && x.kind != constant && x.kind != number {
			paths = append(paths, x.String())
		}
	}
	return paths
}

// words returns a list's items as a command's arguments.
func (v value) words() (words []string) {
	items, inexact := v.items()
	for _, item := range items {
		words = append(words, item.only())
	}
	if inexact {
		return append(words, anyText)
	}
	return words
}

func onPaths(argument string, effect func(*analysis, string)) rule {
	return func(p *python, c call) value {
		for _, name := range c.arg(argument).paths() {
			effect(p.analysis, name)
		}
		return nil
	}
}

func reads(argument string) rule { return onPaths(argument, (*analysis).read) }

func writes(argument string) rule {
	return onPaths(argument, func(a *analysis, p string) { a.write(p, nil) })
}

func writesWithEnding(argument, ending string) rule {
	return onPaths(argument, func(a *analysis, p string) {
		if extension := path.Ext(p); extension != ending && (extension == "" || ending != ".png") && !strings.HasSuffix(p, anyText) {
			p += ending
		}
		a.write(p, nil)
	})
}

func (a *analysis) touch(p string) {
	if !a.exists(p) && !isWild(p) {
		a.write(p, nil)
	}
}

func opens(argument, mode, usualMode string) rule {
	return func(p *python, c call) (streams value) {
		for _, mode := range orElse(c.arg(mode), textOf(usualMode)).texts() {
			mode, _, _ = strings.Cut(mode, ":") // as in tarfile's "r:xz"
			for _, name := range c.arg(argument).paths() {
				switch {
				case mode == "w":
					p.write(name, &script{origin: p.here()})
				case strings.ContainsAny(mode, "wax+") || isWild(mode):
					p.write(name, nil)
				default:
					p.read(name)
				}
				streams = union(streams, valueOf(stream, name))
			}
		}
		return orElse(streams, value{{kind: stream}})
	}
}

func (p *python) openDescriptor(c call) value {
	if flags := c.arg("1 flags"); len(flags) == 1 && flags[0].text == "os.O_RDONLY" {
		return both(reads("0 path"), returns(someCount))(p, c)
	}
	return both(writes("0 path"), returns(someCount))(p, c)
}

func (p *python) fileInput(c call) value {
	names := c.argOrAny("0 files").each(func(x atom) value {
		if x.kind == sequence {
			return value{x}.element()
		}
		return value{x}
	})
	if mayEdit, _ := orElse(c.arg("1 inplace"), none).truth(); mayEdit {
		return writes("0")(p, call{args: []value{names}})
	}
	return reads("0")(p, call{args: []value{names}})
}

func (p *python) writeText(c call) value {
	return onPaths("0", func(a *analysis, name string) { a.write(name, &script{text: c.arg("1 data").only(), origin: a.here()}) })(p, c)
}

// writeMethod is a document's, which takes a file's name, or a stream's, which takes any text.
func (p *python) writeMethod(c call) value {
	for _, x := range c.arg("0 file file_or_filename") {
		if x.kind == pathname || x.kind == text && path.Ext(x.text) != "" && plainFileName.MatchString(x.text) && !strings.Contains(x.text, " ") {
			p.write(x.text, nil)
		} else if x.kind != stream && (strings.HasPrefix(c.name, "xml") || strings.HasPrefix(c.name, "lxml") || strings.Contains(strings.ToLower(c.name), "pdf")) {
			p.write(x.String(), nil)
		}
	}
	return nil
}

func transfers(effect func(a *analysis, from, to string)) rule {
	return func(p *python, c call) value {
		to := c.argOrAny("1 dst target")
		for _, pair := range combinations([]value{c.argOrAny("0 src"), to}) {
			effect(p.analysis, pair[0], pair[1])
		}
		return to
	}
}

// unpacks is for a function that is given an archive or, without that argument, a method of the one that was opened last.
func unpacks(archive, folder string) rule {
	return func(p *python, c call) value {
		for _, name := range orElse(c.arg(folder), textOf(".")).texts() {
			p.unpackArchive(lastPart(c.name), orElse(c.arg(archive), p.archives).only(), name)
		}
		return nil
	}
}

func (p *python) makeArchive(c call) value {
	endings := map[string]string{"zip": ".zip", "tar": ".tar", "gztar": ".tar.gz", "bztar": ".tar.bz2", "xztar": ".tar.xz"}
	names := compute(text, concatenate, c.arg("0 base_name"), textOf(cmp.Or(endings[c.arg("1 format").only()], "."+anyName)))
	writes("0")(p, call{args: []value{names}})
	return names
}

func (p *python) temporary(c call) value {
	name := temporaryName
	if folder := c.arg("dir"); folder != nil && folder.only() != "None" && !isWild(folder.only()) {
		name = joinPaths(folder.only(), "tmp-file")
		p.made[p.names(name, false)[0]] = &madeFile{}
	}
	switch {
	case strings.HasSuffix(c.name, "File"):
		return valueOf(stream, name)
	case strings.HasSuffix(c.name, "mkstemp"):
		return p.list(false, someCount, textOf(name))
	}
	return textOf(name)
}

func (p *python) openDatabase(c call) (databases value) {
	for _, name := range orElse(c.arg("0 database url"), textOf(":memory:")).texts() {
		if p.connectTo(name) || name == "sqlite://" || strings.Contains(name, ":memory:") || strings.Contains(name, "mode=ro") {
			name = ""
		}
		name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, "sqlite:///"), "file:"), "?")
		if p.read(name); name != "" {
			p.touch(name)
		}
		databases = union(databases, valueOf(database, name))
	}
	return databases
}

var (
	writingSQL = regexp.MustCompile(`(?i)\b(?:insert|update|delete|create|drop|alter|replace\s+into|vacuum|reindex|analyze|truncate|pragma\s+\w+\s*=|pragma\s+(?:\w*(?:version|mode|id|size)\s*\(|optimize|wal_))|(?:^|;)\s*[` + wildcards + `]`)
	exportSQL  = regexp.MustCompile(`(?is)\b(?:copy\b.*\bto|into|attach(?:\s+database)?|export\s+database)\s+'([^']+)'`)
)

// runSQL reads statements for the database in a file.
func (a *analysis) runSQL(file, statements string) {
	if writingSQL.MatchString(statements) {
		a.write(file, nil)
	}
	for _, match := range exportSQL.FindAllStringSubmatch(statements, -1) {
		a.write(match[1], nil)
	}
}

func (p *python) databaseMethod(db atom, name string, c call) value {
	switch {
	case strings.HasPrefix(name, "exec") || name == "sql" || name == "query":
		for _, statements := range c.argOrAny("0").texts() {
			p.runSQL(db.text, statements)
		}
	case name != "cursor" && name != "connect" && name != "begin":
		return p.otherCall(name, c)
	}
	return value{db}
}

func joins(k kind) rule {
	return func(_ *python, c call) value {
		return compute(k, func(parts []string) string {
			if k == pathname {
				return path.Clean(joinPaths(parts...))
			}
			return joinPaths(parts...)
		}, c.args...)
	}
}

func converts(k kind, convert func(*python, string) string) rule {
	return func(p *python, c call) value {
		return compute(k, func(s []string) string { return convert(p, s[0]) }, c.arg("0 path"))
	}
}

func (p *python) normalized(name string) string {
	if strings.ContainsAny(name, " '\"") {
		return anyText // it may be quoted
	}
	return path.Clean(name)
}

func (p *python) fullPath(name string) string { return textOf(p.absolute(name)...).only() }

func (p *python) realPath(name string) string {
	return textOf(p.names(name, true)...).each(func(x atom) value {
		return textOf(p.expanded(joinPaths(when(isOutside(x.text), "", workspaceRoot), x.text)))
	}).only()
}

func (p *python) expanded(name string) string {
	if rest, found := strings.CutPrefix(name, "~"); found {
		return homeRoot + rest
	} else if strings.Contains(name, "$") {
		return anyText
	}
	return name
}

func splits(split func(string) (string, string)) rule {
	return func(p *python, c call) value {
		return c.arg("0").each(func(x atom) value {
			first, second := split(x.String())
			if second == "" && isWild(first) {
				second = anyName
			}
			return p.list(false, textOf(first), textOf(second))
		})
	}
}

func (p *python) relativePath(c call) value {
	return compute(when(c.name == "os.path.relpath", text, pathname), func(s []string) string {
		if rest, found := strings.CutPrefix(p.fullPath(s[0])+"/", p.fullPath(s[1])+"/"); found {
			return path.Clean(rest)
		}
		return anyText
	}, c.arg("0"), orElse(c.arg("1 start"), textOf(".")))
}

func (p *python) renamedPath(c call) value {
	return compute(pathname, func(s []string) string {
		stem, extension := splitExtension(baseName(s[0]))
		name := map[string]string{"pathlib.Path.with_suffix": stem + s[1], "pathlib.Path.with_name": s[1], "pathlib.Path.with_stem": s[1] + extension}[c.name]
		return joinPaths(folderName(s[0]), name)
	}, c.arg("0"), c.arg("1"))
}

func tests(holds func(File) bool) rule {
	return func(p *python, c call) value {
		return c.arg("0").each(func(x atom) value { return p.test(x.String(), holds) })
	}
}

var escapeGlob = strings.NewReplacer("[", `[[]`, "*", "[*]", "?", "[?]").Replace

func (p *python) listFiles(c call) value {
	var found []string
	for _, s := range combinations([]value{orElse(c.arg("0 path pathname"), textOf(".")), orElse(c.arg("1 pattern"), textOf("*"))}) {
		switch folder := escapeGlob(s[0]); c.name {
		case "glob.glob", "glob.iglob":
			if c.keywords["root_dir"] != nil {
				return anything
			}
			found = append(found, p.glob(s[0], false)...)
		case "os.listdir":
			for _, name := range p.glob(folder+"/*", true) {
				found = append(found, baseName(name))
			}
		case "pathlib.Path.rglob":
			found = append(found, p.glob(folder+"/**/"+s[1], true)...)
		default:
			found = append(found, p.glob(folder+"/"+s[1], true)...)
		}
	}
	if !strings.HasPrefix(c.name, "pathlib") && c.name != "os.scandir" {
		return p.listOfTexts(text, true, found)
	}
	for i := range found {
		found[i] = path.Clean(found[i])
	}
	return p.listOfTexts(pathname, true, found)
}

func (p *python) walkFolders(c call) value {
	top := c.argOrAny("0 top").only()
	k := when(c.name == "os.walk", text, pathname)
	below, isWhole := p.walk(top)
	if !isWhole || len(below) > maxItems {
		return p.list(true, p.list(false, valueOf(k, top+"/"+anyText), p.list(true, textOf(anyName)), p.list(true, textOf(anyName))))
	}
	contents := map[string]map[bool][]string{"": {}}
	for _, f := range below {
		folder := folderName(f.Name)
		if contents[folder] == nil {
			contents[folder] = map[bool][]string{}
		}
		contents[folder][f.IsFolder] = append(contents[folder][f.IsFolder], baseName(f.Name))
	}
	var steps []value
	for _, folder := range slices.Sorted(maps.Keys(contents)) {
		name := valueOf(k, strings.TrimSuffix(joinPaths(top, folder), "/"))
		steps = append(steps, p.list(false, name, p.listOfTexts(text, true, contents[folder][true]), p.listOfTexts(text, true, contents[folder][false])))
	}
	return p.list(true, steps...)
}

func (p *python) matchName(c call) value {
	if name, glob := c.arg("0").only(), c.arg("1").only(); !isWild(name + glob) {
		return boolean(globTest(glob, 0)(name))
	}
	return anything
}

func (p *python) getVariable(c call) value {
	if name := c.arg("0 key").only(); !isWild(name) && (c.arg("1 default") != nil || p.environment.vars[name] != nil) {
		return union(p.environment.vars[name], c.arg("1 default"))
	}
	return anything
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

func (p *python) importByName(c call) value {
	return c.argOrAny("0 name").each(func(x atom) value {
		if x.kind == namespace || x.kind == library && c.name == "importlib.reload" {
			return value{x}
		} else if isWild(x.String()) {
			p.unknown(c.name, "it imports a module, and "+whyUnnamed)
			return anything
		} else if c.name == "runpy.run_module" {
			p.runModule(x.text, nil, script{})
		}
		return p.importModule(x.text, "")
	})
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

func (p *python) getAttribute(c call) value {
	name := c.arg("1").only()
	return c.arg("0").each(func(x atom) value {
		switch {
		case !isWild(name) && x.kind != opaque && !strings.Contains(x.text, "()"):
			return union(p.attribute(x, name), c.arg("2"))
		case x.kind == pathname || x.kind == library && (systemLibraries[x.text] || x.text == "builtins") || methodRules[name] != nil:
			p.unknown("getattr", "it picks a function as the block runs")
		case x.kind == namespace && x.bases == nil:
			for _, name := range sortedNames(x.scope) {
				p.maybe(func() { p.callAll(x.scope.vars[name]) })
			}
		case x.kind == namespace:
			p.callMethods(x, x.bases[0], func(string) bool { return true })
		case x.kind == library:
			return value{{kind: library, text: x.text + ".method"}}
		}
		return anything
	})
}

// setAttributes is for setattr, and for a function that copies an object with some attributes changed.
func (p *python) setAttributes(c call) value {
	changes := map[string]value{}
	if maps.Copy(changes, c.keywords); c.name == "builtins.setattr" {
		changes[c.arg("1").only()] = c.arg("2")
	}
	for _, x := range c.arg("0") {
		for _, name := range slices.Sorted(maps.Keys(changes)) {
			if x.kind == namespace && isWild(name) {
				p.forgetAttributes(x)
			} else if x.kind == namespace {
				p.set(x.scope, name, union(p.member(x, name), changes[name]))
			}
		}
	}
	return c.arg("0")
}

func (p *python) forgetAttributes(x atom) {
	for _, name := range sortedNames(x.scope) {
		p.set(x.scope, name, union(x.scope.vars[name], anything))
	}
}

func (p *python) field(c call) value {
	if factory := c.keywords["default_factory"]; factory != nil {
		return p.call(factory, call{})
	}
	return orElse(c.keywords["default"], anything)
}

func (p *python) super(call) value {
	return p.frame.owner.each(func(owner atom) value {
		return value{{kind: namespace, object: &object{scope: newScope(nil), bases: owner.bases, self: p.frame.self}}}
	})
}

func connects(argument string) rule {
	return func(p *python, c call) value {
		for _, address := range c.argOrAny(argument).texts() {
			if !p.connectTo(address) {
				p.connect(anyText, anyNumber)
			}
		}
		return nil
	}
}

func (p *python) connectHost(c call) value {
	host, port := c.arg("0 host address"), c.arg("1 port")
	if items, inexact := host.items(); !inexact && len(items) == 2 {
		host, port = items[0], items[1]
	}
	for _, name := range host.texts() {
		name, given, _ := strings.Cut(name, ":")
		p.connect(name, cmp.Or(given, orElse(port, textOf(when(strings.HasSuffix(c.name, "HTTPConnection"), "80", "443"))).only()))
	}
	return nil
}

// passes is for a function that returns its argument's items, perhaps in another order.
func passes(reorders bool) rule {
	return func(p *python, c call) value {
		p.callBack(c)
		return orElse(c.arg("0 url iterable"), p.list(reorders)).each(func(x atom) value {
			items, inexact := value{x}.items()
			if c.name == "random.shuffle" {
				p.disorder(value{x})
			} else if x.kind == sequence || x.kind == mapping && !strings.HasPrefix(c.name, "copy") || x.kind == text && strings.HasPrefix(c.name, "builtins") && c.name != "builtins.compile" {
				return p.list(inexact || reorders, items...)
			} else if c.name == "textwrap.dedent" && x.kind == text {
				return textOf(dedent(x.text))
			}
			return value{x}
		})
	}
}

func dedent(s string) string {
	body := strings.TrimLeft(s, "\n")
	return strings.ReplaceAll("\n"+body, "\n"+body[:len(body)-len(strings.TrimLeft(body, " "))], "\n")
}

func (p *python) pick(c call) value {
	if p.callBack(c); len(c.args) > 1 && c.name != "builtins.next" {
		return union(c.args...)
	}
	return union(c.arg("0").element(), c.arg("1 default"))
}

func (p *python) zip(c call) value {
	columns := c.args
	if c.name == "builtins.enumerate" {
		columns = []value{p.list(true, someCount), c.arg("0")}
	}
	var rows []value
	for i, isMore := 0, true; isMore; i++ {
		var row []value
		isMore = false
		for j, column := range columns {
			// The last may be in any order, since the rest are then taken whole.
			if items, inexact := column.items(); i < len(items) && (!inexact || j == 1 && c.name == "builtins.enumerate") {
				row, isMore = append(row, items[i]), isMore || i+1 < len(items)
			} else {
				row = append(row, column.element())
			}
		}
		rows = append(rows, p.list(c.spread, row...))
	}
	return p.list(true, rows...)
}

func (p *python) makeDict(c call) value {
	d := atom{kind: mapping, object: p.newMapping()}
	if c.name == "collections.defaultdict" {
		d.callee, c = c.arg("0"), c.after(1)
	}
	p.containerMethod(d, "update", c)
	return value{d}
}

func (p *python) mapCall(c call) value {
	results := p.list(true)
	p.iterate(p.zip(call{args: c.after(1).args}), func(row value) flow {
		given := row.asCall()
		if strings.HasSuffix(c.name, "starmap") && len(given.args) > 0 {
			given = given.args[0].asCall()
		}
		result := p.call(c.argOrAny("0"), given)
		if mayHold, _ := result.truth(); c.name != "builtins.filter" {
			p.push(results[0].object, nil, result)
		} else if mayHold {
			p.push(results[0].object, nil, row.element())
		}
		return onward
	})
	return results
}

func (p *python) chain(c call) value {
	items, _ := union(c.args...).items()
	return p.list(true, items...)
}

func (p *python) makePartial(c call) value {
	return value{{kind: partial, object: &object{callee: c.argOrAny("0"), given: c.after(1)}}}
}

func (p *python) startThread(c call) value {
	given := c.keywords["args"].asCall()
	given.spread = given.spread || c.keywords["kwargs"] != nil
	p.maybe(func() { p.call(orElse(c.keywords["target"], none), given) })
	return nil
}

var timeField = regexp.MustCompile(`%.`)

func (p *python) formatTime(c call) value {
	return textOf(timeField.ReplaceAllStringFunc(c.arg("0").only(), func(field string) string {
		if strings.Contains("YmdHMSfjyIs", field[1:]) {
			return anyNumber
		}
		return anyText
	}))
}
