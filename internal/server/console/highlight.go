package console

import (
	"regexp"
	"strings"

	"github.com/alecthomas/chroma/v2"
	"github.com/alecthomas/chroma/v2/lexers"

	"github.com/countersign/countersign/internal/display"
)

// maxHighlighted is the size above which code is shown plain, since lexing it could be slow.
const maxHighlighted = 48 << 10

// span is text with a style.
type span struct{ Class, Text string }

var marker = regexp.MustCompile(`⟦(U\+[0-9A-F]+|\d+ blanks)⟧`)

// highlight returns every line of the code. If the lexer would change any text, the code is shown without colour.
func highlight(language, code string) [][]span {
	code = strings.TrimSuffix(display.Source(code), "\n") + "\n"
	classes := make([]string, len(code))
	if lexer := lexers.Get(language); lexer != nil && len(code) <= maxHighlighted {
		if tokens, err := chroma.Tokenise(lexer, nil, code); err == nil && chroma.Stringify(tokens...) == code {
			at := 0
			for _, token := range tokens {
				for range len(token.Value) {
					classes[at] = class(token.Type)
					at++
				}
			}
		}
	}
	for _, found := range marker.FindAllStringIndex(code, -1) {
		for at := found[0]; at < found[1]; at++ {
			classes[at] = "hidden-character"
		}
	}
	var lines [][]span
	var line []span
	for start, at := 0, 0; at < len(code); at++ {
		if at > start && (classes[at] != classes[start] || code[at] == '\n') {
			line = append(line, span{classes[start], code[start:at]})
			start = at
		}
		if code[at] == '\n' {
			lines = append(lines, line)
			line = nil
			start = at + 1
		}
	}
	return lines
}

func class(t chroma.TokenType) string {
	switch {
	case t.InCategory(chroma.Keyword), t == chroma.OperatorWord:
		return "keyword"
	case t.InCategory(chroma.Comment):
		return "comment"
	case t.InSubCategory(chroma.LiteralString):
		return "string"
	case t.InSubCategory(chroma.LiteralNumber):
		return "number"
	case t == chroma.NameBuiltin, t == chroma.NameFunction, t == chroma.NameClass:
		return "name"
	}
	return ""
}
