package runner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
)

// recordTraffic adds to a block's result what it sent beyond its sandbox. The ledger has each entry before it is sent, so
// the list survives the loss of the sandbox, of this process, or of both.
func (op Op) recordTraffic(c ledger.Claim, follow func(context.Context) *payload.Result) *payload.Result {
	var soFar outcome.Traffic
	if !op.persist(c, func() (err error) { soFar, err = op.Ledger.Traffic(c.Block); return err }) {
		return nil
	}
	log := egress.NewLog(soFar, func(t outcome.Traffic) error { return op.Ledger.SaveTraffic(c.Block, op.maskTraffic(t)) })
	result := follow(sandbox.WithTrafficLog(op.Life, log))
	if result == nil {
		return nil
	}
	result.Traffic = op.maskTraffic(log.Traffic())
	if refused := refusal(result.Traffic); refused != "" {
		result.Reason = strings.TrimPrefix(result.Reason+"; "+refused, "; ")
	}
	return result
}

func (op Op) maskTraffic(t outcome.Traffic) outcome.Traffic {
	t.Calls, t.Connections = slices.Clone(t.Calls), slices.Clone(t.Connections)
	for i, call := range t.Calls {
		t.Calls[i].Path = op.Secrets.String(call.Path)
	}
	for i, connection := range t.Connections {
		t.Connections[i].Destination = op.Secrets.String(connection.Destination)
	}
	return t
}

// refusal words the first of a block's calls that a service's rules refused, or returns "".
func refusal(t outcome.Traffic) string {
	refused := slices.DeleteFunc(slices.Clone(t.Calls), func(c outcome.Call) bool { return c.Refused == "" })
	if len(refused) == 0 {
		return ""
	}
	first := refused[0]
	what := first.Verb + " " + first.Path
	if first.Path == "" {
		what = "the block's SQL"
	}
	text := fmt.Sprintf("the service %s refused %s, because %s", first.Service, what, first.Refused)
	if len(refused) > 1 {
		text += fmt.Sprintf(" (and %d more were refused)", len(refused)-1)
	}
	return display.Line(text)
}
