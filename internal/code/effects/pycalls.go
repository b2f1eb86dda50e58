package effects

import (
	"maps"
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
