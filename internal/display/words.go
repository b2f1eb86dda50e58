package display

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// word is a run of the characters that a name can have.
type word struct {
	text  string
	start int
	// isName is false for a word of prose, as in a string or a comment.
	isName bool
}

var (
	// wordOrEscape takes a backslash's escape apart from the word after it.
	wordOrEscape = regexp.MustCompile(`\\[a-z]|[\pL\pM\p{Nd}\p{Nl}\p{Pc}℘℮]+`)
	// stringOrComment knows the forms that most languages share. It leaves out Python's a // b and the shell's $#.
	// One that is never closed matches too, or the search would read the rest of the source again for each of them.
	stringOrComment = regexp.MustCompile(`(?ms)""".*?(?:"""|\z)|'''.*?(?:'''|\z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|` +
		`\B#[^\n{}][^\n]*|\$\{?#|(?:^|[;{},])[ \t]*//[^\n]*|/\*[\s*].*?(?:\*/|\z)`)
	// These match what stands before and after a name that is called, assigned, indexed, interpolated or part of a path.
	beforeUse = regexp.MustCompile(`(?:[${]|\$\(|[\w)\]]\.)$`)
	afterUse  = regexp.MustCompile(`^(?:[(\[]|[ \t]*=|\.[A-Za-z_])`)
)

// wordsOf splits source of any language into words, and tells names from prose.
//
// A string can be run as code, and its end can be misjudged, so a word that is used like a name counts as one anywhere.
// Prose also stands outside quotes, as in a here-document, where it is known by the word beside it.
func wordsOf(source string) []word {
	var words []word
	texts := stringOrComment.FindAllStringIndex(source, -1)
	for _, at := range wordOrEscape.FindAllStringIndex(source, -1) {
		start, end := at[0], at[1]
		for len(texts) > 0 && texts[0][1] <= start {
			texts = texts[1:]
		}
		w := word{text: source[start:end], start: start, isName: len(texts) == 0 || start < texts[0][0]}
		if !w.isName && !isASCII(w.text) && utf8.RuneCountInString(w.text) > 1 {
			w.isName = beforeUse.MatchString(source[max(start-2, 0):start]) || afterUse.MatchString(source[end:])
		}
		words = append(words, w)
	}
	for rest := words; len(rest) > 0; {
		phrase := leadingPhrase(source, rest)
		rest = rest[len(phrase):]
		if len(phrase) > 1 && hasForeignWord(phrase) {
			for i := range phrase {
				phrase[i].isName = false
			}
		}
	}
	return words
}

// leadingPhrase returns the first word and, if that is not ASCII, those like it that follow with only spaces between.
// A program does not put its names side by side like that.
func leadingPhrase(source string, words []word) []word {
	n := 1
	for ; n < len(words); n++ {
		last, next := words[n-1], words[n]
		if isASCII(last.text) || isASCII(next.text) || strings.Trim(source[last.start+len(last.text):next.start], " ") != "" {
			break
		}
	}
	return words[:n]
}

func hasForeignWord(phrase []word) bool {
	return slices.ContainsFunc(phrase, func(w word) bool { return !passesForLatin(w.text) })
}
