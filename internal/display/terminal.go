package display

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/countersign/countersign/signals"
)

// terminalControl matches what moves a terminal's cursor or styles its text.
var terminalControl = regexp.MustCompile(`\r|\n|\x08+|\x1b\[([0-9;?]*)([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\([A-Z0-9]`)

// Readable returns what a program's output would leave on a terminal: no colour codes, and only the last state of a line
// that was drawn again and again. It also counts the states that it left out. Other control characters are spelled out.
func Readable(output string) (text string, redraws int) {
	lines := []*strings.Builder{{}}
	row, atStart := 0, false
	write := func(piece string) {
		if piece == "" {
			return
		}
		if atStart && lines[row].Len() > 0 {
			lines[row].Reset()
			redraws++
		}
		atStart = false
		for _, r := range piece {
			if unicode.IsControl(r) && r != '\t' {
				lines[row].WriteString(Text(string(r)))
			} else {
				lines[row].WriteRune(r)
			}
		}
	}
	done := 0
	for _, match := range terminalControl.FindAllStringSubmatchIndex(output, -1) {
		write(output[done:match[0]])
		done = match[1]
		switch control := output[match[0]:match[1]]; {
		case control == "\n":
			if row++; row == len(lines) {
				lines = append(lines, &strings.Builder{})
			}
			atStart = true
		case control == "\r" || match[4] >= 0 && strings.HasSuffix(control, "G"):
			atStart = true
		case match[4] >= 0 && strings.ContainsAny(output[match[4]:match[5]], "AF"):
			up, _ := strconv.Atoi(output[match[2]:match[3]]) // no number means one
			row, atStart = max(row-max(up, 1), 0), true
		}
	}
	write(output[done:])
	texts := make([]string, len(lines))
	for i, line := range lines {
		texts[i] = line.String()
	}
	return strings.Join(texts, "\n"), redraws
}

// ReadableOutput is Readable for a block's two streams together.
func ReadableOutput(b signals.Block) (text string, redraws int) {
	text, redraws = Readable(b.Output)
	if redraws == 0 || b.Stdout == "" || b.Stderr == "" {
		return text, redraws
	}
	// A progress bar on one stream would wipe out what the other printed meanwhile, so they are kept apart.
	stdout, stdoutRedraws := Readable(b.Stdout)
	stderr, stderrRedraws := Readable(b.Stderr)
	return strings.TrimSuffix(stdout, "\n") + "\n" + stderr, stdoutRedraws + stderrRedraws
}
