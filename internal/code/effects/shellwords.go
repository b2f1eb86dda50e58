package effects

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// Get implements expand.Environ.
func (sh *shell) Get(name string) expand.Variable {
	v, text := sh.environment.vars[name], anyText
	at, err := strconv.Atoi(name)
	switch {
	case name == "@" || name == "*":
		return expand.Variable{Set: true, Kind: expand.Indexed, List: slices.Clone(sh.args)}
	case len(v) > 0 && v[0].kind == sequence:
		return expand.Variable{Set: true, Kind: expand.Indexed, List: members(v)}
	case name == "0" || name == "BASH_SOURCE":
		text = sh.name
	case err == nil && at > 0 && at <= len(sh.args):
		text = sh.args[at-1]
	case err == nil || name == "IFS" && v == nil:
		return expand.Variable{}
	case name == "RANDOM" || name == "$" || name == "?" || name == "#":
		text = anyNumber
	case v != nil && len(v.only()) <= 4<<10:
		text = v.only()
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: text}
}

// Each implements expand.Environ.
func (sh *shell) Each(func(string, expand.Variable) bool) {}

// members returns all that an array may hold, by any of the ways that it was filled.
func members(array value) (words []string) {
	items, _ := array.items()
	for _, item := range items {
		if len(array) == 1 || !slices.Contains(words, item.only()) {
			words = append(words, item.only())
		}
	}
	return words
}

func (sh *shell) config() *expand.Config {
	return &expand.Config{
		Env: sh,
		CmdSubst: func(w io.Writer, c *syntax.CmdSubst) (err error) {
			sh.inProcess(func() {
				if output := sh.statements(c.Stmts).text; len(c.Stmts) == 1 && c.Stmts[0].Cmd == nil { // as in $(<file)
					_, err = io.WriteString(w, anyText)
				} else {
					_, err = io.WriteString(w, output)
				}
			})
			return err
		},
		ProcSubst: func(c *syntax.ProcSubst) (string, error) {
			sh.inProcess(func() { sh.save("/dev/fd/63", sh.statements(c.Stmts), false) })
			return "/dev/fd/63", nil
		},
	}
}

// bounded returns a word in which what could not be expanded truly, or in little memory, stands as unknown.
func (sh *shell) bounded(w *syntax.Word) *syntax.Word {
	if w == nil {
		return &syntax.Word{}
	}
	parts := slices.Clone(w.Parts)
	for i, part := range parts {
		sh.spend(4)
		switch part := part.(type) {
		case *syntax.DblQuoted:
			parts[i] = &syntax.DblQuoted{Parts: sh.bounded(&syntax.Word{Parts: part.Parts}).Parts}
		case *syntax.ArithmExp:
			sh.substitutions(part)
			parts[i] = &syntax.Lit{Value: anyNumber}
		case *syntax.ParamExp:
			isPlain := func(w *syntax.Word) bool { return w == nil || len(w.Parts) == 0 || w.Lit() != "" && len(w.Lit()) < 50 }
			switch {
			case part.Exp != nil && (part.Exp.Op == syntax.DefaultUnsetOrNull || part.Exp.Op == syntax.DefaultUnset):
				name := part.Param.Value
				if parts[i] = (&syntax.ParamExp{Param: part.Param, Exp: &syntax.Expansion{Op: part.Exp.Op, Word: sh.bounded(part.Exp.Word)}}); syntax.ValidName(name) && sh.environment.vars[name] == nil {
					parts[i] = &syntax.DblQuoted{Parts: sh.bounded(part.Exp.Word).Parts}
				}
			case part.Length:
				parts[i] = &syntax.Lit{Value: anyNumber}
			case part.Excl || part.Slice != nil || part.Repl != nil && (!isPlain(part.Repl.With) || !isPlain(part.Repl.Orig)) || part.Exp != nil && !isPlain(part.Exp.Word):
				parts[i] = &syntax.Lit{Value: anyText}
			case part.Index != nil:
				if index, ok := part.Index.(*syntax.Word); !ok || index.Lit() == "" || syntax.ValidName(index.Lit()) {
					parts[i] = &syntax.Lit{Value: anyText}
				}
			}
		}
	}
	return &syntax.Word{Parts: parts}
}

// fields expands a command's words.
func (sh *shell) fields(words ...*syntax.Word) (fields []string) {
	for _, w := range words {
		mayGlob := slices.ContainsFunc(w.Parts, func(part syntax.WordPart) bool {
			lit, isLiteral := part.(*syntax.Lit)
			_, isVariable := part.(*syntax.ParamExp)
			return isVariable || isLiteral && pattern.HasMeta(lit.Value, 0)
		})
		for field, err := range expand.FieldsSeq(sh.config(), sh.bounded(w)) {
			if sh.spend(1 + len(field)/64); err != nil {
				field = anyText
			}
			if mayGlob && !strings.Contains(field, "://") {
				if matches := sh.glob(field, false); len(matches) > 0 {
					fields = append(fields, matches...)
					continue
				}
			}
			fields = append(fields, field)
		}
	}
	return fields
}

func (sh *shell) document(r *syntax.Redirect) script {
	if r.Hdoc == nil {
		return script{}
	}
	document := script{text: r.Hdoc.Lit(), origin: sh.origin}
	if !document.fixed {
		document.offset += int(r.Hdoc.Pos().Line()) - 1 //nolint:gosec // a script has few lines
	}
	if delimiter := r.Word.Lit(); delimiter != "" && !strings.Contains(delimiter, `\`) { // it is not quoted
		var err error
		if document.text, err = expand.Document(sh.config(), sh.bounded(r.Hdoc)); err != nil {
			document.text = anyText
		}
	}
	if r.Op == syntax.DashHdoc {
		lines := strings.Split(document.text, "\n")
		for i := range lines {
			lines[i] = strings.TrimLeft(lines[i], "\t")
		}
		document.text = strings.Join(lines, "\n")
	}
	return document
}

// substitutions reads the commands within something that is not followed otherwise. What that may set is no longer known.
func (sh *shell) substitutions(within syntax.Node) {
	_, isTest := within.(*syntax.TestClause)
	syntax.Walk(within, func(n syntax.Node) bool {
		sh.spend(1)
		switch n := n.(type) {
		case *syntax.CmdSubst:
			sh.inProcess(func() { sh.statements(n.Stmts) })
			return false
		case *syntax.ParamExp:
			return false
		case *syntax.Lit:
			if !isTest && syntax.ValidName(n.Value) {
				sh.set(sh.environment, n.Value, textOf(anyNumber))
			}
		}
		return true
	})
}
