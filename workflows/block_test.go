package workflows

import (
	"crypto/ed25519"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

const approvalTimeout = time.Hour

// scene is a block's workflow, with its clock, and a host whose answers a test chooses.
type scene struct {
	*testsuite.TestWorkflowEnvironment
	t      *testing.T
	signer *signature.Signer
	// submission and plan may be changed before run.
	submission signals.Submission
	plan       payload.Plan
	revoked    func(payload.TokensInput) payload.Revoked
	// answers are given in turn to Execute, Collect and AwaitTurn.
	answers []answer

	run    string
	calls  []string
	alerts []signals.Alert
}

type answer struct {
	result payload.Result
	err    error
}

var (
	succeeded = answer{result: payload.Result{Status: signals.Succeeded, Ran: signals.RanYes, Outcome: &outcome.Outcome{}}}
	running   = answer{result: payload.Result{Status: signals.Running, Ran: signals.RanYes}}
	mustWait  = answer{result: payload.Waiting("it waits for a test")}
	isQueued  = answer{result: payload.Result{Status: signals.Approved, Ran: signals.RanNo, Reason: "it waits in a queue", Queued: true}}
	itsTurn   = answer{result: payload.Waiting("")}
	cutOff    = answer{err: temporal.NewNonRetryableApplicationError("the worker stopped", "NoAnswer", nil)}
	// never is no answer at all, for as long as the test lasts.
	never = answer{err: activity.ErrResultPending}
)

func newScene(t *testing.T, answers ...answer) *scene {
	suite := new(testsuite.WorkflowTestSuite)
	suite.SetLogger(logging.SDK(zap.NewNop()))
	s := &scene{TestWorkflowEnvironment: suite.NewTestWorkflowEnvironment(), t: t, answers: answers}
	s.signer = signature.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	s.submission = signals.Submission{Language: "sh", Code: "true", Session: "s"}
	s.plan = payload.Plan{Route: sharedQueue, Host: "h", Language: "sh", Sandbox: &signals.Sandbox{}, ApprovalTimeout: approvalTimeout}
	s.revoked = func(payload.TokensInput) payload.Revoked { return payload.Revoked{} }
	s.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: "b", TaskQueue: signals.TaskQueue})
	s.RegisterWorkflowWithOptions(runSession, workflow.RegisterOptions{Name: signals.SessionWorkflow})
	s.RegisterWorkflowWithOptions(runAlert, workflow.RegisterOptions{Name: payload.AlertWorkflow})
	s.RegisterWorkflowWithOptions(func(ctx workflow.Context, in payload.Submission) (signals.Block, error) {
		info := workflow.GetInfo(ctx)
		info.OriginalRunID = info.WorkflowExecution.RunID // the test environment leaves it empty, as if the workflow had been reset
		return blocks{signature.Keys{signature.KeyID(s.signer.Public()): s.signer.Public()}}.run(ctx, in)
	}, workflow.RegisterOptions{Name: signals.BlockWorkflow})
	s.stub(payload.Prepare, func(in payload.PrepareInput) (payload.Plan, error) { s.run = in.Run; return s.plan, nil })
	s.stub(payload.Recheck, func(payload.RecheckInput) (payload.Eligibility, error) { return s.plan.Eligibility, nil })
	s.stub(payload.CheckTokens, func(in payload.TokensInput) (payload.Revoked, error) { return s.revoked(in), nil })
	s.stub(payload.CheckBatch, func(payload.BatchInput) (bool, error) { return false, nil })
	s.stub(payload.Alert, func(in payload.AlertInput) error { s.alerts = append(s.alerts, in.Alert); return nil })
	s.stub(payload.Execute, func(in payload.ExecuteInput) (payload.Result, error) {
		return s.next("Execute " + in.Approval.Signature.Name)
	})
	s.stub(payload.AwaitTurn, func(payload.TurnInput) (payload.Result, error) { return s.next("AwaitTurn") })
	s.stub(payload.Collect, func(in payload.CollectInput) (payload.Result, error) {
		if in.Cancel {
			return s.next("Stop")
		}
		return s.next("Collect")
	})
	s.OnSignalExternalWorkflow(mock.Anything, mock.Anything, mock.Anything, mock.Anything, mock.Anything).Return(nil).Maybe()
	return s
}

func (s *scene) stub(name string, function any) {
	s.RegisterActivityWithOptions(function, activity.RegisterOptions{Name: name})
}

func (s *scene) next(call string) (payload.Result, error) {
	s.calls = append(s.calls, call)
	if !assert.NotEmpty(s.t, s.answers, "no answer is left for %v", s.calls) {
		return *payload.Cancelled(), nil
	}
	next := s.answers[0]
	s.answers = s.answers[1:]
	return next.result, next.err
}

func (s *scene) block() (b signals.Block) {
	value, err := s.QueryWorkflow(signals.BlockQuery)
	require.NoError(s.t, err)
	require.NoError(s.t, value.Get(&b))
	return b
}

func (s *scene) decision(signal, by string) payload.Decision {
	d := payload.Decision{Decision: signals.Decision{Digest: s.block().Digest}}
	d.Signature = s.signer.Sign(by, d.Statement(signal, payload.Subject{Namespace: "default-test-namespace", Block: "b", Run: s.run, Submitter: "agent"}))
	return d
}

// at does the steps together, so many minutes after the submission.
func (s *scene) at(minute int, steps ...func(*scene)) *scene {
	s.RegisterDelayedCallback(func() {
		for _, step := range steps {
			step(s)
		}
	}, time.Duration(minute)*time.Minute)
	return s
}

func approve(s *scene) { s.SignalWorkflow(signals.Approve, s.decision(signals.Approve, "ann")) }
func deny(s *scene)    { s.SignalWorkflow(signals.Deny, s.decision(signals.Deny, "bo")) }
func cancel(s *scene)  { s.CancelWorkflow() }
func recheck(s *scene) { s.SignalWorkflow(payload.RecheckSignal, nil) }

func shows(status signals.Status, ran signals.Ran, reason string) func(*scene) {
	return func(s *scene) {
		b := s.block()
		assert.Equal(s.t, []any{status, ran}, []any{b.Status, b.Ran})
		assert.Contains(s.t, b.Reason, reason)
	}
}

// ends runs the workflow, which must end as given after exactly these calls to the host.
func (s *scene) ends(status signals.Status, cause signals.Cause, calls ...string) (b signals.Block) {
	s.t.Helper()
	in := payload.Submission{Submission: s.submission}
	in.Signature = s.signer.Sign("agent", in.Statement("default-test-namespace", "b"))
	s.ExecuteWorkflow(signals.BlockWorkflow, in)
	require.NoError(s.t, s.GetWorkflowResult(&b))
	assert.Equal(s.t, []any{status, cause, calls}, []any{b.Status, b.Cause, s.calls}, b.Reason)
	return b
}

func TestAnUndecidedBlockExpires(t *testing.T) {
	newScene(t).at(59, shows(signals.Pending, signals.RanNo, "")).at(61, approve).ends(signals.Expired, signals.CauseNoDecision)
}

func TestABlockThatIsBeingRecheckedAdmitsToAnUnreadApproval(t *testing.T) {
	hasUnread := func(want bool) func(*scene) {
		return func(s *scene) {
			var state payload.State
			value, err := s.QueryWorkflow(payload.StateQuery)
			require.NoError(t, err)
			require.NoError(t, value.Get(&state))
			assert.Equal(t, want, state.UnreadApproval)
		}
	}
	s := newScene(t, succeeded)
	s.OnActivity(payload.Recheck, mock.Anything).After(3*time.Minute).Return(s.plan.Eligibility, nil)
	s.at(1, recheck).at(2, hasUnread(false), approve).at(3, hasUnread(true), shows(signals.Pending, signals.RanNo, "")).ends(signals.Succeeded, "", "Execute ann")
	hasUnread(false)(s)
}

func TestOnlyASignedApprovalOfTheDigestRuns(t *testing.T) {
	s := newScene(t, succeeded).at(1, func(s *scene) {
		borrowed := s.decision(signals.Deny, "ann")
		altered := s.decision(signals.Approve, "ann")
		altered.Signature.Name = "bo"
		for _, garbage := range []any{nil, "yes", signals.Decision{Digest: s.block().Digest}, borrowed, altered} {
			s.SignalWorkflow(signals.Approve, garbage)
		}
	}).at(2, shows(signals.Pending, signals.RanNo, ""), approve, approve)
	assert.Len(t, s.ends(signals.Succeeded, "", "Execute ann").Ignored, 5)
}

func TestADenialWinsOverAnApprovalThatArrivesWithIt(t *testing.T) {
	for _, order := range [][]string{{signals.Approve, signals.Deny}, {signals.Deny, signals.Approve}} {
		s := newScene(t).at(1, func(s *scene) {
			first, second := s.decision(order[0], "ann"), s.decision(order[1], "ann")
			s.SignalWorkflowSkippingWorkflowTask(order[0], first)
			s.SignalWorkflow(order[1], second)
		})
		s.ends(signals.Denied, signals.CauseDenied)
		assert.Len(t, s.alerts, 1)
	}
}

func TestABlockIsApprovedUntilItHasStarted(t *testing.T) {
	newScene(t, mustWait, never).at(1, approve).at(2, shows(signals.Approved, signals.RanNo, "waits for a test"), cancel).
		ends(signals.Cancelled, signals.CauseCancelled, "Execute ann", "AwaitTurn")
	newScene(t, mustWait, never).at(1, approve).at(2, deny).ends(signals.Denied, signals.CauseDenied, "Execute ann", "AwaitTurn")
	newScene(t, mustWait, itsTurn, running, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "AwaitTurn", "Execute ann", "Collect")
}

func TestTheWaitForATurnEnds(t *testing.T) {
	s := newScene(t).at(30, approve).at(31, shows(signals.Approved, signals.RanNo, "before it in its batch"))
	s.plan.Queued = true
	s.ends(signals.Expired, signals.CauseNoTurn)
}

func TestAnApprovedBlockNoticesThatTheOneBeforeItHasEnded(t *testing.T) {
	s := newScene(t, succeeded).at(1, approve).at(5, func(s *scene) { s.plan.Queued = false })
	s.plan.Queued = true
	s.ends(signals.Succeeded, "", "Execute ann")
}

func TestExecuteIsScheduledAgainOnlyIfTheHostSaysThatNothingStarted(t *testing.T) {
	newScene(t, cutOff, mustWait, itsTurn, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "Collect", "AwaitTurn", "Execute ann")
	newScene(t, cutOff, running, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "Collect", "Collect")
	for _, result := range []*payload.Result{
		payload.Unrun(signals.Escalated, signals.CauseBackendUnavailable, "no engine"),
		payload.Unrun(signals.Escalated, signals.CauseGateRefused, "it was reset"),
		payload.Lost(signals.CauseResultLost, "a restore"),
	} {
		s := newScene(t, answer{result: *result}).at(1, approve)
		s.ends(result.Status, result.Cause, "Execute ann")
		assert.Len(t, s.alerts, 1)
	}
}

func TestAnApprovedBlockWaitsForAHostThatIsAway(t *testing.T) {
	silent := answer{err: temporal.NewTimeoutError(enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START, nil)}
	newScene(t, silent, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "Execute ann")
	newScene(t, silent, silent, itsTurn, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "Execute ann", "AwaitTurn", "Execute ann")
	newScene(t, mustWait, silent, silent, itsTurn, succeeded).at(1, approve).ends(signals.Succeeded, "", "Execute ann", "AwaitTurn", "AwaitTurn", "AwaitTurn", "Execute ann")
	newScene(t, silent, silent, never).at(1, approve).at(2, shows(signals.Approved, signals.RanNo, "waits for its host"), deny).
		ends(signals.Denied, signals.CauseDenied, "Execute ann", "Execute ann", "AwaitTurn")
	// Only the host knows whether an attempt that it took has started the block.
	newScene(t, cutOff, silent, silent, mustWait, itsTurn, succeeded).at(1, approve).
		ends(signals.Succeeded, "", "Execute ann", "Collect", "Collect", "Collect", "AwaitTurn", "Execute ann")
	newScene(t, running, silent, silent).at(1, approve).ends(signals.Unknown, signals.CauseHostUnavailable, "Execute ann", "Collect", "Collect")
}

func TestADenialOfARunningBlock(t *testing.T) {
	killed := answer{result: payload.Result{Status: signals.Cancelled, Ran: signals.RanYes, Cause: signals.CauseCancelled}}
	s := newScene(t, running, never, killed).at(1, approve).at(2, shows(signals.Running, signals.RanYes, ""), deny)
	assert.Empty(t, s.ends(signals.Cancelled, signals.CauseDenied, "Execute ann", "Collect", "Stop").LateDenial)

	s = newScene(t, running, never, succeeded).at(1, approve).at(2, deny)
	assert.Contains(t, s.ends(signals.Succeeded, "", "Execute ann", "Collect", "Stop").LateDenial, "bo denied it")
	require.Len(t, s.alerts, 1)
	assert.Contains(t, s.alerts[0].Message, "too late")
}

func TestARevokedOverseersApprovalIsWithdrawn(t *testing.T) {
	revokeAnn := func(s *scene) {
		s.revoked = func(in payload.TokensInput) payload.Revoked {
			return payload.Revoked{Approver: in.Approval != nil && in.Approval.Name == "ann"}
		}
	}
	approveAsBo := func(s *scene) {
		assert.Contains(t, s.block().Hints[0], "needs a new approval")
		s.SignalWorkflow(signals.Approve, s.decision(signals.Approve, "bo"))
	}
	pending := shows(signals.Pending, signals.RanNo, "")
	// While it waits, while its sandbox is made, and with no signal to say so. The wait for a decision then starts anew.
	newScene(t, mustWait, never, succeeded).at(1, approve).at(50, revokeAnn, recheck).at(100, pending, approveAsBo).
		ends(signals.Succeeded, "", "Execute ann", "AwaitTurn", "Execute bo")
	newScene(t, never, mustWait, succeeded).at(1, approve).at(2, revokeAnn, recheck).at(3, pending, approveAsBo).
		ends(signals.Succeeded, "", "Execute ann", "Collect", "Execute bo")
	newScene(t).at(1, revokeAnn, approve).ends(signals.Expired, signals.CauseNoDecision)
}

func TestARevokedSubmittersBlockIsSkipped(t *testing.T) {
	for _, wake := range []func(*scene){recheck, approve} {
		s := newScene(t).at(1, wake)
		s.revoked = func(payload.TokensInput) payload.Revoked { return payload.Revoked{Submitter: true} }
		s.ends(signals.Skipped, signals.CauseSubmitterRevoked)
	}
}

func TestABlockIsShownOnlyOnceItsBatchIsWhole(t *testing.T) {
	notice := func(submitter string) func(*scene) {
		return func(s *scene) {
			s.SignalWorkflow(payload.BatchSignal, payload.BatchNotice{Submitter: submitter, Whole: true})
		}
	}
	s := newScene(t).at(0, notice("another"))
	s.submission.Position, s.submission.BatchSize = 1, 3
	assert.Empty(t, s.ends(signals.Invalid, signals.CauseBatchIncomplete).Digest)

	s = newScene(t, succeeded).at(0, notice("agent")).at(2, approve)
	s.submission.Position, s.submission.BatchSize = 1, 3
	assert.Equal(t, 3, s.ends(signals.Succeeded, "", "Execute ann").BatchSize)
}

func TestABlockThatCannotBePreparedEnds(t *testing.T) {
	s := newScene(t)
	s.RegisterActivityWithOptions(func(payload.PrepareInput) (payload.Plan, error) { return payload.Plan{}, errors.New("always") },
		activity.RegisterOptions{Name: payload.Prepare, DisableAlreadyRegisteredCheck: true})
	s.ends(signals.Escalated, signals.CauseNotPrepared)
}

func approveAs(name string) func(*scene) {
	return func(s *scene) { s.SignalWorkflow(signals.Approve, s.decision(signals.Approve, name)) }
}

func TestTwoApprovalsTakeTwoListedPeople(t *testing.T) {
	needingTwo := func(answers ...answer) *scene {
		s := newScene(t, answers...)
		s.plan.Rule = payload.ApprovalRule{Allowed: []string{"ann", "bo", "cy", "agent"}, Needed: 2}
		return s.at(1, approve)
	}
	has := func(names ...string) func(*scene) {
		return func(s *scene) { assert.Equal(t, names, s.block().Approvers.ApprovedBy) }
	}
	forge := func(s *scene) {
		d := s.decision(signals.Approve, "ann")
		d.Signature.Name = "bo"
		s.SignalWorkflow(signals.Approve, d)
	}
	ended := needingTwo().at(2, approve, approveAs("ANN"), approveAs("zed"), approveAs("agent"), forge).at(3, has("ann")).ends(signals.Expired, signals.CauseNoDecision)
	assert.Len(t, ended.Ignored, 5)
	needingTwo().at(2, deny).at(3, approveAs("cy")).ends(signals.Denied, signals.CauseDenied)
	assert.Equal(t, []string{"ann", "bo"}, needingTwo(succeeded).at(2, approveAs("bo"), approveAs("cy")).ends(signals.Succeeded, "", "Execute bo").Approvers.ApprovedBy)

	// A revocation withdraws that person's approval alone, and an upload withdraws all.
	revokeAnn := func(s *scene) {
		s.revoked = func(in payload.TokensInput) payload.Revoked {
			return payload.Revoked{Approver: in.Approval != nil && in.Approval.Name == "ann"}
		}
	}
	needingTwo(succeeded).at(2, revokeAnn, approveAs("bo")).at(3, has("bo"), approveAs("cy")).ends(signals.Succeeded, "", "Execute cy")
	upload := func(s *scene) { s.plan.UploadCount++ }
	needingTwo().at(2, upload, recheck).at(3, approveAs("bo")).at(4, has("bo")).ends(signals.Expired, signals.CauseNoDecision)
	// The first approval may have been used since the backup.
	restore := func(s *scene) { s.plan.Rule.RestoredAt = time.Now() }
	needingTwo().at(2, restore, recheck).at(3, approveAs("bo")).at(4, has("bo")).ends(signals.Expired, signals.CauseNoDecision)
}

func TestAChangedRuleKeepsTheApprovalsThatStillCount(t *testing.T) {
	need := func(count int) func(*scene) { return func(s *scene) { s.plan.Rule.Needed = count } }
	stale := itsTurn
	stale.result.Stale = true
	newScene(t, stale, succeeded).at(1, need(2), approve).at(2, shows(signals.Pending, signals.RanNo, ""), approveAs("bo")).
		ends(signals.Succeeded, "", "Execute ann", "Execute bo")
	s := newScene(t, succeeded)
	need(2)(s)
	s.at(1, approve).at(2, need(0), recheck).ends(signals.Succeeded, "", "Execute ann")
}

func turn(reason string) func(*scene) {
	return func(s *scene) { s.SignalWorkflow(payload.TurnSignal, reason) }
}

func TestAQueuedBlockAsksNothingUntilItsHostSignals(t *testing.T) {
	newScene(t, isQueued, succeeded).at(1, approve).at(10, shows(signals.Approved, signals.RanNo, "in a queue"), turn("it is halted")).
		at(20, shows(signals.Approved, signals.RanNo, "halted"), turn("")).ends(signals.Succeeded, "", "Execute ann", "Execute ann")
	newScene(t, isQueued).at(1, approve).at(2, deny).ends(signals.Denied, signals.CauseDenied, "Execute ann")
	// A signal is no approval, and one from before an attempt says nothing about the next.
	newScene(t).at(1, turn("")).ends(signals.Expired, signals.CauseNoDecision)
	newScene(t, isQueued).at(1, turn("")).at(2, approve).ends(signals.Expired, signals.CauseNoTurn, "Execute ann")
}

func TestAQueuedBlockFindsOutIfItsHostHasForgottenIt(t *testing.T) {
	newScene(t, isQueued, itsTurn, succeeded).at(1, approve).at(2, recheck).ends(signals.Succeeded, "", "Execute ann", "AwaitTurn", "Execute ann")
	s := newScene(t, isQueued, isQueued, itsTurn, succeeded).at(1, approve)
	s.plan.ApprovalTimeout = 3 * queuedPoll
	s.ends(signals.Succeeded, "", "Execute ann", "AwaitTurn", "AwaitTurn", "Execute ann")
}

func TestOnlyADenialsAlertEndsWithoutAnOperator(t *testing.T) {
	for kind, want := range map[signals.AlertKind]string{signals.AlertDenied: "", signals.AlertHalted: "olga"} {
		s, posted := newScene(t), 0
		s.stub(payload.Notify, func(signals.Alert) error { posted++; return nil })
		s.at(10, func(s *scene) { s.SignalWorkflow(payload.AckSignal, payload.By{Name: "olga"}) })
		s.ExecuteWorkflow(payload.AlertWorkflow, payload.AlertInput{Alert: signals.Alert{Kind: kind}, Webhook: true})
		var alert signals.Alert
		require.NoError(t, s.GetWorkflowResult(&alert))
		assert.Equal(t, []any{want, 1}, []any{alert.AcknowledgedBy, posted}, kind)
	}
}
