package effects

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// shell is one shell process.
type shell struct {
	*analysis
	name      string
	args      []string
	functions map[string]shellFunction
	// input is what the current command reads.
	input script
	// folders is the stack of pushd.
	folders []string
}

type shellFunction struct {
	body   *syntax.Stmt
	origin origin
}

// shallow reads a script for the parser, and ends once the parser's stack is deep, since that has no limit of its own.
type shallow struct{ io.Reader }

var errTooDeep = errors.New("it is nested too deeply")

func (r shallow) Read(p []byte) (int, error) {
	if runtime.Callers(20*maxDepth, make([]uintptr, 1)) > 0 {
		return 0, errTooDeep
	}
	return r.Reader.Read(p)
}

func (a *analysis) runShell(s script, args []string, input script) (output script) {
	a.inProcess(func() {
		output = (&shell{analysis: a, name: s.name, args: args, functions: map[string]shellFunction{}, input: input}).source(s)
	})
	return output
}

// source reads a script one statement at a time, since a shell runs those before an error.
func (sh *shell) source(s script) (output script) {
	sh.spend(len(s.text) / 8)
	sh.within(s.origin, func() {
		for statement, err := range syntax.NewParser().StmtsSeq(shallow{strings.NewReader(s.text)}) {
			var wrong syntax.ParseError
			if errors.As(err, &wrong) {
				sh.unparsed(s, int(wrong.Pos.Line()), wrong.Text) //nolint:gosec // a script has few lines
				break
			} else if err != nil {
				sh.unknown("", "it cannot be parsed")
				break
			}
			output = output.then(sh.statement(statement))
		}
	})
	if s.file != sh.origin.file {
		return script{text: anyText}
	}
	return output
}

// then joins two outputs.
func (s script) then(next script) script {
	if s.text == "" {
		return next
	} else if s.text += next.text; len(s.text) > maxText {
		s.text = anyText
	}
	return s
}

func (sh *shell) statements(statements []*syntax.Stmt) (output script) {
	for _, statement := range statements {
		output = output.then(sh.statement(statement))
	}
	return output
}

// perhaps reads statements that may not run.
func (sh *shell) perhaps(statements ...*syntax.Stmt) (output script) {
	sh.maybe(func() { output = sh.statements(statements) })
	return output
}

func (sh *shell) statement(s *syntax.Stmt) (output script) {
	defer sh.leave(sh.enter(int(s.Pos().Line()))) //nolint:gosec // a script has few lines
	outer := sh.input
	var files []string
	var appends bool
	for _, r := range s.Redirs {
		target := strings.Join(sh.fields(r.Word), " ")
		switch r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			sh.input = sh.document(r)
		case syntax.WordHdoc:
			sh.input = script{text: target + "\n", origin: sh.here()}
		case syntax.RdrIn:
			sh.read(target)
			sh.input = sh.contents(target)
		case syntax.DplIn:
		default:
			if _, err := strconv.Atoi(target); r.Op == syntax.DplOut && (err == nil || target == "-") {
				continue
			} else if r.N == nil || r.N.Value == "1" {
				files, appends = append(files, target), r.Op == syntax.AppOut || r.Op == syntax.AppAll || r.Op == syntax.RdrInOut
			} else {
				sh.write(target, nil)
			}
		}
	}
	if s.Background {
		sh.inProcess(func() { output = sh.command(s.Cmd) })
	} else {
		output = sh.command(s.Cmd)
	}
	sh.input = outer
	for _, file := range files {
		sh.save(file, output, appends)
	}
	if len(files) > 0 {
		return script{}
	}
	return output
}

// save writes an output to a file.
func (a *analysis) save(file string, output script, appends bool) {
	if before := a.madeContents(file); appends && before != nil {
		output = before.then(output)
	} else if appends {
		a.write(file, nil)
		return
	}
	a.write(file, &output)
}

// contents is a file as a command reads it. Only what the block wrote itself is known: see crossing.
func (a *analysis) contents(file string) script {
	if made := a.madeContents(file); made != nil {
		return *made
	}
	return script{text: anyText, origin: a.here(), name: file}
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

func (sh *shell) command(command syntax.Command) (output script) {
	switch c := command.(type) {
	case *syntax.CallExpr:
		return sh.simpleCommand(c)
	case *syntax.BinaryCmd:
		return sh.binary(c)
	case *syntax.Block:
		return sh.statements(c.Stmts)
	case *syntax.Subshell:
		sh.inProcess(func() { output = sh.statements(c.Stmts) })
	case *syntax.IfClause:
		if output = sh.statements(c.Cond); len(c.Cond) == 0 {
			return sh.statements(c.Then)
		}
		if holds, known := sh.decides(c.Cond[len(c.Cond)-1]); known && holds {
			return output.then(sh.statements(c.Then))
		} else if known && c.Else == nil {
			return output
		}
		sh.either(func() { output = output.then(sh.statements(c.Then)) }, func() {
			if c.Else != nil {
				defer sh.leave(sh.enter(0))
				output = output.then(sh.command(c.Else))
			}
		})
	case *syntax.ForClause:
		return sh.forLoop(c)
	case *syntax.WhileClause:
		return sh.whileLoop(c)
	case *syntax.CaseClause:
		subject := strings.Join(sh.fields(c.Word), " ")
		for _, item := range c.Items {
			if isWild(subject) || slices.ContainsFunc(item.Patterns, func(w *syntax.Word) bool { return w.Lit() == "" || globTest(w.Lit(), 0)(subject) }) {
				output = output.then(sh.perhaps(item.Stmts...))
			}
		}
	case *syntax.FuncDecl:
		if c.Name != nil {
			sh.functions[c.Name.Value] = shellFunction{c.Body, sh.origin}
		}
	case *syntax.DeclClause:
		sh.assign(c.Args)
	case *syntax.TimeClause:
		if c.Stmt != nil {
			return sh.statement(c.Stmt)
		}
	case *syntax.CoprocClause:
		sh.statement(c.Stmt)
	case nil:
	default: // tests and arithmetic
		sh.substitutions(c)
	}
	return output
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

func (sh *shell) binary(c *syntax.BinaryCmd) (output script) {
	if c.Op == syntax.Pipe || c.Op == syntax.PipeAll {
		outer := sh.input
		sh.inProcess(func() { sh.input = sh.statement(c.X) })
		sh.inProcess(func() { output = sh.statement(c.Y) })
		sh.input = outer
		return output
	}
	output = sh.statement(c.X)
	if holds, known := sh.decides(c.X); known && holds == (c.Op == syntax.OrStmt) {
		return output
	} else if c.Op == syntax.OrStmt || isTest(c.X) {
		return output.then(sh.perhaps(c.Y))
	}
	return output.then(sh.statement(c.Y))
}

// decides gives the result of a test of whether a file exists, if that is certain.
func (sh *shell) decides(s *syntax.Stmt) (holds, known bool) {
	var words []string
	switch c := s.Cmd.(type) {
	case *syntax.CallExpr:
		if len(c.Args) > 0 && (c.Args[0].Lit() == "[" || c.Args[0].Lit() == "test") {
			words = slices.DeleteFunc(sh.fields(c.Args[1:]...), func(word string) bool { return word == "]" })
		}
	case *syntax.TestClause:
		operand := c.X
		for test, ok := operand.(*syntax.UnaryTest); ok; test, ok = operand.(*syntax.UnaryTest) {
			words, operand = append(words, test.Op.String()), test.X
		}
		if word, ok := operand.(*syntax.Word); ok {
			words = append(words, sh.fields(word)...)
		}
	}
	negated := s.Negated
	if len(words) == 3 && words[0] == "!" {
		negated, words = !negated, words[1:]
	}
	if len(words) != 2 || words[0] != "-e" && words[0] != "-f" && words[0] != "-d" {
		return false, false
	}
	mayHold, mayFail := sh.test(words[1], func(f File) bool { return words[0] == "-e" || f.IsFolder == (words[0] == "-d") || f.LinksTo != "" }).truth()
	return mayHold != negated, mayHold != mayFail
}

// isTest reports whether a statement is there to decide something. Others are taken to succeed.
func isTest(s *syntax.Stmt) bool {
	for {
		c, isChain := s.Cmd.(*syntax.BinaryCmd)
		if !isChain {
			break
		} else if isTest(c.Y) {
			return true
		}
		s = c.X
	}
	c, isSimple := s.Cmd.(*syntax.CallExpr)
	return !isSimple || len(c.Args) > 0 && slices.Contains([]string{"[", "test", "grep", "command", "which", "false", "cmp", "diff"}, c.Args[0].Lit())
}

// eachItem reads a loop's body once for each item, which sets some variables.
func (sh *shell) eachItem(items []string, set func(string), body []*syntax.Stmt) (output script) {
	if len(items) > maxItems || len(items) > 1 && sh.steps > maxSteps/4 {
		items = []string{anyText}
	}
	for _, item := range items {
		pass := func() {
			set(item)
			output = output.then(sh.statements(body))
		}
		if isWild(item) {
			sh.repeat(pass)
		} else {
			sh.maybe(pass)
		}
	}
	return output
}

func (sh *shell) forLoop(c *syntax.ForClause) script {
	over, ok := c.Loop.(*syntax.WordIter)
	if !ok {
		return sh.eachItem([]string{anyNumber}, func(string) { sh.substitutions(c.Loop) }, c.Do)
	}
	items := sh.args
	if over.InPos.IsValid() {
		items = sh.fields(over.Items...)
	}
	return sh.eachItem(items, func(item string) { sh.set(sh.environment, over.Name.Value, textOf(item)) }, c.Do)
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func (sh *shell) whileLoop(c *syntax.WhileClause) script {
	outer, items := sh.input, []string{anyText}
	if first, ok := c.Cond[0].Cmd.(*syntax.CallExpr); ok && len(first.Args) > 0 && first.Args[0].Lit() == "read" {
		items = lines(sh.input.text)
	}
	defer func() { sh.input = outer }()
	return sh.eachItem(items, func(line string) {
		sh.input = script{text: line}
		sh.statements(c.Cond)
		sh.input = script{text: anyText}
	}, c.Do)
}

func (sh *shell) assign(assignments []*syntax.Assign) {
	for _, a := range assignments {
		if a.Name == nil || a.Naked {
			continue
		}
		old, v := sh.environment.vars[a.Name.Value], anything
		if a.Array != nil {
			var items []string
			if a.Append {
				items = members(old)
			}
			for _, element := range a.Array.Elems {
				if element.Value != nil {
					items = append(items, sh.fields(element.Value)...)
				}
			}
			v = sh.listOfTexts(text, false, items)
		} else if expanded, err := expand.Literal(sh.config(), sh.bounded(a.Value)); err == nil && a.Index == nil {
			if v = textOf(expanded); a.Append {
				v = textOf(old.only() + expanded)
			}
		}
		sh.set(sh.environment, a.Name.Value, v)
	}
}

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

func (sh *shell) simpleCommand(c *syntax.CallExpr) (output script) {
	words := sh.fields(c.Args...)
	if len(words) == 0 {
		sh.assign(c.Assigns)
		return output
	} else if f, found := sh.functions[words[0]]; found {
		sh.assign(c.Assigns)
		args := sh.args
		sh.args = words[1:]
		sh.within(f.origin, func() { output = sh.statement(f.body) })
		if sh.args = args; f.origin.file != sh.origin.file {
			sh.conceal(f.origin.file)
			return script{text: anyText}
		}
		return output
	} else if sh.builtin(words[0], words[1:]) {
		return output
	}
	sh.inProcess(func() {
		sh.assign(c.Assigns)
		output = sh.runCommand(words, sh.input)
	})
	return output
}

// builtin reads a command that changes the shell itself. It reports whether this is one.
func (sh *shell) builtin(name string, args []string) bool {
	operands := parseOptions(args, "dnpu").operands
	switch name {
	case "cd", "pushd":
		if name == "pushd" {
			sh.folders = append(sh.folders, sh.environment.vars[currentFolder].only())
		}
		if folder := append(operands, homeRoot)[0]; folder == "-" {
			sh.changeFolder(orElse(sh.environment.vars["OLDPWD"], anything).texts()...)
		} else {
			sh.changeFolder(folder)
		}
	case "popd":
		if last := len(sh.folders) - 1; last >= 0 {
			sh.changeFolder(sh.folders[last])
			sh.folders = sh.folders[:last]
		}
	case "mapfile", "readarray":
		sh.set(sh.environment, orJust(operands, "MAPFILE")[0], sh.listOfTexts(text, false, lines(sh.input.text)))
	case "printf":
		if len(args) < 2 || args[0] != "-v" {
			return false
		}
		sh.set(sh.environment, args[1], textOf(sh.runCommand(append([]string{name}, args[2:]...), script{}).text))
	case "read", "getopts":
		for _, variable := range operands {
			if sh.set(sh.environment, variable, anything); len(operands) == 1 && name == "read" && len(lines(sh.input.text)) == 1 {
				sh.set(sh.environment, variable, textOf(strings.TrimSpace(sh.input.text)))
			}
		}
	case "shift":
		if sh.branch == 0 && len(args) == 0 {
			sh.args = sh.args[min(len(sh.args), 1):]
		} else if unknown := []string{anyText, anyText}; !slices.Equal(sh.args, unknown) {
			sh.args, sh.growth = unknown, sh.growth+1
		}
	case "set":
		if at := slices.Index(args, "--"); at >= 0 {
			sh.args = args[at+1:]
		}
	case ".", "source":
		if len(args) > 0 && !strings.HasSuffix(args[0], "/bin/activate") {
			sh.follow(args[0], func(s script) {
				sh.source(s)
				sh.conceal(s.file)
			})
		}
	case "eval", "trap":
		if name == "trap" {
			args = args[:min(len(args), 1)]
		}
		sh.noted[hintRunsText] = sh.noted[hintRunsText] || name == "eval"
		sh.source(script{text: strings.Join(args, " "), origin: sh.here()})
	case "alias":
		sh.unknown(name, "it changes what later commands mean")
	default:
		return false
	}
	return true
}

// conceal applies crossing to the variables, after a file's code has been able to set them.
func (sh *shell) conceal(file string) {
	for _, name := range sortedNames(sh.environment) {
		if name != "HOME" && name != "TMPDIR" {
			sh.set(sh.environment, name, sh.crossing(file, sh.environment.vars[name]))
		}
	}
}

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
