package effects

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (p *python) defineClass(n *node) value {
	outer := p.scope
	c := atom{kind: class, object: &object{def: n, scope: newScope(outer), bases: union(p.evalAll(n.All("bases"))...)}}
	p.scope, c.scope.isClass, c.scope.file = c.scope, true, p.origin.file
	p.block(n.All("body"))
	p.scope = outer
	for _, name := range sortedNames(c.scope) {
		for _, f := range c.scope.vars[name] {
			if f.kind == function && f.owner == nil {
				f.owner, p.methods[name] = value{c}, append(p.methods[name], f)
			}
		}
	}
	// A library calls the methods of a class that extends one of its own, such as a test case or a thread.
	if slices.ContainsFunc(c.bases, func(base atom) bool { return strings.HasPrefix(base.text, "unittest.") }) {
		p.maybe(func() { p.callAll(value{c}) })
	}
	return value{c}
}

// callAll calls a function, or all the methods of a class, with any arguments.
func (p *python) callAll(v value) {
	for _, x := range v {
		switch x.kind {
		case class:
			p.callMethods(p.instantiate(x, call{spread: true})[0], x, func(string) bool { return true })
		case function:
			p.invoke(x, call{spread: true})
		}
	}
}

func (p *python) callMethods(instance, c atom, chosen func(name string) bool) {
	for _, statement := range c.def.All("body") {
		if name := statement.Get("name"); name != "" && name != "__init__" && chosen(name) && statement.Type != "ClassDef" {
			p.maybe(func() { p.call(p.attribute(instance, name), call{spread: true}) })
		}
	}
}

func (p *python) instantiate(c atom, given call) value {
	instance := atom{kind: namespace, object: &object{scope: newScope(nil), bases: []atom{c}}}
	if instance.scope.file = c.scope.file; p.member(c, "__init__") != nil {
		p.call(p.attribute(instance, "__init__"), given)
	} else { // as in a dataclass
		p.constructBases(c, given)
		fields := slices.DeleteFunc(c.def.All("body"), func(n *node) bool { return n.Type != "AnnAssign" })
		for i, field := range fields {
			if name := field.Child("target").Get("id"); given.arg(strconv.Itoa(i)+" "+name) != nil {
				instance.scope.vars[name] = given.arg(strconv.Itoa(i) + " " + name)
			}
		}
	}
	extendsLibrary := slices.ContainsFunc(c.bases, func(base atom) bool { return base.kind != class && !plainBases.MatchString(base.text) })
	if !c.active {
		c.active = true
		p.callMethods(instance, c, func(name string) bool { return extendsLibrary || strings.HasPrefix(name, "__") })
		c.active = false
	}
	return value{instance}
}

// constructBases calls the libraries' classes that a class extends.
func (p *python) constructBases(c atom, given call) {
	for _, base := range c.bases {
		if base.kind == class {
			p.constructBases(base, given)
		} else if base.kind == library && !plainBases.MatchString(base.text) {
			p.libraryCall(base.text, given)
		}
	}
}

var plainBases = regexp.MustCompile(`^(?:builtins|abc|enum|typing|collections|unittest)\b`)

// bindMethod is what looking a name up on an instance or a class gives, if that has found something.
func (p *python) bindMethod(x, found atom) value {
	self := value{x}
	if x.self != nil {
		self = x.self
	}
	switch {
	case found.kind != function || found.owner == nil || found.text == "staticmethod" || x.kind == class && found.text != "classmethod":
		return value{found}
	case found.text == "classmethod":
		self = found.owner
	case found.text != "":
		return p.invoke(found, call{args: []value{self}})
	}
	return value{{kind: partial, object: &object{callee: value{found}, given: call{args: []value{self}}}}}
}

// member looks a name up in a module, an instance or a class. It returns nil if there is none.
func (p *python) member(x atom, name string) value {
	defer p.leave(p.enter(0))
	if v := x.scope.vars[name]; v != nil {
		return p.crossing(x.scope.file, v)
	}
	for _, base := range x.bases {
		if base.kind == class {
			if v := p.member(base, name); v != nil {
				return v
			}
		}
	}
	return nil
}

func (p *python) attribute(x atom, name string) value {
	switch x.kind {
	case library:
		return p.libraryAttribute(x.text, name)
	case pathname:
		return p.pathAttribute(x, name)
	case stream:
		if name == "name" && x.text != "" {
			return textOf(x.text)
		}
	case text:
		if name == "value" { // of an Enum's member
			return value{x}
		}
	case namespace, class:
		if name == "__dict__" {
			p.forgetAttributes(x)
		}
		return p.member(x, name).each(func(found atom) value { return p.bindMethod(x, found) })
	default:
	}
	return anything
}

func (p *python) libraryAttribute(owner, name string) value {
	if root, _, isResult := strings.Cut(owner, "()"); isResult {
		owner = root + "()"
	}
	switch full := owner + "." + name; full {
	case "sys.argv":
		return p.argv
	case "sys.path":
		return p.searchPath
	default:
		return orElse(libraryValues[full], value{{kind: library, text: full[:min(len(full), 200)]}})
	}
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
