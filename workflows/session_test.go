package workflows

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/workflow"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// sessionScene is a session's workflow, on a host that reports what the test has set.
type sessionScene struct {
	*scene
	report payload.SessionReport
	// silent makes the host fail to answer a check.
	silent bool
	closes int
}

func newSessionScene(t *testing.T) *sessionScene {
	s := &sessionScene{scene: newScene(t), report: payload.SessionReport{Route: sharedQueue, Status: signals.SessionOpen, IdleIn: time.Hour}}
	s.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: signals.SessionID("s"), TaskQueue: signals.TaskQueue})
	for _, name := range []string{payload.OpenSession, payload.CheckSession} {
		s.stub(name, func(payload.SessionInput) (payload.SessionReport, error) {
			if s.silent {
				return payload.SessionReport{}, temporal.NewNonRetryableApplicationError("no answer", "", nil)
			}
			return s.report, nil
		})
	}
	s.stub(payload.CloseSession, func(payload.SessionInput) error { s.closes++; return nil })
	return s
}

func (s *sessionScene) start() {
	s.ExecuteWorkflow(signals.SessionWorkflow, payload.SessionInput{Session: signals.Session{Name: "s", Owner: "agent", Status: signals.SessionOpening}})
}

// closesFor runs the workflow, which must close for the reason and remove its sandbox once. It returns how long that took.
func (s *sessionScene) closesFor(reason string) time.Duration {
	began := s.Now()
	s.start()
	var closed signals.Session
	require.NoError(s.t, s.GetWorkflowResult(&closed))
	assert.Equal(s.t, []any{signals.SessionClosed, reason, 1}, []any{closed.Status, closed.Reason, s.closes})
	return closed.ClosedAt.Sub(began)
}

func TestASessionClosesWhenItsHostSaysThatItIsIdle(t *testing.T) {
	s := newSessionScene(t)
	s.at(150, func(*scene) { s.report.IdleIn = 0 })
	assert.Equal(t, 3*time.Hour, s.closesFor("it was idle for too long").Round(time.Minute))
}

func TestASessionWaitsForASilentHostAsLongAsThatAsked(t *testing.T) {
	silence := func(s *sessionScene, silent bool) func(*scene) { return func(*scene) { s.silent = silent } }
	s := newSessionScene(t)
	s.at(1, silence(s, true), recheck)
	assert.Less(t, s.closesFor(hostSilent), time.Hour)

	// So does a batch's session, in which approved blocks may wait.
	s = newSessionScene(t)
	s.report.HostPatience, s.report.Busy = 10*time.Hour, true
	s.at(1, silence(s, true), func(s *scene) { s.SignalWorkflow(payload.DrainSignal, payload.By{Name: "agent"}) })
	assert.Equal(t, 10*time.Hour, s.closesFor(hostSilent).Round(time.Hour))

	// Each silence counts anew.
	s = newSessionScene(t)
	s.report.HostPatience, s.report.IdleIn = 10*time.Hour, 100*time.Hour
	s.at(1, silence(s, true), recheck).at(5*60, silence(s, false)).at(8*60, silence(s, true), recheck)
	assert.Equal(t, 18*time.Hour, s.closesFor(hostSilent).Round(time.Hour))
}

func TestACancelledSessionStillRemovesItsSandbox(t *testing.T) {
	s := newSessionScene(t)
	s.at(1, cancel)
	s.closesFor(sessionCancelled)
}

func TestOnlyItsOwnersBatchClosesASessionAndOnlyOnceItIsFree(t *testing.T) {
	drainAs := func(name string) func(*scene) {
		return func(s *scene) { s.SignalWorkflow(payload.DrainSignal, payload.By{Name: name}) }
	}
	s := newSessionScene(t)
	s.at(1, drainAs("another")).at(2, func(*scene) { s.report.Busy = true }, drainAs("agent")).at(10, func(*scene) { s.report.Busy = false })
	assert.Greater(t, s.closesFor("its batch finished"), 10*time.Minute)
}

func TestASessionWithALongHistoryContinuesAsNew(t *testing.T) {
	s := newSessionScene(t)
	s.at(1, func(s *scene) { s.SetCurrentHistoryLength(sessionHistory + 1) }, recheck)
	s.start()
	next, ok := errors.AsType[*workflow.ContinueAsNewError](s.GetWorkflowError())
	require.True(t, ok, s.GetWorkflowError())
	var in payload.SessionInput
	require.NoError(t, json.Unmarshal(next.Input.GetPayloads()[0].GetData(), &in))
	assert.Equal(t, []any{signals.SessionOpen, true, 0}, []any{in.Session.Status, in.Opening != "", s.closes})
}
