package effects

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/code/pyast"
	"github.com/countersign/countersign/internal/display"
)

type node = pyast.Node

// python is one Python process.
type python struct {
	*analysis
	scope *scope
	frame *frame
	// argv, searchPath and variables are sys.argv, sys.path and what the code has set in libraries.
	argv, searchPath value
	modules          map[string]value
	// archives are those that it has opened.
	archives value
	// methods has the classes' methods by name, for a call on something that is not known.
	methods map[string][]atom
	// passed are the functions that were used as values, and so may be called from anywhere.
	passed        []atom
	callsAnything bool
}

// frame is one call of a function.
type frame struct {
	owner, self, returned value
	yielded               []value
	// folder is where it was when it yielded. It is nil unless it is a generator.
	folder value
}

// flow says how a statement ended.
type flow int

const (
	onward flow = iota
	// mayLeave means that what follows may be passed over.
	mayLeave
	continued
	broke
	returned
)

// inPython reads a Python process, whose search path starts with a folder.
func (a *analysis) inPython(folder string, argv []string, read func(*python)) {
	folders := []string{folder}
	for _, list := range a.environment.vars["PYTHONPATH"].texts() {
		for entry := range strings.SplitSeq(list, ":") {
			folders = append(folders, a.absolute(entry)...)
		}
	}
	p := &python{
		analysis: a, frame: &frame{}, modules: map[string]value{}, methods: map[string][]atom{},
		argv: a.listOfTexts(text, false, argv), searchPath: a.listOfTexts(text, true, folders),
	}
	a.inProcess(func() {
		read(p)
		p.finish()
	})
}

func (a *analysis) runPython(s script, args []string) {
	folder := path.Dir(a.absolute(cmp.Or(s.name, "-c"))[0])
	a.inPython(folder, append([]string{s.name}, args...), func(p *python) {
		if s.isBlock {
			p.push(p.searchPath[0].object, nil, textOf(workspaceRoot))
		}
		p.module(s, "__main__", newScope(nil))
	})
}

// finish calls the functions that went where they could not be followed.
func (p *python) finish() {
	for i := 0; i < len(p.passed); i++ {
		if f := p.passed[i]; f.calls == 0 || p.callsAnything {
			p.maybe(func() { p.call(value{f}, call{spread: true}) })
		}
	}
}

func (p *python) module(s script, name string, globals *scope) {
	globals.file = s.file
	if s.name != "" {
		globals.vars["__name__"], globals.vars["__file__"] = textOf(name), textOf(p.absolute(s.name)...)
	} else if globals.vars["__name__"] == nil {
		globals.vars["__name__"] = textOf(name)
	}
	p.within(s.origin, func() {
		if tree := p.parse(s); tree != nil {
			outer, frame := p.scope, p.frame
			p.scope, p.frame = globals, new(*frame)
			p.block(tree.All("body"))
			p.scope, p.frame = outer, frame
		}
	})
}

func (p *python) parse(s script) *node {
	parsed, err := p.parser.Parse(p.ctx, s.text)
	if err == nil && parsed.Error != nil && s.isBlock {
		asCell, _ := p.parser.Parse(p.ctx, withoutMagics(s.text))
		awaits := asCell.Error != nil && asCell.Error.Message == "'await' outside function"
		if isCell := asCell.Tree != nil && (asCell.Error == nil || awaits); isCell && p.Sandbox.Notebook {
			return asCell.Tree
		} else if isCell {
			p.failure = "it has syntax for a notebook (%magic, !command or a top-level await), and this profile runs plain scripts"
		}
	}
	switch {
	case err != nil:
		p.unknown("", "it could not be parsed: "+display.Cut(err.Error(), 200))
	case parsed.Error != nil:
		p.unparsed(s, parsed.Error.Line, parsed.Error.Message)
	case parsed.Tree == nil:
		p.unknown("", "the code is nested too deeply to follow")
	}
	return parsed.Tree
}

func (p *python) block(statements []*node) flow {
	for i, statement := range statements {
		if f := p.statement(statement); f == mayLeave {
			p.maybe(func() { p.block(statements[i+1:]) })
			return f
		} else if f != onward {
			return f
		}
	}
	return onward
}

// oneOf reads blocks of which one runs.
func (p *python) oneOf(blocks ...[]*node) flow {
	var ways []func()
	var flows []flow
	for _, statements := range blocks {
		ways = append(ways, func() { flows = append(flows, p.block(statements)) })
	}
	if p.either(ways...); slices.Min(flows) != slices.Max(flows) {
		return mayLeave
	}
	return flows[0]
}

func (p *python) statement(n *node) flow {
	defer p.leave(p.enter(n.Line))
	switch n.Type {
	case "Assign", "AnnAssign":
		if n.Child("value") != nil {
			v := p.eval(n.Child("value"))
			for _, target := range append(n.All("targets"), n.All("target")...) {
				p.assign(target, v)
			}
		}
	case "AugAssign":
		old, operand := p.eval(n.Child("target")), p.eval(n.Child("value"))
		p.assign(n.Child("target"), old.each(func(x atom) value {
			if x.kind == sequence {
				p.containerMethod(x, "extend", call{args: []value{operand}})
				return value{x}
			}
			return p.binary(n.Child("op").Type, value{x}, operand)
		}))
	case "If":
		switch mayHold, mayFail := p.eval(n.Child("test")).truth(); {
		case !mayFail:
			return p.block(n.All("body"))
		case !mayHold:
			return p.block(n.All("orelse"))
		}
		return p.oneOf(n.All("body"), n.All("orelse"))
	case "For", "AsyncFor":
		f := p.iterate(p.eval(n.Child("iter")), func(item value) flow {
			p.assign(n.Child("target"), item)
			return p.block(n.All("body"))
		})
		return max(f, p.oneOf(n.All("orelse"), nil))
	case "While":
		f := onward
		p.repeat(func() {
			p.eval(n.Child("test"))
			f = max(f, min(p.block(n.All("body")), mayLeave))
		})
		return max(f, p.oneOf(n.All("orelse"), nil))
	case "Try", "TryStar":
		f := p.oneOf(append(n.All("body"), n.All("orelse")...), nil)
		for _, handler := range n.All("handlers") {
			p.bind(handler.Get("name"), anything)
			f = max(f, p.oneOf(handler.All("body"), nil))
		}
		return max(f, p.block(n.All("finalbody")))
	case "With", "AsyncWith":
		return p.with(n)
	case "Match":
		p.eval(n.Child("subject"))
		blocks := [][]*node{nil}
		for _, c := range n.All("cases") {
			p.eval(c.Child("pattern"))
			p.eval(c.Child("guard"))
			blocks = append(blocks, c.All("body"))
		}
		return p.oneOf(blocks...)
	case "FunctionDef", "AsyncFunctionDef":
		p.bind(n.Get("name"), p.decorate(n, p.define(n)))
	case "ClassDef":
		p.bind(n.Get("name"), p.decorate(n, p.defineClass(n)))
	case "Import", "ImportFrom":
		p.importNames(n)
	case "Global", "Nonlocal":
		p.declareOuter(n)
	case "Return":
		p.frame.returned = union(p.frame.returned, p.eval(n.Child("value")))
		return returned
	case "Raise":
		p.eval(n)
		return mayLeave // to a handler that may be anywhere
	case "Continue":
		return continued
	case "Break":
		return broke
	case "Delete":
		for _, target := range n.All("targets") {
			p.disorder(p.eval(target.Child("value")))
		}
	default:
		p.eval(n)
	}
	return onward
}

// iterate reads a loop's body for each item. Once much has been read, it reads it once for all.
func (p *python) iterate(over value, body func(item value) flow) (result flow) {
	items, inexact := over.items()
	if len(items) > 1 && p.steps > maxSteps/4 || len(items) == 0 && inexact {
		items, inexact = []value{over.element()}, true
	}
	mayHaveLeft := false
	pass := func(item value) flow {
		f := body(item)
		if mayHaveLeft = mayHaveLeft || f == mayLeave || f == broke || f == returned; f == mayLeave || f == returned {
			result = mayLeave
		}
		return f
	}
	for _, item := range items {
		switch {
		case inexact && len(items) == 1:
			p.repeat(func() { pass(item) })
		case inexact || mayHaveLeft:
			p.maybe(func() { pass(item) })
		case pass(item) >= broke:
			return result
		}
	}
	return result
}

func (p *python) with(n *node) flow {
	folder := p.environment.vars[currentFolder]
	restoresFolder := false
	for _, item := range n.All("items") {
		entered := p.eval(item.Child("context_expr")).each(func(x atom) value {
			switch {
			case x.kind == sequence && x.self != nil: // a generator, under contextmanager
				restoresFolder = true
				p.set(p.environment, currentFolder, x.self)
				return value{x}.element()
			case x.kind == namespace && p.member(x, "__enter__") != nil:
				return p.call(p.attribute(x, "__enter__"), call{})
			}
			restoresFolder = restoresFolder || x.text == "contextlib()"
			return value{x}
		})
		p.assign(item.Child("optional_vars"), entered)
	}
	f := p.block(n.All("body"))
	if restoresFolder {
		p.set(p.environment, currentFolder, union(folder, p.environment.vars[currentFolder]))
	}
	return f
}

func (p *python) bind(name string, v value) {
	if name != "" {
		p.set(cmp.Or(p.scope.outer[name], p.scope), name, v)
	}
}

func (p *python) declareOuter(n *node) {
	if p.scope.outer == nil {
		p.scope.outer = map[string]*scope{}
	}
	for _, name := range n.All("names") {
		s := cmp.Or(p.scope.parent, p.scope)
		for s.parent != nil && (n.Type == "Global" || s.vars[name.Text] == nil) {
			s = s.parent
		}
		p.scope.outer[name.Text] = s
	}
}

func (p *python) assign(target *node, v value) {
	if target == nil {
		return
	}
	switch target.Type {
	case "Name":
		p.bind(target.Get("id"), v)
	case "Starred":
		p.assign(target.Child("value"), p.list(true, v))
	case "Tuple", "List":
		parts := target.All("elts")
		for i, part := range parts {
			p.assign(part, v.each(func(x atom) value {
				if x.kind == sequence && !x.inexact && len(x.items) == len(parts) {
					return x.items[i]
				}
				return value{x}.element()
			}))
		}
	case "Attribute":
		owners, name := p.eval(target.Child("value")), target.Get("attr")
		for _, x := range owners {
			if x.kind == library && x.text+"."+name == "sys.argv" {
				p.argv = v
			} else if (x.kind == namespace || x.kind == class) && len(owners) == 1 {
				p.set(x.scope, name, v)
			} else if x.kind == namespace || x.kind == class {
				p.set(x.scope, name, union(x.scope.vars[name], v))
			}
		}
	case "Subscript":
		key := p.eval(target.Child("slice"))
		for _, x := range p.eval(target.Child("value")) {
			switch {
			case x.kind == mapping:
				p.push(x.object, key, v)
			case x.kind == sequence:
				x.inexact = true
				p.push(x.object, nil, v)
			case x.text == "os.environ":
				p.set(p.environment, key.only(), v)
			}
		}
	}
}

// disorder forgets the order of a list's items.
func (p *python) disorder(v value) {
	for _, x := range v {
		if x.kind == sequence {
			x.inexact = true
		}
	}
}
