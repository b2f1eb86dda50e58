package display

import (
	"fmt"
	"strings"

	"github.com/countersign/countersign/signals"
)

// Lines makes facts of labels and values in turn, leaving out empty values.
func Lines(pairs ...string) []Fact {
	var facts []Fact
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			facts = append(facts, Fact{pairs[i], Line(pairs[i+1])})
		}
	}
	return facts
}

// Profile words a profile for a model's prompt, or for a person.
func Profile(p signals.Profile) string {
	facts := append(Sandbox(p.Sandbox), Lines(
		"Description", p.Description, "Unavailable", p.Problem,
		"Languages", strings.Join(p.Languages, ", "), "Working folder", p.Workspace,
		"Time limit", fmt.Sprintf("%s, or up to %s if asked for", Seconds(p.TimeoutSeconds), Seconds(p.MaxTimeoutSeconds)),
		"Python packages", strings.Join(p.Packages, " "))...)
	var text strings.Builder
	for _, fact := range facts {
		fmt.Fprintf(&text, "%-17s %s\n", fact.Label, fact.Value)
	}
	for _, warning := range Warnings(&p.Sandbox) {
		text.WriteString(warning + "\n")
	}
	if p.Sandbox.Watched {
		text.WriteString("Code that tries any other network destination, or to gain privileges, is stopped and its submitter is halted.\n")
	}
	if p.Helpers != "" {
		text.WriteString("Blocks can `import functions`, which is:\n" + Fence("python", p.Helpers))
	}
	return text.String()
}
