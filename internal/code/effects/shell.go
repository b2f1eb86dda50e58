package effects

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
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
