package effects

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// eval reads an expression whose value is kept or passed on.
func (p *python) eval(n *node) value {
	v := p.callee(n)
	for _, x := range v {
		if x.kind == function || x.kind == partial && x.callee[0].kind == function {
			p.notePassed(x)
		}
	}
	return v
}

func (p *python) notePassed(f atom) {
	isSame := func(other atom) bool { return other == f || f.def != nil && other.def == f.def }
	if p.spend(len(p.passed) / 16); !slices.ContainsFunc(p.passed, isSame) {
		p.passed = append(p.passed, f)
	}
}

// callee reads an expression, without taking a function that it gives to have been passed on.
func (p *python) callee(n *node) value {
	if n == nil {
		return none
	}
	defer p.leave(p.enter(n.Line))
	switch n.Type {
	case "str":
		return textOf(n.Text)
	case "int", "float":
		return value{{kind: number, text: cmp.Or(n.Text, anyNumber)}}
	case "bool", "NoneType":
		return value{{kind: constant, text: n.Text}}
	case "Name":
		return p.lookUp(n.Get("id"))
	case "Attribute":
		return p.eval(n.Child("value")).each(func(x atom) value { return p.attribute(x, n.Get("attr")) })
	case "Call":
		return p.evalCall(n)
	case "JoinedStr":
		return compute(text, concatenate, p.evalAll(n.All("values"))...)
	case "FormattedValue":
		v := p.eval(n.Child("value"))
		if conversion := n.Get("conversion"); n.Child("format_spec") != nil || conversion != "-1" && conversion != "115" {
			return reformatted(v)
		}
		return v
	case "BinOp":
		return p.binary(n.Child("op").Type, p.eval(n.Child("left")), p.eval(n.Child("right")))
	case "UnaryOp":
		return p.unary(n.Child("op").Type, p.eval(n.Child("operand")))
	case "BoolOp":
		return p.shortCircuit(n.Child("op").Type == "And", n.All("values"))
	case "Compare":
		left, rest := p.eval(n.Child("left")), p.evalAll(n.All("comparators"))
		if len(rest) == 1 {
			return left.each(func(x atom) value {
				return rest[0].each(func(y atom) value { return compare(n.Child("ops").Type, x, y) })
			})
		}
	case "IfExp":
		var v value
		mayHold, mayFail := p.eval(n.Child("test")).truth()
		for field, mayBe := range []bool{mayHold, mayFail} {
			if mayBe {
				p.maybe(func() { v = union(v, p.eval(n.Child([]string{"body", "orelse"}[field]))) })
			}
		}
		return v
	case "List", "Tuple", "Set":
		c := p.arguments(n.All("elts"))
		return p.list(c.spread || n.Type == "Set", c.args...)
	case "Dict":
		return p.dict(n)
	case "ListComp", "SetComp", "GeneratorExp", "DictComp":
		return p.comprehension(n)
	case "Subscript":
		return p.subscript(p.eval(n.Child("value")), n.Child("slice"))
	case "Lambda":
		return p.define(n)
	case "NamedExpr":
		v := p.eval(n.Child("value"))
		p.assign(n.Child("target"), v)
		return v
	case "Await", "Index":
		return p.eval(n.Child("value"))
	case "Yield", "YieldFrom":
		v := p.eval(n.Child("value"))
		if n.Type == "YieldFrom" {
			v = v.element()
		}
		p.frame.yielded, p.frame.folder = append(p.frame.yielded, v), union(p.frame.folder, p.environment.vars[currentFolder])
	case "MatchAs", "MatchStar", "MatchMapping":
		p.bind(cmp.Or(n.Get("name"), n.Get("rest")), anything)
		fallthrough
	default:
		p.evalAll(n.Children)
	}
	return anything
}

func (p *python) evalAll(nodes []*node) (values []value) {
	for _, n := range nodes {
		values = append(values, p.eval(n))
	}
	return values
}

// reformatted is a value as a format that is not known may write it.
func reformatted(v value) value {
	return v.each(func(x atom) value {
		if x.kind == number {
			return textOf(anyNumber)
		}
		return textOf(anyText)
	})
}

func (p *python) lookUp(name string) value {
	stars := p.scope.stars
	for s := cmp.Or(p.scope.outer[name], p.scope); s != nil; s = s.parent {
		if v := s.vars[name]; v != nil {
			return v
		}
		stars = append(slices.Clip(stars), s.stars...)
	}
	for _, module := range slices.Backward(stars) {
		if functionRules[module+"."+name] != nil && !builtins[name] {
			return value{{kind: library, text: module + "." + name}}
		}
	}
	switch {
	case builtins[name] || name != "" && (name[0] == '_' || strings.HasSuffix(name, "Error") || strings.HasSuffix(name, "Warning")):
		return value{{kind: library, text: "builtins." + name}}
	case len(stars) > 0:
		return value{{kind: library, text: stars[len(stars)-1] + "." + name}}
	case p.Sandbox.Notebook && isKnownLibrary(cmp.Or(usualAliases[name], name)):
		return value{{kind: library, text: cmp.Or(usualAliases[name], name)}}
	case p.Sandbox.Notebook:
		return value{{kind: opaque, text: name}} // from an earlier block
	}
	return anything
}

func (p *python) unary(op string, v value) value {
	switch mayHold, mayFail := v.truth(); {
	case op == "Not" && mayHold != mayFail:
		return boolean(mayFail)
	case op == "USub" && len(v) == 1 && v[0].kind == number && !isWild(v[0].text):
		return value{{kind: number, text: "-" + v[0].text}}
	}
	return anything
}

func (p *python) shortCircuit(isAnd bool, operands []*node) (result value) {
	defer p.leave(p.enter(0))
	first := p.eval(operands[0])
	if len(operands) == 1 {
		return first
	}
	goesOn := false
	for _, x := range first {
		mayStop, mayGoOn := value{x}.truth()
		if isAnd {
			mayStop, mayGoOn = mayGoOn, mayStop
		}
		if goesOn = goesOn || mayGoOn; mayStop && isAnd && x.kind == opaque {
			result = union(result, boolean(false)) // so that it fails for certain if the rest does
		} else if mayStop {
			result = union(result, value{x})
		}
	}
	if goesOn {
		p.maybe(func() { result = union(result, p.shortCircuit(isAnd, operands[1:])) })
	}
	return result
}

func compare(op string, x, y atom) value {
	isKnown := func(x atom) bool {
		return (x.kind == text || x.kind == constant && x.text == "None") && !isWild(x.text)
	}
	holds := false
	switch op {
	case "Eq", "NotEq", "Is", "IsNot":
		isNone := (value{y}).only() == "None" && y.kind == constant
		if canCompare := isKnown(x) && isKnown(y) || isNone && x.kind != opaque && x.kind != library; !canCompare {
			return anything
		}
		holds = x == y
	case "In", "NotIn":
		items, inexact := value{y}.items()
		if y.kind == text && isKnown(x) && isKnown(y) {
			holds = strings.Contains(y.text, x.text)
			break
		} else if !isKnown(x) || y.kind != sequence || slices.ContainsFunc(items, func(v value) bool { return len(v) != 1 || !isKnown(v[0]) }) {
			return anything
		}
		if holds = slices.Contains(union(items...), x); holds && inexact || len(items) == 0 || len(items) >= maxAlternatives {
			return anything
		}
	default:
		return anything
	}
	return boolean(holds != strings.Contains(op, "Not"))
}

var percentField = regexp.MustCompile(`%(?:\(\w+\))?[-+ #\d.]*[a-zA-Z%]`)

func (p *python) binary(op string, left, right value) value {
	return left.each(func(x atom) value {
		return right.each(func(y atom) value {
			p.spend(1)
			switch {
			case op == "Div" && (x.kind == pathname || y.isTextual()):
				return valueOf(pathname, path.Clean(joinPaths(x.String(), y.String())))
			case op == "Add" && (x.kind == text || y.kind == text):
				return textOf(x.String() + y.String())
			case op == "Mod" && x.kind == text:
				return p.fillIn(x.text, y)
			case x.kind == sequence && (op == "Add" || op == "BitOr" || op == "Sub" || op == "BitAnd"):
				more, inexact := value{y}.items()
				return p.list(x.inexact || inexact || op != "Add", slices.Concat(x.items, more)...)
			case op == "BitOr" && x.kind == library && y.kind == library: // flags
				return value{x, y}
			case x.kind == number && y.kind != text && y.kind != sequence, y.kind == number && op != "Mult" && op != "Mod" && x.kind == opaque:
				return someCount
			}
			return anything
		})
	})
}

// fillIn is the operator % on a text.
func (p *python) fillIn(format string, with atom) value {
	args := []value{{with}}
	if with.kind == sequence && !with.inexact {
		args = with.items
	}
	return formatted(percentField, format, func(field string) value {
		if field == "%%" {
			return textOf("%")
		} else if len(args) == 0 || with.kind == mapping {
			return anything
		}
		v := args[0]
		if args = args[1:]; field != "%s" && field != "%d" {
			return reformatted(v)
		}
		return v
	})
}

// formatted replaces each field of a format.
func formatted(field *regexp.Regexp, format string, fill func(string) value) value {
	var parts []value
	end := 0
	for _, at := range field.FindAllStringIndex(format, -1) {
		parts, end = append(parts, textOf(format[end:at[0]]), fill(format[at[0]:at[1]])), at[1]
	}
	return compute(text, concatenate, append(parts, textOf(format[end:]))...)
}

func (p *python) newMapping() *object { return &object{branch: p.branch} }

func (p *python) dict(n *node) value {
	d, keys := p.newMapping(), n.All("keys")
	for i, v := range p.evalAll(n.All("values")) {
		if keys[i].Type != "" {
			p.push(d, p.eval(keys[i]), v)
		} else {
			p.containerMethod(atom{kind: mapping, object: d}, "update", call{args: []value{v}})
		}
	}
	return value{{kind: mapping, object: d}}
}

func (p *python) comprehension(n *node) value {
	result, outer := atom{kind: sequence, object: p.newMapping()}, p.scope
	if n.Type == "DictComp" {
		result.kind = mapping
	}
	p.scope = newScope(outer)
	var loop func(generators []*node)
	loop = func(generators []*node) {
		if len(generators) == 0 && result.kind == mapping {
			p.push(result.object, p.eval(n.Child("key")), p.eval(n.Child("value")))
			return
		} else if len(generators) == 0 {
			p.push(result.object, nil, p.eval(n.Child("elt")))
			return
		}
		p.iterate(p.eval(generators[0].Child("iter")), func(item value) flow {
			p.assign(generators[0].Child("target"), item)
			for _, test := range p.evalAll(generators[0].All("ifs")) {
				mayHold, mayFail := test.truth()
				if result.inexact = result.inexact || mayFail; !mayHold {
					return onward
				}
			}
			loop(generators[1:])
			return onward
		})
	}
	loop(n.All("generators"))
	p.scope = outer
	return value{result}
}

// position reads an index into so many items. Without one, it is otherwise.
func position(index value, length, otherwise int) (at int, known bool) {
	if index.only() == "None" {
		return otherwise, true
	}
	at, err := strconv.Atoi(index.only())
	if at < 0 {
		at += length
	}
	return min(max(at, 0), length), err == nil
}

func (p *python) subscript(of value, index *node) value {
	var key, lower, upper value
	if index.Type != "Slice" {
		key = p.eval(index)
	} else if lower, upper = p.eval(index.Child("lower")), p.eval(index.Child("upper")); p.eval(index.Child("step")).only() != "None" {
		lower = anything
	}
	bounds := func(length int) (from, to int, known bool) {
		from, fromKnown := position(lower, length, 0)
		to, toKnown := position(upper, length, length)
		return from, max(from, to), fromKnown && toKnown
	}
	return of.each(func(x atom) value {
		switch {
		case x.kind == mapping:
			if x.callee != nil && x.lookUp(key) == nil {
				p.push(x.object, orElse(key, anything), p.call(x.callee, call{}))
			}
			return x.lookUp(key)
		case x.kind == sequence && key == nil:
			if from, to, known := bounds(len(x.items)); known && !x.inexact {
				return p.list(false, x.items[from:to]...)
			}
			return p.list(true, x.items...)
		case x.kind == sequence:
			if at, known := position(key, len(x.items), 0); known && !x.inexact && at < len(x.items) {
				return x.items[at]
			}
			return value{x}.element()
		case x.kind == text:
			letters := []rune(x.text)
			if from, to, known := bounds(len(letters)); key == nil && known && !isWild(x.text) {
				return textOf(string(letters[from:to]))
			}
			return textOf(anyText)
		case x.text == "os.environ":
			return p.environment.vars[key.only()]
		case x.kind == library:
			return value{{kind: library, text: rootOf(x.text) + "()"}}
		}
		return anything
	})
}
