package activities

import (
	"context"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

func (a *Shared) alert(ctx context.Context, in payload.AlertInput) (none, error) {
	alert := &in.Alert
	alert.Message = display.Line(display.Cut(a.Secrets.String(alert.Message), 1200))
	a.Cluster.LogAlert(*alert)
	if in.Halt != nil {
		if err := a.Cluster.Halt(ctx, *in.Halt); err != nil {
			return nil, err
		}
	}
	return nil, a.Cluster.Alert(ctx, payload.AlertInput{Alert: *alert})
}

// wake ends the waiting blocks of a submitter that is halted. Those of a halted profile go on waiting.
func (a *Shared) wake(ctx context.Context, halt signals.Halt) (none, error) {
	if halt.Scope == signals.HaltProfile {
		return nil, nil
	}
	return nil, a.Cluster.Wake(ctx, temporal.Equals(signals.AttrSubmitter, halt.Name))
}

// notify ends a step that a stored workflow may still be at. The notifier posts its alert.
func notify(context.Context, signals.Alert) (none, error) { return nil, nil }
