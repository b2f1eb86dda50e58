package effects

import (
	"cmp"
	"regexp"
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

func returnsOwn(r rule) rule { return both(r, returns(nil)) }

func (p *python) getVariable(c call) value {
	if name := c.arg("0 key").only(); !isWild(name) && (c.arg("1 default") != nil || p.environment.vars[name] != nil) {
		return union(p.environment.vars[name], c.arg("1 default"))
	}
	return anything
}
