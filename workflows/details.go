package workflows

import (
	"fmt"
	"strings"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// maxDetails is Temporal's budget for a workflow's details.
const maxDetails = 20_000

// placeholders breaks up the words that the Temporal UI substitutes, even inside a code fence.
var placeholders = strings.NewReplacer("{namespace}", "{⟦literal⟧namespace}", "{workflowId}", "{⟦literal⟧workflowId}", "{runId}", "{⟦literal⟧runId}")

// details is the block as the Temporal UI and CLI show it. That Markdown is not
// sanitised, so everything that someone else wrote goes inside a fence.
func details(b signals.Block) string {
	fence := func(text string) string { return display.Fence("", wrap(placeholders.Replace(text))) }
	var head, facts strings.Builder
	for _, warning := range display.Warnings(b.Sandbox) {
		head.WriteString("**" + warning + "**\n\n")
	}
	if summary := display.Summary(b, ""); len(summary) > 0 {
		head.WriteString(fence(display.Cut(strings.Join(summary, "\n"), 3000)) + "\n")
	}
	// So that a long list does not push the code out.
	const mostUses = 12
	if len(b.Uses) > mostUses {
		b.Uses, b.UsesDropped = b.Uses[:mostUses], b.UsesDropped+len(b.Uses)-mostUses
	}
	for _, fact := range display.Facts(b) {
		facts.WriteString(fact.Label + ": " + display.Cut(fact.Value, 1000) + "\n")
	}
	tail := "\n" + fence(facts.String())
	if b.Status == signals.Pending { // the Temporal UI spends a click on formatting JSON that is not indented like this
		tail += fmt.Sprintf("\nTo run it, send the signal `%s` with:\n\n%s\nTo refuse it, send `%s` with:\n\n%s",
			signals.Approve, display.Fence("", "{\n  \"digest\": \""+b.Digest+"\",\n  \"reason\": \"\"\n}"), signals.Deny, fence("{\n  \"reason\": \"\"\n}"))
	}
	code := fence(display.Source(b.Code))
	if head.Len()+len(code)+len(tail) > maxDetails {
		code = "**The code is too long to show here. Read all of it, with `countersign show`, before you decide.**\n"
	}
	return head.String() + code + tail
}

// wrap breaks lines to the width of the Temporal UI's panel, which would cut off the rest. It marks each break.
func wrap(code string) string {
	const width = 54
	var wrapped strings.Builder
	column := 0
	for _, r := range code {
		if r == '\n' {
			column = -1
		} else if column >= width {
			wrapped.WriteString("↩\n")
			column = 0
		}
		if column++; r == '\t' {
			column += 7
		}
		wrapped.WriteRune(r)
	}
	return wrapped.String()
}
