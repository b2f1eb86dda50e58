// Package effects reads from a block's code what it will do. None of the code runs.
//
// It walks the syntax trees of Python and shell with stand-ins for their values, takes both sides of any branch that it
// cannot decide, and goes into the functions, modules and scripts that are used. What libraries and commands do is in the
// tables in libraries.go and commands.go, whose rules are in a file for each topic. Whatever may change files and cannot be
// followed is an unknown effect.
package effects

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/code/pyast"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// The limits of an analysis. To pass one of the first five is an unknown effect.
const (
	maxSource   = 256 << 10
	maxFollowed = 200
	maxSteps    = 1_000_000
	maxDepth    = 600
	maxTime     = 3 * time.Second
	// maxNamed is how many files one line's effects name. More are given as their folder.
	maxNamed   = 20
	maxEffects = 100
)

// MaxRead is the largest file that an analysis reads, which is an archive whose names it lists.
const MaxRead = 16 << 20

// Program is a block, with what it would run in.
type Program struct {
	Language, Code, Filename string
	Sandbox                  signals.Sandbox
}

// Parser parses Python.
type Parser interface {
	Parse(ctx context.Context, source string) (pyast.Parsed, error)
}

// Report is what a block's code says of it.
type Report struct {
	// Effects is not nil. The riskiest come first.
	Effects []signals.Effect
	// Uses names the workspace's files that the code imports or runs.
	Uses  []string
	Hints []string
	// Needs names the modules without which a Python block must fail, and that nothing in the workspace could be.
	Needs []string
}

// The hints that say what kind of thing a block does, in the order in which they are given.
const (
	hintNetwork   = "uses the network"
	hintProcesses = "starts processes"
	hintDeletes   = "deletes files"
	hintInstalls  = "installs packages"
	hintStartup   = "may leave code that runs before later blocks"
	hintRunsText  = "runs text as code"
	// noteDecodes is no hint by itself.
	noteDecodes = "decodes and runs text"
)

// origin says where some code is. Its lines are counted from after offset or, if it is fixed, are all put down to that one.
type origin struct {
	file   string
	offset int
	fixed  bool
}

// analysis is the state that all of a block's processes share.
type analysis struct {
	Program
	Workspace
	ctx      context.Context
	parser   Parser
	deadline time.Time

	origin origin
	line   int
	// environment has the shell's variables, which are all taken to be exported, and the current folder.
	environment *scope
	// made has the files and folders that the block has written so far, by their names in effects.
	made map[string]*madeFile

	branches
	steps, depth, followed int

	effects []signals.Effect
	seen    map[signals.Effect]int
	uses    []string
	noted   map[string]bool
	failure string
}

// overLimit is panicked with, to leave an analysis from any depth.
type overLimit string

// Analyze reads a block. It never fails: what goes wrong is an unknown effect.
func Analyze(ctx context.Context, program Program, workspace Workspace, parser Parser) (report Report) {
	a := newAnalysis(ctx, program, workspace, parser)
	defer func() {
		if fault := recover(); fault != nil {
			a.unknown("", "Countersign failed to read the rest of the code")
		}
		report = a.report()
	}()
	a.readBlock()
	return report
}

func newAnalysis(ctx context.Context, program Program, workspace Workspace, parser Parser) *analysis {
	a := &analysis{
		Program: program, Workspace: workspace, ctx: ctx, parser: parser, deadline: time.Now().Add(maxTime), line: 1,
		environment: newScope(nil), made: map[string]*madeFile{}, seen: map[signals.Effect]int{}, noted: map[string]bool{},
	}
	for name, folder := range map[string]string{currentFolder: workspaceRoot, "SANDBOX_WORKSPACE": workspaceRoot, "HOME": homeRoot, "TMPDIR": "/tmp"} {
		a.set(a.environment, name, textOf(folder))
	}
	for _, service := range program.Sandbox.Services {
		a.set(a.environment, service.Variable, textOf(strings.TrimSuffix(service.URL, "/")))
	}
	for _, name := range program.Sandbox.Env {
		a.set(a.environment, name, textOf(anyText))
	}
	return a
}

func (a *analysis) readBlock() {
	defer func() {
		fault := recover()
		if why, ok := fault.(overLimit); ok {
			a.unknown("", string(why))
		} else if fault != nil {
			panic(fault)
		}
	}()
	block := script{text: a.Code, name: cmp.Or(a.Filename, "block"), isBlock: true}
	if a.Filename != "" {
		a.write(a.Filename, &block)
	}
	switch a.Language {
	case "python":
		a.runPython(block, nil)
	case "sh", "bash":
		a.runShell(block, nil, script{})
	default:
		a.unknown(a.Language, "only Python and shell code can be read")
	}
}

// enter is called for each node, and returns the line to go back to. leave must follow.
func (a *analysis) enter(line int) (outer int) {
	a.spend(1)
	if a.depth++; a.depth > maxDepth {
		panic(overLimit("the code is nested too deeply to follow"))
	}
	if outer = a.line; a.origin.fixed {
		a.line = a.origin.offset
	} else if line > 0 {
		a.line = a.origin.offset + line
	}
	return outer
}

func (a *analysis) leave(outer int) { a.depth, a.line = a.depth-1, outer }

func (a *analysis) spend(steps int) {
	before := a.steps
	if a.steps += steps; a.steps > maxSteps || before>>10 != a.steps>>10 && time.Now().After(a.deadline) {
		panic(overLimit("there is too much code to follow the rest"))
	}
}

// within reads code from another place.
func (a *analysis) within(from origin, read func()) {
	outer, line := a.origin, a.line
	a.origin = from
	read()
	a.origin, a.line = outer, line
}

// here is the origin of code that is only a value on the current line.
func (a *analysis) here() origin { return origin{a.origin.file, a.line, true} }

func (a *analysis) add(e signals.Effect) {
	e.Target, e.File, e.Line = display.Cut(asPattern(e.Target), 300), a.origin.file, a.line
	key := e
	if e.Kind != signals.EffectUnknown {
		key.File, key.Line, key.Maybe = "", 0, false
	}
	a.spend(10)
	if at, seen := a.seen[key]; !seen {
		a.seen[key], a.effects = len(a.effects), append(a.effects, e)
	} else if a.effects[at].Maybe && !e.Maybe {
		a.effects[at] = e
	}
}

func (a *analysis) unknown(what, why string) {
	a.steps, a.deadline = min(a.steps, maxSteps-100), time.Now().Add(max(time.Until(a.deadline), time.Millisecond*50))
	a.add(signals.Effect{Kind: signals.EffectUnknown, Target: what, Why: why})
}

// unparsed reports code that its interpreter would refuse. The parser's message may quote it, so that of a file is left out.
func (a *analysis) unparsed(s script, line int, message string) {
	defer a.leave(a.enter(line))
	// The shell's parser takes the keys of an associative array for arithmetic.
	if s.file != "" || isWild(s.text) || strings.Contains(s.text, "declare -A") {
		a.unknown("", "it cannot be parsed")
		return
	}
	message = display.Cut(message, 200)
	if a.unknown("", "it cannot be parsed: "+message); a.failure == "" {
		a.failure = fmt.Sprintf("line %d cannot be parsed: %s", a.line, message)
	}
}

func (a *analysis) report() Report {
	r := Report{Effects: a.summarize(), Uses: a.uses, Needs: a.needs()}
	if a.failure != "" {
		r.Hints = append(r.Hints, display.FailureHint+": "+a.failure)
	}
	if display.Source(a.Code) != a.Code {
		r.Hints = append(r.Hints, "has hidden characters")
	}
	for _, hint := range []string{hintNetwork, hintProcesses, hintDeletes, hintInstalls, hintStartup, hintRunsText} {
		switch offline := len(a.Sandbox.Destinations()) == 0; {
		case !a.noted[hint]:
			continue
		case hint == hintNetwork && offline && a.Sandbox.Watched:
			hint += ", and this profile has none, so a connection out of the sandbox will halt it"
		case hint == hintNetwork && offline:
			hint += ", and this profile has none"
		case hint == hintRunsText && a.noted[noteDecodes]:
			hint = noteDecodes
		}
		r.Hints = append(r.Hints, hint)
	}
	return r
}

// summarize orders the effects, and brings them within their limits.
func (a *analysis) summarize() []signals.Effect {
	var places []signals.Effect
	groups := map[signals.Effect][]signals.Effect{}
	for _, e := range a.effects {
		if made := a.made[e.Target]; e.Kind == signals.EffectCreates && made != nil && made.removed {
			continue
		}
		place := signals.Effect{Kind: e.Kind, File: e.File, Line: e.Line}
		if groups[place] = append(groups[place], e); len(groups[place]) == 1 {
			places = append(places, place)
		}
	}
	effects := []signals.Effect{}
	for _, place := range places {
		if group := groups[place]; len(group) > maxNamed && display.IsAboutFiles(place.Kind) {
			effects = append(effects, merge(group))
		} else {
			effects = append(effects, group...)
		}
	}
	rank := func(e signals.Effect) int {
		if e.UploadedBy != "" && (e.Kind == signals.EffectDeletes || e.Kind == signals.EffectChanges) {
			return -1
		}
		return slices.Index(signals.EffectKinds(), e.Kind)
	}
	slices.SortStableFunc(effects, func(x, y signals.Effect) int { return rank(x) - rank(y) })
	if len(effects) <= maxEffects {
		return effects
	} else if last := &effects[maxEffects-1]; rank(*last) <= slices.Index(signals.EffectKinds(), signals.EffectConnects) {
		*last = signals.Effect{Kind: signals.EffectUnknown, File: last.File, Line: last.Line, Why: "there are too many effects to list the rest"}
	}
	return effects[:maxEffects]
}

// merge gives one pattern for many effects of one line.
func merge(group []signals.Effect) signals.Effect {
	merged := signals.Effect{Kind: group[0].Kind, File: group[0].File, Line: group[0].Line}
	folder, ending, name := path.Dir(group[0].Target), path.Ext(group[0].Target), "*"
	for _, e := range group {
		for folder != "." && folder != "/" && !strings.HasPrefix(e.Target, folder+"/") {
			folder, name = path.Dir(folder), "**"
		}
		if path.Dir(e.Target) != folder || e.Files > 0 {
			name = "**"
		}
		if path.Ext(e.Target) != ending || e.Files > 0 {
			ending = ""
		}
		merged.Files, merged.UploadedBy, merged.Maybe = merged.Files+max(e.Files, 1), cmp.Or(merged.UploadedBy, e.UploadedBy), merged.Maybe || e.Maybe
	}
	merged.Target = path.Join(folder, name+ending)
	return merged
}

// inProcess reads what another process does. Its variables and its folder are its own.
func (a *analysis) inProcess(read func()) {
	outer := a.environment
	a.environment = &scope{vars: maps.Clone(outer.vars)}
	a.spend(len(outer.vars))
	read()
	a.environment = outer
}
