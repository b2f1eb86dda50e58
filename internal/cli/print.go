package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// note tells the person something, on stderr.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, display.Text(fmt.Sprintf(format, args...)))
}

// printJSON writes one line. Hidden characters are escaped, so it is safe on a terminal too.
func printJSON(value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range encoded.String() {
		if !display.Hidden(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err := os.Stdout.WriteString(line.String())
	return err
}

// print writes value with --json, and otherwise one line of text.
func (a *app) print(value any, format string, args ...any) error {
	if a.json {
		return printJSON(value)
	}
	_, err := fmt.Println(display.Line(fmt.Sprintf(format, args...)))
	return err
}

// printRows writes each row as JSON with --json, and otherwise a table. With no rows, it prints the message none.
func printRows[T any](a *app, rows []T, none, header string, cells func(T) []string) error {
	if a.json {
		for _, row := range rows {
			if err := printJSON(row); err != nil {
				return err
			}
		}
		return nil
	}
	if len(rows) == 0 {
		if none != "" {
			note("%s", none)
		}
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if header != "" {
		fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	}
	for _, row := range rows {
		line := cells(row)
		for i := range line {
			line[i] = display.Line(line[i])
			if line[i] == "" {
				line[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(line, "\t"))
	}
	return table.Flush()
}

// styled colours text if f is a terminal and colour is not turned off.
func styled(f *os.File, style, text string) string {
	if !isTerminal(f) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// The styles.
const (
	bold  = "1"
	faint = "2"
	red   = "1;31"
)

// writeBlock shows a block for review. The facts follow the code, so that they are on screen beside a prompt.
// Every line of code or output has a margin, so that it cannot be mistaken for Countersign's own text.
func writeBlock(w io.Writer, screen *os.File, b signals.Block) {
	lines := sourceLines(b.Code)
	fmt.Fprintf(w, "%s\n\n", styled(screen, bold, fmt.Sprintf("Block %s (%s)", b.ID, display.Count(len(lines), "line"))))
	const shortCode = 5
	summary := ""
	if lines := display.Summary(b, ""); len(lines) > 0 {
		summary = styled(screen, bold, strings.Join(lines, "\n")) + "\n\n"
	}
	fmt.Fprint(w, summary)
	writeCode(w, screen, lines)
	fmt.Fprint(w, "\n"+display.Table(display.Facts(b)))
	if len(lines) > shortCode && summary != "" { // the first has left the screen
		fmt.Fprint(w, "\n"+strings.TrimSuffix(summary, "\n"))
	}
	for _, warning := range display.Warnings(b.Sandbox) {
		fmt.Fprintf(w, "\n%s\n", styled(screen, red, warning))
	}
	if b.Output != "" {
		fmt.Fprintf(w, "\n%s\n", styled(screen, bold, "Output"))
		for line := range strings.SplitSeq(strings.TrimSuffix(display.Output(b.Output), "\n"), "\n") {
			fmt.Fprintf(w, "%s %s\n", styled(screen, faint, "     │"), line)
		}
	}
}

func sourceLines(code string) []string {
	return strings.Split(strings.TrimSuffix(display.Source(code), "\n"), "\n")
}

func writeCode(w io.Writer, screen *os.File, lines []string) {
	for i, line := range lines {
		fmt.Fprintf(w, "%s %s\n", styled(screen, faint, fmt.Sprintf("%4d │", i+1)), line)
	}
}

func age(t time.Time) string { return display.Age(time.Since(t)) }

// The command's exit codes for a block that has no exit code of its own.
const (
	exitTimedOut  = 124
	exitNotRun    = 125
	exitDenied    = 126
	exitCancelled = 130
)

// exitFor returns the exit code of the first block that finished without success, or nil.
func exitFor(blocks ...signals.Block) error {
	for _, b := range blocks {
		switch {
		case b.Status == signals.Succeeded || !b.Status.Finished():
		case b.Status == signals.Failed && b.ExitCode != nil:
			return exitCode(*b.ExitCode)
		case b.Status == signals.TimedOut:
			return exitCode(exitTimedOut)
		case b.Status == signals.Denied || b.Status == signals.Expired:
			return exitCode(exitDenied)
		case b.Status == signals.Cancelled:
			return exitCode(exitCancelled)
		default:
			return exitCode(exitNotRun)
		}
	}
	return nil
}
