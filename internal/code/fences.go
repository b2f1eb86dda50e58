package code

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// Fence is one fenced block.
type Fence struct {
	Language string // empty if untagged
	Code     string
	Line     int // of the opening fence, from 1
}

// String describes the fence without quoting its code.
func (f Fence) String() string {
	switch {
	case f.Language == "":
		return fmt.Sprintf("the untagged block at line %d", f.Line)
	case strings.TrimSpace(f.Code) == "":
		return fmt.Sprintf("the empty %.40q block at line %d", f.Language, f.Line)
	}
	return fmt.Sprintf("the %.40q block at line %d", f.Language, f.Line)
}

// ReadReply splits a reply's fences into those in one of the languages and those
// left out. It fails if a fence is never closed or ends early, or if nothing can run.
func ReadReply(reply string, languages []string) (blocks []Block, leftOut []Fence, err error) {
	run, leftOut, err := readFences(reply, languages)
	for _, fence := range run {
		blocks = append(blocks, Block{fence.Language, fence.Code})
	}
	return blocks, leftOut, err
}

func readFences(reply string, languages []string) (run, leftOut []Fence, err error) {
	// goldmark needs the last line ended in order to see a closing fence on it.
	src := []byte(Normalize(reply) + "\n")
	watcher := &fenceWatcher{BlockParser: parser.NewFencedCodeBlockParser(), closed: map[ast.Node]bool{}}
	blockParsers := append(parser.DefaultBlockParsers(), util.Prioritized(watcher, 699))
	// HTML is read as prose. Otherwise a fence right under a tag such as <think> would vanish unreported.
	blockParsers = slices.DeleteFunc(blockParsers, func(p util.PrioritizedValue) bool {
		return p.Value == parser.NewHTMLBlockParser()
	})
	var nesting nestingState
	for i, p := range blockParsers {
		if p.Value == parser.NewBlockquoteParser() || p.Value == parser.NewListParser() {
			blockParsers[i].Value = depthLimit{p.Value.(parser.BlockParser), &nesting}
		}
	}
	parser.NewParser(parser.WithBlockParsers(blockParsers...)).Parse(text.NewReader(src))
	if nesting.lines > maxNestedLines {
		return nil, nil, fmt.Errorf("the reply has more than %d lines inside quotes or lists, counting each once for every level, so nothing was submitted: flatten the reply", maxNestedLines)
	} else if nesting.tooDeepAt > 0 {
		return nil, nil, fmt.Errorf("line %d has quotes or lists nested more than %d deep, so nothing was submitted: flatten the reply", nesting.tooDeepAt, maxNesting)
	}

	// lastStray is the last fence of each character that is untagged or never closed, as a closing line that is left over would be.
	lastStray := map[byte]openedFence{}
	for _, opened := range watcher.opened {
		if opened.node.Info == nil || !watcher.closed[opened.node] {
			lastStray[opened.marker[0]] = opened
		}
	}
	for _, opened := range watcher.opened {
		stray := lastStray[opened.marker[0]]
		fence := Fence{Language: tag(opened.node, src), Code: string(opened.node.Lines().Value(src)), Line: opened.line}
		runs := slices.Contains(languages, fence.Language)
		switch {
		case !watcher.closed[opened.node]:
			return nil, nil, fmt.Errorf("the code fence at line %d is never closed, so the reply may be cut off and nothing was submitted: send the whole reply", fence.Line)
		case endsEarly(fence, opened.marker, runs, stray.line > opened.line && len(stray.marker) >= len(opened.marker)):
			return nil, nil, fmt.Errorf("the code fence at line %d is closed in the middle of its code, by the fence at line %d, so nothing was submitted: "+
				"put that code in a longer fence than any inside it, such as %.20s", fence.Line, fence.Line+opened.node.Lines().Len()+1, opened.marker+opened.marker[:2])
		case runs && strings.TrimSpace(fence.Code) != "":
			run = append(run, fence)
		default:
			leftOut = append(leftOut, fence)
		}
	}
	switch {
	case len(run) > 0:
		return run, leftOut, nil
	case len(leftOut) == 0:
		return nil, nil, errors.New("the reply has no fenced code block: put the code between ``` lines, tagged with its language")
	}
	return nil, leftOut, fmt.Errorf("the reply has no block to run (%s is left out): give one that holds code and is tagged %s", leftOut[0], strings.Join(languages, ", "))
}

func tag(node *ast.FencedCodeBlock, src []byte) string {
	if node.Info == nil {
		return ""
	}
	words := strings.Fields(string(node.Info.Segment.Value(src)))
	if len(words) == 0 {
		return ""
	}
	return Language(words[0])
}

// maxNesting bounds quotes and lists inside each other. Parsing a line takes time in proportion to its length times its depth.
const maxNesting = 20

// maxNestedLines bounds the sum of all lines' depths, since the parser keeps a record of each, even for an empty line.
const maxNestedLines = 200_000

type nestingState struct {
	// tooDeepAt is the first line that goes deeper than maxNesting.
	tooDeepAt int
	lines     int
}

// depthLimit is goldmark's parser of quotes or lists, made to keep within those two limits.
type depthLimit struct {
	parser.BlockParser
	*nestingState
}

func (d depthLimit) Continue(node ast.Node, reader text.Reader, pc parser.Context) parser.State {
	if d.lines++; d.lines > maxNestedLines {
		return parser.Close
	}
	return d.BlockParser.Continue(node, reader, pc)
}

func (d depthLimit) Open(parent ast.Node, reader text.Reader, pc parser.Context) (ast.Node, parser.State) {
	if d.tooDeepAt > 0 || d.lines > maxNestedLines {
		return nil, parser.NoChildren
	}
	line, _ := reader.Position()
	node, state := d.BlockParser.Open(parent, reader, pc)
	depth := 1
	for ; node != nil && parent != nil; parent = parent.Parent() {
		if parent.Kind() == ast.KindBlockquote || parent.Kind() == ast.KindList {
			depth++
		}
	}
	if depth > maxNesting {
		d.tooDeepAt = line + 1
	}
	return node, state
}

// fenceWatcher is goldmark's fence parser, noting which fences meet their
// closing line. The syntax tree does not say.
type fenceWatcher struct {
	parser.BlockParser
	opened []openedFence
	closed map[ast.Node]bool
}

var fenceMarker = regexp.MustCompile("`{3,}|~{3,}")

type openedFence struct {
	node *ast.FencedCodeBlock
	line int
	// marker is the backticks or tildes that open it.
	marker string
}

func (w *fenceWatcher) Open(parent ast.Node, reader text.Reader, pc parser.Context) (ast.Node, parser.State) {
	line, _ := reader.Position()
	source, _ := reader.PeekLine()
	node, state := w.BlockParser.Open(parent, reader, pc)
	if fence, ok := node.(*ast.FencedCodeBlock); ok {
		w.opened = append(w.opened, openedFence{fence, line + 1, string(fenceMarker.Find(source))})
	}
	return node, state
}

func (w *fenceWatcher) Continue(node ast.Node, reader text.Reader, pc parser.Context) parser.State {
	state := w.BlockParser.Continue(node, reader, pc)
	w.closed[node] = state&parser.Close != 0
	return state
}
