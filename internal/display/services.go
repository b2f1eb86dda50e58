package display

import (
	"fmt"
	"strings"

	"github.com/countersign/countersign/signals"
)

// Service says what a block can do in a service.
func Service(s signals.Service) string {
	verb := "read"
	if s.Writable {
		verb = "WRITE to"
	}
	return Line(strings.TrimSuffix(fmt.Sprintf("Can %s %s (%s): %s", verb, s.Name, s.URL, strings.Join(s.Allow, ", ")), ": "))
}

// serviceRule tells a model how to use a service.
func serviceRule(s signals.Service) string {
	rule := fmt.Sprintf("The service %s is at %s (also in $%s). Call it with any HTTP client and no credentials, which are added for you. Only these are allowed: %s.",
		s.Name, s.URL, s.Variable, strings.Join(s.Allow, ", "))
	if len(s.Allow) == 0 {
		access := when(!s.Writable, "read-only ")
		rule = fmt.Sprintf("The service %s is a %sPostgreSQL database. Connect with the URL in the environment variable %s, which needs no password.", s.Name, access, s.Variable)
	}
	return strings.TrimSpace(rule + " " + s.Description)
}

// callFacts lists a block's requests and statements. A run of like ones takes one line.
func callFacts(b signals.Block) (facts []Fact) {
	var last Fact
	times := 0
	add := func(label, format string, args ...any) {
		if next := (Fact{label, Line(fmt.Sprintf(format, args...))}); next != last {
			last, times, facts = next, 1, append(facts, next)
		} else {
			times++
			facts[len(facts)-1].Value = fmt.Sprintf("%s, %d×", last.Value, times)
		}
	}
	for _, r := range b.Requests {
		answer := fmt.Sprintf("%d, %s", r.Status, Bytes(r.Bytes))
		if r.Refused != "" {
			answer = "refused: " + r.Refused
		} else if r.Status == 0 {
			answer = "no answer is on record"
		}
		add("Request", "%s: %s %s (%s)", r.Service, r.Method, r.Path, answer)
	}
	for _, s := range b.Statements {
		answer := Count(int(s.Rows), "row")
		if s.Refused != "" {
			answer = "refused: " + s.Refused
		}
		add("Statement", "%s: %s (%s)", s.Service, s.Kind, answer)
	}
	if b.CallsDropped > 0 {
		add("Not listed", "%d more requests and statements", b.CallsDropped)
	}
	return facts
}
