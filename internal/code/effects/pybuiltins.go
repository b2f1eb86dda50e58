package effects

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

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
