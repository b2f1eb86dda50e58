package effects

import (
	"maps"
	"slices"
)

// scope is a set of variables.
type scope struct {
	vars   map[string]value
	parent *scope
	// outer has the scopes of the names that are global or nonlocal.
	outer map[string]*scope
	// stars are the libraries from which all names were imported.
	stars   []string
	isClass bool
	// file is the workspace's file whose code fills it.
	file string
}

func newScope(parent *scope) *scope { return &scope{vars: map[string]value{}, parent: parent} }

type variable struct {
	*scope
	name string
}

// branches lets code be read that may or may not run.
type branches struct {
	// journal has, for the innermost branch, what each variable that it set was before.
	journal       map[variable]value
	branch, begun int
	// growth counts the times that something was found to have a new possible value. With widening, that value is anything.
	growth   int
	widening bool
}

func (b *branches) set(s *scope, name string, v value) {
	if _, noted := b.journal[variable{s, name}]; b.journal != nil && !noted {
		b.journal[variable{s, name}] = s.vars[name]
	}
	s.vars[name] = v
}

// either reads ways of which just one is taken. Afterwards a variable may have any of the values that they left it with.
func (b *branches) either(ways ...func()) {
	outer, outerBranch := b.journal, b.branch
	ends := make([]map[variable]value, len(ways))
	touched := map[variable]value{}
	for i, way := range ways {
		b.begun++
		b.journal, b.branch = map[variable]value{}, b.begun
		way()
		ends[i] = b.journal
		maps.Copy(touched, b.journal)
		for v, before := range ends[i] {
			ends[i][v], v.vars[v.name] = v.vars[v.name], before
		}
	}
	b.journal, b.branch = outer, outerBranch
	for v, before := range touched {
		var merged value
		for _, end := range ends {
			after, changed := end[v]
			if !changed {
				after = before
			}
			merged = union(merged, after)
		}
		if before != nil && b.grows(before, merged) && b.widening {
			merged = union(merged, anything)
		}
		b.set(v.scope, v.name, merged)
	}
}

func (b *branches) grows(before, after value) bool {
	grows := !slices.Contains(before, anything[0]) && len(union(before, after)) > len(before)
	if grows {
		b.growth++
	}
	return grows
}

func (b *branches) maybe(way func()) { b.either(way, func() {}) }

// repeat reads the body of a loop that runs any number of times, until that teaches nothing new.
func (b *branches) repeat(body func()) {
	const exactPasses, mostPasses = 2, 4
	outer := b.widening
	for pass, before := 0, -1; pass < mostPasses && before != b.growth; pass++ {
		before, b.widening = b.growth, outer || pass >= exactPasses
		b.maybe(body)
	}
	b.widening = outer
}

func (b *branches) list(inexact bool, items ...value) value {
	if len(items) > maxItems {
		items, inexact = []value{union(items...)}, true
	}
	return value{{kind: sequence, object: &object{items: slices.Clip(items), inexact: inexact, branch: b.branch}}}
}

func (b *branches) listOfTexts(k kind, inexact bool, texts []string) value {
	var items []value
	for _, t := range texts {
		items = append(items, valueOf(k, t))
	}
	return b.list(inexact, items...)
}

// push adds an item to a sequence or a mapping.
func (b *branches) push(o *object, key, item value) {
	if o.inexact = o.inexact || o.branch != b.branch; o.inexact && b.grows(union(o.items...), item) && b.widening {
		item = union(item, anything)
	} else if o.inexact && key == nil && slices.ContainsFunc(o.items, func(old value) bool { return slices.Equal(old, item) }) {
		return
	}
	if len(o.items) >= maxItems {
		o.items, o.keys, o.inexact = []value{union(o.items...)}, slices.Repeat([]value{anything}, min(len(o.keys), 1)), true
	}
	if o.items = append(o.items, item); key != nil {
		o.keys = append(o.keys, key)
	}
}

func sortedNames(s *scope) []string { return slices.Sorted(maps.Keys(s.vars)) }
