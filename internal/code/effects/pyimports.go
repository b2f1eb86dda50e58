package effects

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/countersign/countersign/signals"
)

// needs lists what a Python block imports outside any function, condition or handler, and the workspace has nothing named after.
// An import that follows other statements counts only if the block does nothing that could provide it.
func (a *analysis) needs() (modules []string) {
	if a.Language != "python" {
		return nil
	}
	parsed, _ := a.parser.Parse(a.ctx, a.Code) // with no tree, there is nothing to list
	mayProvide := a.noted[hintInstalls] || a.noted[hintProcesses] || strings.Contains(a.Code, "sys.") || strings.Contains(a.Code, "site") ||
		slices.ContainsFunc(a.effects, func(e signals.Effect) bool { return e.Kind == signals.EffectUnknown })
	for _, statement := range parsed.Tree.All("body") {
		var names []string
		if statement.Type == "Import" {
			for _, alias := range statement.All("names") {
				names = append(names, alias.Get("name"))
			}
		} else if statement.Type == "ImportFrom" && statement.Get("level") == "0" {
			names = append(names, statement.Get("module"))
		} else if mayProvide && (statement.Child("value") == nil || statement.Child("value").Type != "str") { // as a docstring is
			break
		}
		for _, name := range names {
			if root := rootOf(name); !slices.Contains(modules, root) && len(modules) < maxEffects {
				modules = append(modules, root)
			}
		}
	}
	names := slices.Collect(maps.Keys(a.made))
	for i := 0; i < len(a.Files) && len(modules) > 0; i++ {
		names = append(names, a.Files[i].Name)
	}
	for _, name := range names {
		for part := range strings.SplitSeq(name, "/") {
			stem, _, _ := strings.Cut(part, ".")
			modules = slices.DeleteFunc(modules, func(module string) bool { return module == stem })
		}
	}
	return modules
}

func (p *python) importNames(n *node) {
	from := n.Get("module")
	for _, alias := range n.All("names") {
		name, as := alias.Get("name"), alias.Get("asname")
		if n.Type == "Import" {
			module := p.importModule(name, "")
			if as == "" {
				as, module = rootOf(name), p.importModule(rootOf(name), "")
			}
			p.bind(as, module)
			continue
		}
		folder := ""
		if level, _ := strconv.Atoi(n.Get("level")); level > 0 {
			folder = path.Join(p.lookUp("__file__").only(), strings.Repeat("../", min(level, 50)))
		}
		for _, module := range p.importModule(from, folder) {
			switch {
			case name == "*" && module.kind == namespace:
				for _, name := range sortedNames(module.scope) {
					if name[0] != '_' {
						p.bind(name, p.attribute(module, name))
					}
				}
				p.scope.stars = append(p.scope.stars, module.scope.stars...)
			case name == "*":
				p.scope.stars = append(p.scope.stars, module.text)
			case module.kind == namespace && module.scope.vars[name] == nil:
				p.bind(cmp.Or(as, name), p.importModule(name, module.text))
			default:
				p.bind(cmp.Or(as, name), p.attribute(module, name))
			}
		}
	}
}

// importModule imports a dotted name from a folder or, without one, from the search path.
func (p *python) importModule(name, folder string) value {
	folders, root := []string{folder}, rootOf(name)
	if folder == "" {
		folders = p.searchPath.element().texts()
	} else if name == "" {
		return p.loadModule(path.Dir(folder), path.Base(folder))
	}
	for _, folder := range folders {
		module := p.loadModule(folder, root)
		// A folder that is no package gives way to a library of its name.
		if module == nil || module[0].scope.vars["__file__"] == nil && isKnownLibrary(root) {
			continue
		}
		for _, part := range strings.Split(name, ".")[1:] {
			inner := p.loadModule(module[0].text, part)
			if inner == nil {
				return value{{kind: library, text: name}}
			}
			module[0].scope.vars[part], module = inner, inner
		}
		return module
	}
	for _, prefix := range []string{root, name} {
		if hint := importHints[prefix]; hint != "" {
			p.noted[hint] = true
		}
	}
	// A project's own package may have been installed from its folder.
	if !isKnownLibrary(root) && folder == "" {
		for _, f := range p.fitting(anyText + "/" + root + "/__init__.py") {
			if strings.Count(f.Name, "/") <= 3 && !strings.Contains(f.Name, "-packages/") {
				return p.importModule(name, path.Join(workspaceRoot, f.Name, "../.."))
			}
		}
	}
	return value{{kind: library, text: name}}
}

// loadModule returns the workspace's module or package of that name in a folder, or nil. Its text is the folder of its own modules.
func (p *python) loadModule(folder, name string) value {
	base := p.absolute(joinPaths(folder, name))[0]
	if module, loaded := p.modules[base]; loaded || isWild(base) {
		return module
	}
	file := ""
	for _, candidate := range []string{base + ".py", base + "/__init__.py"} {
		if p.exists(candidate) {
			file = candidate
		}
	}
	if file == "" && (!p.isFolder(base) || !p.exists(base)) {
		return nil
	}
	module := value{{kind: namespace, text: base, object: &object{scope: newScope(nil)}}}
	if p.modules[base] = module; file != "" {
		// It is loaded only once, whichever branch is taken.
		journal := p.journal
		p.journal = nil
		p.follow(file, func(s script) { p.module(s, name, module[0].scope) })
		p.journal = journal
	}
	return module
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
