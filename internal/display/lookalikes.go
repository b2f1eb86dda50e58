package display

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.mau.fi/util/confusable"
	"golang.org/x/text/unicode/norm"
)

// markLookAlikes writes out the letters that make a word of the source pass for another.
//
// Unicode's table of confusable characters (UTS #39) and NFKC, which Python applies to names, say what a letter passes
// for. Many ordinary words of other scripts consist of such letters, so a word of prose is held to less than a name is.
func markLookAlikes(source string) string {
	if isASCII(source) {
		return source
	}
	words := wordsOf(source)
	twins := twinsAmong(words)
	var marked strings.Builder
	done := 0
	for _, w := range words {
		if isASCII(w.text) {
			continue
		}
		marked.WriteString(source[done:w.start])
		done = w.start + len(w.text)
		switch {
		// In prose, a short word has a twin by chance, as the Russian for "with" has in a variable called c.
		case twins[w.text] && (w.isName || utf8.RuneCountInString(w.text) > 2):
			marked.WriteString(markEach(w.text, func(r rune) bool { return appearance(string(r)) != string(r) }))
		case w.isName && passesForLatin(w.text) && !isGreekSymbol.MatchString(w.text):
			// A European letter, such as ı, misleads only where nothing else shows that the name is not English.
			looksASCII := isASCII(appearance(w.text))
			marked.WriteString(markEach(w.text, func(r rune) bool { return imitatesASCII(r) || looksASCII && len(appearance(string(r))) == 1 }))
		case w.isName:
			marked.WriteString(markMixedScripts(markEach(w.text, normalizesToASCII)))
		default:
			marked.WriteString(markMixedScripts(w.text))
		}
	}
	return marked.String() + source[done:]
}

// isGreekSymbol matches a name from mathematics, whose small Greek letters each stand alone, as in σ2 or α_max.
// Mathematics has no use for omicron, which is drawn just like the letter o.
var isGreekSymbol = regexp.MustCompile(`^(?:(?:[α-ξπ-ω]|[A-Za-z]*)(?:[0-9_]|$))+$`)

var letters = regexp.MustCompile(`[\pL\pM]+`)

// markMixedScripts marks the letters that are out of place in a run of Latin ones.
func markMixedScripts(word string) string {
	return letters.ReplaceAllStringFunc(word, func(run string) string {
		latin := countRunes(run, isLatin)
		switch {
		case latin >= countRunes(run, isCyrillic) && strings.ContainsFunc(run, isCyrillic):
			return markEach(run, func(r rune) bool { return isCyrillic(r) || imitatesASCII(r) })
		case strings.ContainsFunc(run, isWestern) && passesForLatin(run):
			// A raised or lowered letter, as in xᵢ, is seen for what it is.
			return markEach(run, func(r rune) bool { return imitatesASCII(r) && !isWestern(r) && !unicode.Is(unicode.Lm, r) })
		}
		return run
	})
}

// twinsAmong returns the words that look like another word of the same source.
func twinsAmong(words []word) map[string]bool {
	appearances, spellings := map[string]string{}, map[string]int{}
	for _, w := range words {
		if _, seen := appearances[w.text]; !seen {
			appearances[w.text] = appearance(w.text)
			spellings[appearances[w.text]]++
		}
	}
	twins := map[string]bool{}
	for _, w := range words {
		twins[w.text] = spellings[appearances[w.text]] > 1
	}
	return twins
}

// appearance is the same for words that look alike, or that Python takes for the same name.
func appearance(s string) string { return confusable.Skeleton(norm.NFKC.String(s)) }

// imitatesASCII leaves out the letters that European languages need, such as æ and ı.
func imitatesASCII(r rune) bool {
	return normalizesToASCII(r) || !isWestern(r) && (isASCII(appearance(string(r))) || isASCII(confusable.Skeleton(string(r))))
}

func normalizesToASCII(r rune) bool {
	return r >= utf8.RuneSelf && isASCII(norm.NFKC.String(string(r)))
}

func passesForLatin(word string) bool {
	return !strings.ContainsFunc(word, func(r rune) bool {
		return r >= utf8.RuneSelf && !isLatin(r) && !unicode.Is(unicode.Inherited, r) && !imitatesASCII(r)
	})
}

// isWestern reports whether r is in ASCII, Latin-1 or Latin Extended-A.
func isWestern(r rune) bool  { return r < 0x180 }
func isLatin(r rune) bool    { return unicode.Is(unicode.Latin, r) }
func isCyrillic(r rune) bool { return unicode.Is(unicode.Cyrillic, r) }

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

func countRunes(s string, matches func(rune) bool) (count int) {
	for _, r := range s {
		if matches(r) {
			count++
		}
	}
	return count
}

// markEach writes out the characters that match, apart from those of ASCII.
func markEach(s string, matches func(rune) bool) string {
	var marked strings.Builder
	for _, r := range s {
		if r >= utf8.RuneSelf && matches(r) {
			marked.WriteString(codePoint(r))
		} else {
			marked.WriteRune(r)
		}
	}
	return marked.String()
}
