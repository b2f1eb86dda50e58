// Package display words blocks and profiles for people and models, so that every interface says the same.
//
// Source, output, file names and reasons are untrusted text. Any character that could move a
// cursor, reorder a line or hide from a reader is written as its code point.
package display

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// longGap is the width from which a run of blanks could push text out of view.
const longGap = 80

// Hidden reports whether r would not be seen for what it is.
func Hidden(r rune) bool {
	switch {
	case r == '\n' || r == '\t':
		return false
	case r < utf8.RuneSelf:
		return r < ' ' || r == 0x7f
	case r == '\u2800': // the blank Braille pattern
		return true
	}
	return !unicode.IsPrint(r) || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// Text replaces hidden characters, and keeps line ends and tabs.
func Text(s string) string {
	if !strings.ContainsFunc(s, Hidden) && utf8.ValidString(s) {
		return s
	}
	var b strings.Builder
	var previous rune
	for at, r := range s {
		next, _ := utf8.DecodeRuneInString(s[min(at+max(utf8.RuneLen(r), 1), len(s)):])
		if Hidden(r) && !isPartOfEmoji(previous, r, next) {
			b.WriteString(codePoint(r))
			r = 0
		} else {
			b.WriteRune(r)
		}
		previous = r
	}
	return b.String()
}

func codePoint(r rune) string { return fmt.Sprintf("⟦U+%04X⟧", r) }

// isPartOfEmoji reports whether an invisible character only gives the emoji before it its colour, or joins it to the next.
func isPartOfEmoji(previous, r, next rune) bool {
	const colour, joiner = '\ufe0f', '\u200d'
	isEmoji := func(r rune) bool { return r >= 0x2000 && r != utf8.RuneError && (unicode.IsSymbol(r) || r == 'ℹ') }
	return r == colour && (isEmoji(previous) || next == '\u20e3') || r == joiner && (isEmoji(previous) || previous == colour) && isEmoji(next)
}

// Line is Text for a value that must stay on one line.
func Line(s string) string {
	return strings.NewReplacer("\n", "⟦U+000A⟧", "\t", "⟦U+0009⟧").Replace(Text(s))
}

// Source is Text for source under review. It also names each long run of blanks, behind which more code
// could sit off the screen, and each letter that makes a word pass for another.
func Source(s string) string {
	s = markLookAlikes(Text(s))
	var b strings.Builder
	for s != "" {
		start := strings.IndexAny(s, " \t")
		if start < 0 {
			break
		}
		rest := strings.TrimLeft(s[start:], " \t")
		gap := s[start : len(s)-len(rest)]
		if len(gap)+7*strings.Count(gap, "\t") >= longGap {
			gap = fmt.Sprintf(" ⟦%d blanks⟧ ", len(gap))
		}
		b.WriteString(s[:start])
		b.WriteString(gap)
		s = rest
	}
	return b.String() + s
}

// Cut shortens s to at most limit bytes, on a character boundary, and marks the cut.
func Cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	end := max(limit-len("…"), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "…"
}

// Fence wraps s in a Markdown code fence that nothing in s can close.
func Fence(language, s string) string {
	fence := "```"
	for run := range strings.FieldsFuncSeq(s, func(r rune) bool { return r != '`' }) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	return fence + language + "\n" + strings.TrimSuffix(s, "\n") + "\n" + fence + "\n"
}

var colourCode = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// Output is Text for what a program printed, without its colour codes. A carriage return, as progress bars use, starts a new line.
func Output(s string) string {
	s = colourCode.ReplaceAllString(s, "")
	return Text(strings.ReplaceAll(strings.ReplaceAll(s, "\r\n", "\n"), "\r", "\n"))
}
