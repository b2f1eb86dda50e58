package effects

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// call is a call's arguments.
type call struct {
	// name is that of the library function or the method.
	name     string
	args     []value
	keywords map[string]value
	// spread means that there may be more, which are not known.
	spread bool
}

// arg returns an argument by its position and its keywords, as in "0 path name". It is nil if the call has none.
func (c call) arg(names string) value {
	for name := range strings.FieldsSeq(names) {
		if at, err := strconv.Atoi(name); err == nil && at < len(c.args) {
			return c.args[at]
		} else if v := c.keywords[name]; v != nil {
			return v
		}
	}
	if c.spread && names != "" {
		return anything
	}
	return nil
}

// argOrAny is arg for one that the function needs. If it is not there, it may be anything.
func (c call) argOrAny(names string) value { return orElse(c.arg(names), anything) }

// asCall is a call with a list's items as its arguments.
func (v value) asCall() call {
	items, inexact := v.items()
	if inexact {
		return call{spread: true}
	}
	return call{args: items}
}

func (c call) all() []value {
	all := slices.Clone(c.args)
	for _, name := range slices.Sorted(maps.Keys(c.keywords)) {
		all = append(all, c.keywords[name])
	}
	return all
}

// after returns the call without its first arguments.
func (c call) after(count int) call {
	c.args = c.args[min(count, len(c.args)):]
	return c
}

func (p *python) arguments(nodes []*node) (c call) {
	for _, n := range nodes {
		if n.Type != "Starred" {
			c.args = append(c.args, p.eval(n))
			continue
		}
		items, inexact := p.eval(n.Child("value")).items()
		if c.spread = c.spread || inexact; inexact {
			items = []value{union(append(items, anything)...)}
		}
		c.args = append(c.args, items...)
	}
	return c
}

func (p *python) evalCall(n *node) value {
	var target value
	callee := n.Child("func")
	if callee.Type == "Attribute" {
		target = p.eval(callee.Child("value"))
	} else {
		target = p.callee(callee)
	}
	c := p.arguments(n.All("args"))
	c.keywords = map[string]value{}
	for _, keyword := range n.All("keywords") {
		v := p.eval(keyword.Child("value"))
		if name := keyword.Get("arg"); name != "" {
			c.keywords[name] = v
		} else if c.spread = c.spread || len(v) != 1 || v[0].kind != mapping; !c.spread {
			for _, key := range v[0].keys {
				c.keywords[key.only()], c.spread = v[0].lookUp(key), c.spread || isWild(key.only())
			}
		}
	}
	if callee.Type != "Attribute" {
		return p.call(target, c)
	}
	return p.eachWay(target, func(x atom) value { return p.method(x, callee.Get("attr"), c) })
}

// eachWay is value.each for work that is done for only one of the alternatives.
func (p *python) eachWay(v value, f func(atom) value) value {
	return v.each(func(x atom) (result value) {
		if len(v) == 1 {
			return f(x)
		}
		p.maybe(func() { result = f(x) })
		return result
	})
}

func (p *python) call(callee value, c call) value {
	defer p.leave(p.enter(0))
	return p.eachWay(callee, func(x atom) value {
		switch x.kind {
		case function:
			return p.invoke(x, c)
		case partial:
			x.calls++
			keywords := map[string]value{}
			maps.Copy(keywords, x.given.keywords)
			maps.Copy(keywords, c.keywords)
			return p.call(x.callee, call{args: slices.Concat(x.given.args, c.args), keywords: keywords, spread: c.spread || x.given.spread})
		case class:
			return p.instantiate(x, c)
		case namespace:
			return p.call(p.attribute(x, "__call__"), c)
		case library:
			return p.libraryCall(x.text, c)
		case opaque:
			if p.callsAnything = true; x.text != "" {
				p.unknown(x.text, "it was defined by an earlier block")
			}
			p.otherCall("", c)
		default:
		}
		return anything
	})
}

func (p *python) method(x atom, name string, c call) value {
	c.name = name
	switch x.kind {
	case text:
		return p.textMethod(x.text, name, c)
	case sequence, mapping:
		return p.containerMethod(x, name, c)
	case stream:
		if made := p.made[p.names(x.text, true)[0]]; made != nil && made.contents != nil && x.text != "" {
			if made.contents = (&script{text: made.contents.text + c.arg("0").only(), origin: p.here()}); name != "write" || len(made.contents.text) > maxText {
				made.contents = nil
			}
		}
		return anything
	case database:
		return p.databaseMethod(x, name, c)
	case namespace, class:
		if x.text == "argparse" {
			return p.argumentParser(x, name, c)
		} else if p.member(x, name) != nil {
			return p.call(p.attribute(x, name), c)
		} else if name == "__init__" {
			p.constructBases(x, c)
			return anything
		}
	case library, pathname:
		return p.call(p.attribute(x, name), c)
	case opaque:
		for _, method := range p.methods[name] {
			p.maybe(func() {
				p.invoke(method, call{args: append([]value{anything}, c.args...), keywords: c.keywords, spread: c.spread})
			})
		}
		// A path's methods, which a text's and a table's of these names are told from by their arguments.
		if (name == "rename" || name == "replace") && len(c.args) == 1 && len(c.keywords) == 0 && c.args[0][0].kind != mapping && c.args[0][0].kind != function || name == "open" {
			return p.libraryCall("pathlib.Path."+name, call{args: append([]value{anything}, c.args...), keywords: c.keywords})
		}
	default:
		return anything
	}
	return p.otherCall(name, c)
}

// maxCalls is how often a function is read with its real arguments. It is then read once more, with any.
const maxCalls = 2 * maxItems

func (p *python) define(n *node) value {
	f := &object{def: n, scope: p.scope, origin: p.origin, defaults: map[string]value{}}
	if p.scope.isClass {
		f.scope = p.scope.parent
	}
	arguments := n.Child("args")
	positional, defaults := append(arguments.All("posonlyargs"), arguments.All("args")...), arguments.All("defaults")
	for i, d := range defaults {
		f.defaults[positional[len(positional)-len(defaults)+i].Get("arg")] = p.eval(d)
	}
	for i, d := range arguments.All("kw_defaults") {
		f.defaults[arguments.All("kwonlyargs")[i].Get("arg")] = p.eval(d)
	}
	return value{{kind: function, object: f}}
}

func (p *python) decorate(n *node, v value) value {
	for _, decorator := range slices.Backward(n.All("decorator_list")) {
		for _, d := range p.eval(decorator) {
			name := lastPart(d.text)
			switch {
			case d.kind == function || d.kind == class || d.kind == partial:
				v = p.call(value{d}, call{args: []value{v}})
			case v[0].kind != function:
			case d.kind == library && (name == "staticmethod" || name == "classmethod" || strings.HasSuffix(name, "property")):
				v = value{{kind: function, text: name, object: v[0].object}}
			case !strings.HasPrefix(d.text, "functools") && !strings.HasPrefix(d.text, "contextlib"):
				p.notePassed(v[0]) // a framework will call it
			}
		}
	}
	return v
}

// fixtures are what pytest gives to a test's parameters.
var fixtures = map[string]value{"tmp_path": valueOf(pathname, temporaryName), "tmpdir": valueOf(pathname, temporaryName)}

func (p *python) invoke(f atom, c call) (result value) {
	if f.calls++; f.active && !c.spread && f.calls <= maxCalls || f.calls == maxCalls {
		// Once with any arguments stands for all further calls.
		c, f.calls = call{spread: true}, maxCalls
	} else if f.active || f.calls > maxCalls {
		return anything
	}
	caller, scope, outer, wasActive := p.origin.file, p.scope, p.frame, f.active
	p.scope, p.frame, f.active = newScope(f.scope), &frame{owner: f.owner}, true
	p.within(f.origin, func() {
		p.bindParameters(f, c, caller)
		if f.def.Type == "Lambda" {
			p.frame.returned = p.eval(f.def.Child("body"))
		} else if p.block(f.def.All("body")) != returned {
			p.frame.returned = union(p.frame.returned, none)
		}
	})
	if result = p.frame.returned; p.frame.folder != nil {
		result = p.list(true, p.frame.yielded...)
		result[0].self = p.frame.folder
	}
	p.scope, p.frame, f.active = scope, outer, wasActive
	return p.crossing(f.origin.file, result)
}

func (p *python) bindParameters(f atom, c call, caller string) {
	arguments, rest := f.def.Child("args"), maps.Clone(c.keywords)
	positional := append(arguments.All("posonlyargs"), arguments.All("args")...)
	for i, parameter := range append(positional, arguments.All("kwonlyargs")...) {
		name := parameter.Get("arg")
		v := rest[name]
		if delete(rest, name); i < len(c.args) && i < len(positional) {
			v = c.args[i]
		}
		switch {
		case v != nil:
			v = p.crossing(caller, v)
		case fixtures[name] != nil:
			v = fixtures[name]
		case c.spread || f.defaults[name] == nil:
			v = union(f.defaults[name], anything)
		default:
			v = f.defaults[name]
		}
		if p.scope.vars[name] = v; i == 0 {
			p.frame.self = v
		}
	}
	more, keywords := c.after(len(positional)).args, p.newMapping()
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		p.push(keywords, textOf(name), p.crossing(caller, rest[name]))
	}
	if c.spread {
		more = append(slices.Clip(more), anything)
		p.push(keywords, anything, anything)
	}
	p.bind(arguments.Child("vararg").Get("arg"), p.crossing(caller, p.list(c.spread, more...)))
	p.bind(arguments.Child("kwarg").Get("arg"), value{{kind: mapping, object: keywords}})
}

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

var formatField = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

func (p *python) textMethod(s, name string, c call) value {
	first := c.arg("0")
	if name == "format" {
		next := -1
		return formatted(formatField, s, func(field string) value {
			if field == "{{" || field == "}}" {
				return textOf(field[:1])
			}
			which, _, hasFormat := strings.Cut(field[1:len(field)-1], ":")
			if next++; hasFormat {
				return reformatted(c.arg(cmp.Or(which, strconv.Itoa(next))))
			}
			return c.arg(cmp.Or(which, strconv.Itoa(next)))
		})
	} else if items, inexact := first.items(); name == "join" && !inexact {
		return compute(text, func(parts []string) string { return strings.Join(parts, s) }, items...)
	}
	if name == "startswith" || name == "endswith" {
		if len(first) == 1 && first[0].kind == sequence {
			first = first.element()
		}
		test := map[string]func(string, string) bool{"startswith": strings.HasPrefix, "endswith": strings.HasSuffix}[name]
		if affixes := first.texts(); len(c.args) != 1 || isWild(s+concatenate(affixes)) {
			return anything
		} else if !slices.ContainsFunc(affixes, func(affix string) bool { return test(s, affix) }) {
			return boolean(false)
		} else if len(c.args[0]) == 1 {
			return boolean(true)
		}
		return anything
	}
	argument := first.only()
	switch known := !isWild(argument) && len(c.keywords) == 0; {
	case name == "encode" || name == "decode":
		return textOf(s)
	case name == "lower":
		return textOf(strings.ToLower(s))
	case name == "upper":
		return textOf(strings.ToUpper(s))
	case name == "strip" && first == nil:
		return textOf(strings.TrimSpace(s))
	case name == "rstrip" && known:
		return textOf(strings.TrimRight(s, argument))
	case name == "removesuffix" && known:
		return textOf(strings.TrimSuffix(s, argument))
	case name == "removeprefix" && known:
		return textOf(strings.TrimPrefix(s, argument))
	case name == "replace" && known && len(c.args) == 2 && argument != "" && strings.Count(s, argument) < 100:
		return compute(text, func(with []string) string { return strings.ReplaceAll(s, argument, with[0]) }, c.args[1])
	case name == "split" && len(c.all()) == 0:
		return p.listOfTexts(text, false, strings.Fields(s))
	case (name == "split" || name == "rsplit") && known && !isWild(s) && (len(c.args) == 1 || strings.Count(s, argument) == 1):
		return p.listOfTexts(text, false, strings.Split(s, argument))
	case name == "join" || name == "replace" || name == "title" || strings.HasSuffix(name, "strip"):
		return textOf(anyText)
	}
	return anything
}

func (p *python) containerMethod(x atom, name string, c call) value {
	first := c.arg("0")
	switch {
	case x.kind == mapping && name == "items":
		var pairs []value
		for i, key := range x.keys {
			pairs = append(pairs, p.list(false, key, x.items[i]))
		}
		return p.list(x.inexact, pairs...)
	case x.kind == mapping && name == "keys":
		return p.list(x.inexact, x.keys...)
	case x.kind == mapping && name == "setdefault" && first != nil:
		p.push(x.object, first, union(c.arg("1"), none))
		fallthrough
	case x.kind == mapping && (name == "get" || name == "pop"):
		return union(x.lookUp(first), c.arg("1"), none)
	case x.kind == mapping && name == "update":
		for _, other := range first {
			for i := 0; other.kind == mapping && other != x && i < len(other.keys); i++ {
				p.push(x.object, other.keys[i], other.items[i])
			}
		}
		for _, name := range slices.Sorted(maps.Keys(c.keywords)) {
			p.push(x.object, textOf(name), c.keywords[name])
		}
		if c.spread || slices.ContainsFunc(first, func(other atom) bool { return other.kind != mapping }) {
			p.push(x.object, anything, anything)
		}
	case name == "values":
		return p.list(x.inexact, x.items...)
	case name == "copy":
		return value{x}
	case x.kind == mapping:
	case (name == "append" || name == "add" || name == "insert" || name == "appendleft") && first != nil:
		x.inexact = x.inexact || name != "append"
		p.push(x.object, nil, c.arg("1 0"))
	case name == "extend" || name == "update":
		items, inexact := first.items()
		x.inexact = x.inexact || inexact
		for _, item := range items {
			p.push(x.object, nil, item)
		}
	case name == "pop" || name == "popleft":
		x.inexact = true
		return value{x}.element()
	case name != "count" && name != "index":
		x.inexact = true
		p.callBack(c)
	}
	return anything
}

// argumentParser is argparse, which gives each argument from the command line or else its default.
func (p *python) argumentParser(parser atom, method string, c call) value {
	if method == "parse_known_args" {
		return p.list(false, value{parser}, anything)
	} else if method != "add_argument" {
		return value{parser}
	}
	items, inexact := p.argv.items()
	var given value
	name := ""
	for _, flag := range c.args {
		if strings.HasPrefix(flag.only(), "--") || name == "" {
			name = strings.ReplaceAll(strings.TrimLeft(flag.only(), "-"), "-", "_")
		}
		for i := 1; i < len(items); i++ {
			option, attached, hasValue := strings.Cut(items[i].only(), "=")
			if len(option) > 2 && strings.HasPrefix(flag.only(), option) { // which it takes for short
				option = flag.only()
			}
			switch {
			case inexact || isWild(option) || c.keywords["nargs"] != nil || c.keywords["action"] != nil:
				given = anything
			case !strings.HasPrefix(flag.only(), "-") && !strings.HasPrefix(option, "-"):
				given = union(given, items[i])
			case option == flag.only() && hasValue:
				given = textOf(attached)
			case option == flag.only() && i+1 < len(items):
				given = items[i+1]
			}
		}
	}
	if plain := !slices.ContainsFunc(items, func(v value) bool { return strings.HasPrefix(v.only(), "-") }); len(c.args) == 1 && !strings.HasPrefix(c.args[0].only(), "-") {
		if parser.calls++; plain && !inexact && parser.calls < len(items) && c.keywords["nargs"] == nil {
			given = items[parser.calls]
		}
	}
	if given == nil {
		given = c.keywords["default"]
	}
	if given == nil || c.keywords["dest"] != nil {
		given = anything
	} else if convert := c.keywords["type"]; convert != nil {
		given = p.call(convert, call{args: []value{given}})
	}
	parser.scope.vars[name] = given
	return anything
}
