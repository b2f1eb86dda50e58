package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Trouble returns the halts that apply and the open alerts, the newest first. They must not be changed. An orchestrator is shown none.
func (s *Service) Trouble(ctx context.Context) (halts []signals.Halt, alerts []signals.Alert, err error) {
	all, err := s.index.Unfinished(ctx)
	if err != nil || !callerOf(ctx).SeesAll() {
		return nil, nil, err
	}
	return all.Halts, all.Alerts, nil
}

// Alerts lists the open alerts, the newest first. With all, it lists the acknowledged ones too. A submitter selects only theirs.
func (s *Service) Alerts(ctx context.Context, submitter string, all bool, page Page) (alerts []signals.Alert, next string, err error) {
	_, open, err := s.Trouble(ctx)
	if err != nil {
		return nil, "", err
	} else if all {
		return s.allAlerts(ctx, submitter, open, page)
	}
	// The token is the last alert of the page before, which may have been acknowledged since.
	var last signals.Alert
	if at, id, _ := strings.Cut(page.Token, "_"); page.Token != "" {
		nanoseconds, err := strconv.ParseInt(at, 10, 64)
		if last.ID, last.RaisedAt = id, time.Unix(0, nanoseconds); err != nil {
			return nil, "", errBadPage
		}
	}
	alerts = slices.DeleteFunc(append([]signals.Alert{}, open...), func(a signals.Alert) bool {
		return cmp.Or(submitter, a.Submitter) != a.Submitter || page.Token != "" && temporal.NewestFirst(a, last) <= 0
	})
	if len(alerts) <= page.Size {
		return alerts, "", nil
	}
	last = alerts[page.Size-1]
	return alerts[:page.Size], fmt.Sprintf("%d_%s", last.RaisedAt.UnixNano(), last.ID), nil
}

func (s *Service) allAlerts(ctx context.Context, submitter string, open []signals.Alert, page Page) ([]signals.Alert, string, error) {
	var conditions []string
	if submitter != "" {
		conditions = append(conditions, temporal.Equals(signals.AttrSubmitter, submitter))
	}
	return list(ctx, s, temporal.Query(payload.AlertWorkflow, conditions...), page, func(info *workflowpb.WorkflowExecutionInfo) (signals.Alert, bool) {
		alert := temporal.Memo[signals.Alert](info)
		// A denial that has been acknowledged is listed by its second run.
		return alert, temporal.Open(info) || !temporal.IsOpenAlert(info) || slices.ContainsFunc(open, func(a signals.Alert) bool { return a.ID == alert.ID })
	})
}

// Acknowledge closes an alert.
func (s *Service) Acknowledge(ctx context.Context, id string) error {
	alert := temporal.Latest(payload.AlertID(id))
	if err := s.temporal.Signal(ctx, alert, payload.AckSignal, nil); err != nil {
		return err
	}
	defer s.index.Touch(alert.GetWorkflowId())
	return retry.Poll(ctx, func() (bool, error) {
		info, err := s.temporal.Describe(ctx, alert)
		return !temporal.IsOpenAlert(info), err
	})
}

// Resume lifts a halt, and returns once it no longer applies. If since is not zero, it is that of the very halt that a person
// was shown. Resume then succeeds if that has been lifted already, and refuses if another halt has taken its place.
func (s *Service) Resume(ctx context.Context, scope signals.HaltScope, name string, since time.Time) error {
	if err := need(ctx, "lift a halt", auth.Operator); err != nil {
		return err
	}
	id := payload.HaltID(scope, name)
	info, err := s.temporal.Describe(ctx, temporal.Latest(id))
	if err != nil {
		return err
	}
	if now := temporal.Memo[signals.Halt](info); !since.IsZero() && temporal.Open(info) && !now.Since.Equal(since) {
		return apierror.Conflict("nothing was resumed: the halt that you saw was lifted, and the %s %s is halted again, because %s", now.Scope, now.Name, now.Reason)
	}
	if err := s.temporal.Signal(ctx, info.GetExecution(), payload.ResumeSignal, nil); err != nil && (since.IsZero() || !apierror.IsNotFound(err)) {
		return err
	}
	defer s.index.Touch(id)
	_, err = s.temporal.AwaitClose(ctx, info.GetExecution())
	return err
}
