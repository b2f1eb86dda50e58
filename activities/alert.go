package activities

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"go.uber.org/zap"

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

// wake has the waiting blocks that a halt covers look again.
func (a *Shared) wake(ctx context.Context, halt signals.Halt) (none, error) {
	attribute := signals.AttrSubmitter
	if halt.Scope == signals.HaltProfile {
		attribute = signals.AttrProfile
	}
	return nil, a.Cluster.Wake(ctx, temporal.Equals(attribute, halt.Name))
}

// webhookClient follows no redirect and uses no proxy: only the configured endpoint hears of an alert.
var webhookClient = &http.Client{
	Timeout:       15 * time.Second,
	Transport:     &http.Transport{IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// notify posts an alert to the webhook, signed together with the time so that it cannot be replayed later.
func (a *Shared) notify(ctx context.Context, alert signals.Alert) (none, error) {
	hook := a.Webhook
	if hook.URL == "" {
		return nil, nil
	}
	body, err := json.Marshal(alert)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, hook.URL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("webhook.url cannot be requested")
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(hook.Secret))
	mac.Write(append([]byte(now+"."), body...))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Countersign-Timestamp", now)
	request.Header.Set("Countersign-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))

	response, err := webhookClient.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the URL itself may be a credential
	} else if err == nil {
		if response.Body.Close(); response.StatusCode/100 != 2 {
			err = fmt.Errorf("it answered %d", response.StatusCode)
		}
	}
	if err != nil {
		a.Log.Warn("the webhook did not take an alert", zap.String("id", alert.ID), zap.Error(err))
		return nil, fmt.Errorf("post to the webhook: %w", err)
	}
	return nil, nil
}
