package effects

import (
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/code/pyast"
)

// These private-use characters stand, in a text, for the parts that are known only when the block runs.
const (
	anyText   = "\ue000"
	anyName   = "\ue001" // which has no slash
	anyNumber = "\ue002"
	wildcards = anyText + anyName + anyNumber
)

func isWild(text string) bool { return strings.ContainsAny(text, wildcards) }

// asPattern writes a text as effects give it.
var asPattern = strings.NewReplacer(anyText+"/"+anyName, "**", anyText, "*", anyName, "*", anyNumber, "*").Replace

const (
	maxAlternatives = 64
	maxItems        = 300
	maxText         = 64 << 10
)

type kind uint8

const (
	opaque   kind = iota
	text          // a string
	pathname      // a pathlib.Path
	number
	constant // True, False or None
	// library is something from outside the workspace, by its dotted name. What that returns is named "root()".
	library
	sequence
	mapping
	function
	// partial is a callable with some of its arguments, such as a bound method.
	partial
	class
	// namespace is a module or an instance of a class.
	namespace
	// stream is an open file or a buffer, and database a connection. Their text is the file's name, if they have one.
	stream
	database
)

// atom is one thing that an expression may be.
type atom struct {
	kind kind
	text string
	*object
}

// object is the part of an atom that has an identity.
type object struct {
	// keys go with a mapping's items. If inexact is set, the items are only those that it may hold, in any order.
	items, keys []value
	inexact     bool
	// branch is the one that it was made in.
	branch int

	// scope has a namespace's or a class's attributes, or the variables that a function can see.
	scope  *scope
	bases  []atom
	def    *pyast.Node
	origin origin
	// owner is a method's class. self is the instance for which super() stands, or the folder in which a generator yields.
	owner, self value
	defaults    map[string]value
	calls       int
	active      bool

	// callee is what a partial calls, or what makes a mapping's missing items.
	callee value
	given  call
}

// value is all that an expression may be.
type value []atom

var (
	anything  = value{{kind: opaque}}
	someCount = value{{kind: number, text: anyNumber}}
	none      = value{{kind: constant, text: "None"}}
)

func textOf(texts ...string) value { return valueOf(text, texts...) }

func valueOf(k kind, texts ...string) (v value) {
	for _, t := range texts {
		if len(t) > maxText {
			t = anyText
		}
		v = union(v, value{{kind: k, text: t}})
	}
	return v
}

func boolean(is bool) value {
	if is {
		return value{{kind: constant, text: "True"}}
	}
	return value{{kind: constant, text: "False"}}
}

func union(values ...value) (all value) {
	for _, v := range values {
		for _, x := range v {
			if len(all) >= maxAlternatives && !slices.Contains(all, x) {
				x = atom{kind: opaque}
			}
			if !slices.Contains(all, x) {
				all = append(all, x)
			}
		}
	}
	return all
}

// each is the union of what f gives for each alternative.
func (v value) each(f func(atom) value) (all value) {
	if len(v) == 1 {
		return orElse(f(v[0]), anything)
	}
	for _, x := range v {
		all = union(all, f(x))
	}
	return orElse(all, anything)
}

func (x atom) isTextual() bool { return x.kind == text || x.kind == pathname }

// String is the atom as str() would give it.
func (x atom) String() string {
	if x.isTextual() || x.kind == number || x.kind == constant {
		return x.text
	}
	return anyText
}

func (v value) texts() (texts []string) {
	for _, x := range v {
		texts = append(texts, x.String())
	}
	return texts
}

// only returns a value's text, or anyText if it has more than one.
func (v value) only() string {
	if len(v) == 1 {
		return v[0].String()
	}
	return anyText
}

// truth says which ways a test of the value may go.
func (v value) truth() (mayHold, mayFail bool) {
	for _, x := range v {
		if isKnown := (x.kind == text || x.kind == number || x.kind == constant) && !isWild(x.text); !isKnown {
			return true, true
		}
		fails := x.text == "" || x.kind == number && x.text == "0" || x.kind == constant && x.text != "True"
		mayHold, mayFail = mayHold || !fails, mayFail || fails
	}
	return mayHold || len(v) == 0, mayFail || len(v) == 0
}

// combinations returns each way of taking one text from each value. Where there are too many, a value counts as any text.
func combinations(values []value) [][]string {
	all := [][]string{nil}
	for _, v := range values {
		texts := v.texts()
		if len(texts) == 0 || len(all)*len(texts) > maxAlternatives {
			texts = []string{anyText}
		}
		var next [][]string
		for _, start := range all {
			for i, t := range texts {
				if i > 0 {
					start = slices.Clone(start)
				}
				next = append(next, append(start, t))
			}
		}
		all = next
	}
	return all
}

// compute applies f to each combination of some values' texts.
func compute(k kind, f func([]string) string, values ...value) value {
	var results []string
	for _, texts := range combinations(values) {
		results = append(results, f(texts))
	}
	return valueOf(k, results...)
}

func concatenate(texts []string) string { return strings.Join(texts, "") }

// items returns what a loop over a value would get. With inexact, each may come any number of times, in any order.
func (v value) items() (items []value, inexact bool) {
	for _, x := range v {
		switch x.kind {
		case sequence:
			items, inexact = append(items, x.items...), inexact || x.inexact
		case mapping:
			items, inexact = append(items, x.keys...), inexact || x.inexact
		case constant:
		default:
			items, inexact = append(items, anything), true
		}
	}
	if len(items) > maxItems {
		return []value{union(items...)}, true
	}
	return items, inexact || len(v) > 1
}

// element is any one of a value's items.
func (v value) element() value {
	items, _ := v.items()
	return orElse(union(items...), anything)
}

// when returns one of two values.
func when[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

// orJust returns a list or, if that is empty, one of only its default.
func orJust(list []string, otherwise string) []string {
	if len(list) == 0 {
		return []string{otherwise}
	}
	return list
}

func orElse(v, otherwise value) value {
	if v == nil {
		return otherwise
	}
	return v
}

// lookUp returns what a mapping may hold under a key.
func (o *object) lookUp(key value) (found value) {
	mayEqual := func(x atom) bool {
		return isWild(x.String()) || slices.ContainsFunc(key, func(k atom) bool { return isWild(k.String()) || k == x })
	}
	for i, k := range o.keys {
		if slices.ContainsFunc(k, mayEqual) {
			found = union(found, o.items[i])
		}
	}
	return found
}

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
