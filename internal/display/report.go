package display

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/countersign/countersign/signals"
)

// OutputBudget is how many bytes of a block's output a model is given, unless its caller says otherwise.
const OutputBudget = 8 << 10

// FailureHint starts each hint that a block's submitter is told too, so that it can withdraw the block before anyone reads it.
const FailureHint = "will probably fail"

// Report is the one account of a block that every interface gives a model.
type Report struct {
	// Text is the whole account: the status, the notes, the files and the output.
	Text string `json:"text"`
	// Output, Stdout and Stderr are each made readable, and cut to the budget.
	Output string `json:"output"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Notes say what the status and the output do not: what Countersign did, what was left out, and what to do next.
	Notes []string `json:"notes"`
}

// exitPreamble is the part of a reason that only repeats the exit code.
var exitPreamble = regexp.MustCompile(`^the block exited with code \d+(?:[:;] |$)`)

// NewReport words a block for a model, with at most budget bytes of its output.
func NewReport(b signals.Block, budget int) Report {
	r := Report{Notes: []string{}}
	note := func(applies bool, format string, args ...any) {
		if applies {
			text := Line(fmt.Sprintf(format, args...))
			r.Notes = append(r.Notes, strings.ToUpper(text[:1])+strings.TrimSuffix(text[1:], ".")+".")
		}
	}
	reason := exitPreamble.ReplaceAllString(b.Reason, "")
	note(reason != "", "%s", reason)
	note(b.DecisionReason != "" && !strings.Contains(reason, b.DecisionReason), "the person who decided wrote: %s", b.DecisionReason)
	for _, hint := range b.Hints {
		note(strings.HasPrefix(hint, FailureHint) && (b.Status == signals.Pending || b.Status == signals.Failed), "the block %s", hint)
	}
	output, redraws := ReadableOutput(b)
	stdout, _ := Readable(b.Stdout)
	stderr, _ := Readable(b.Stderr)
	r.Output, r.Stdout, r.Stderr = Shorten(output, budget), Shorten(stdout, budget), Shorten(stderr, budget)
	note(redraws > 1, "%d earlier states of progress bars, or of other lines that were drawn again, are left out", redraws)
	note(len(output) > budget, "the output is %s, and only its start and end are given", Bytes(int64(len(output))+b.StdoutDropped+b.StderrDropped))

	status := fmt.Sprintf("Block %s: %s.", b.ID, b.Status)
	if b.Status == signals.Failed && b.ExitCode != nil {
		status = fmt.Sprintf("Block %s: failed, with exit code %d.", b.ID, *b.ExitCode)
	}
	lines := append([]string{status}, r.Notes...)
	for _, fact := range fileFacts(b) {
		lines = append(lines, strings.NewReplacer("Files", "Wrote", "Folder", "Wrote in").Replace(fact.Label)+": "+Cut(fact.Value, 2000))
	}
	if r.Output != "" {
		lines = append(lines, "Output:", r.Output)
	} else if b.Ran == signals.RanYes && b.Status.Finished() {
		lines = append(lines, "It printed nothing.")
	}
	r.Text = strings.Join(lines, "\n")
	return r
}

// Shorten cuts the middle out of a text that has more than limit bytes. It keeps more of the end, where errors are.
func Shorten(text string, limit int) string {
	const markRoom = 48
	if len(text) <= limit {
		return text
	}
	room := max(limit-markRoom, 0)
	head, tail := text[:room/3], text[len(text)-room*2/3:]
	// At line ends, unless that would waste much of the room.
	if at := strings.LastIndexByte(head, '\n'); at > len(head)/2 {
		head = head[:at]
	}
	if at := strings.IndexByte(tail, '\n'); at >= 0 && at < len(tail)/2 {
		tail = tail[at+1:]
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", head, len(text)-len(head)-len(tail), tail), "")
}
