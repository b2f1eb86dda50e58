package activities

import (
	"context"
	"encoding/json"
	"fmt"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth/webhook"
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
	return nil, a.Cluster.Alert(ctx, payload.AlertInput{Alert: *alert, Webhook: a.Webhook.URL != ""})
}

// wake ends the waiting blocks of a submitter that is halted. Those of a halted profile go on waiting.
func (a *Shared) wake(ctx context.Context, halt signals.Halt) (none, error) {
	if halt.Scope == signals.HaltProfile {
		return nil, nil
	}
	return nil, a.Cluster.Wake(ctx, temporal.Equals(signals.AttrSubmitter, halt.Name))
}

// notify posts an alert to the webhook.
func (a *Shared) notify(ctx context.Context, alert signals.Alert) (none, error) {
	if a.Webhook.URL == "" {
		return nil, nil
	}
	body, err := json.Marshal(alert)
	if err != nil {
		return nil, err
	}
	if err := webhook.PostSigned(ctx, a.Webhook.URL, a.Webhook.Secret, body); err != nil {
		a.Log.Warn("the webhook did not take an alert", zap.String("id", alert.ID), zap.Error(err))
		return nil, fmt.Errorf("post to the webhook: %w", err)
	}
	return nil, nil
}
