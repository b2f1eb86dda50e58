package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	sdk "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func (w *world) history(admin sdk.Client, id string) (events []*historypb.HistoryEvent) {
	for it := admin.GetWorkflowHistory(w.ctx, id, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); it.HasNext(); {
		event, err := it.Next()
		require.NoError(w.t, err)
		events = append(events, event)
	}
	return events
}

// resetPoints are the events to which a workflow can be reset. A block is pending from its second.
func (w *world) resetPoints(admin sdk.Client, id string) (points []int64) {
	for _, event := range w.history(admin, id) {
		if event.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
			points = append(points, event.GetEventId())
		}
	}
	return points
}

// lastResetPoint has a block's workflow take one more task once it is in a status, and returns that task.
// A reset to it keeps all that has happened so far, and nothing later.
func (w *world) lastResetPoint(admin sdk.Client, b signals.Block, status signals.Status) int64 {
	testenv.Eventually(w.t, "the block is "+string(status), func() bool { return w.get(b).Status == status })
	points := w.resetPoints(admin, b.ID)
	before := len(points)
	require.NoError(w.t, admin.SignalWorkflow(w.ctx, b.ID, "", "nudge", nil))
	testenv.Eventually(w.t, "its workflow takes a task", func() bool {
		points = w.resetPoints(admin, b.ID)
		return len(points) > before
	})
	return points[len(points)-1]
}

func (w *world) reset(admin sdk.Client, id string, event int64, exclude ...enumspb.ResetReapplyExcludeType) error {
	_, err := admin.ResetWorkflowExecution(w.ctx, &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: w.namespace(), WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: id}, Reason: "a test",
		WorkflowTaskFinishEventId: event, RequestId: rand.Text(), ResetReapplyExcludeTypes: exclude,
	})
	return err
}

// executeInput returns what a block's workflow gave to Execute, with its valid approval.
func (w *world) executeInput(admin sdk.Client, id string) (in payload.ExecuteInput) {
	for _, event := range w.history(admin, id) {
		if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled.GetActivityType().GetName() == payload.Execute {
			require.NoError(w.t, json.Unmarshal(temporal.First(scheduled.GetInput()), &in))
		}
	}
	return in
}

func TestForgedAndMalformedSignalsAreIgnored(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	admin := w.behindTheDoor()
	genuine := w.executeInput(admin, w.run("sh", "true", "", signals.Succeeded).ID).Approval
	_, stranger, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)

	pester := func(b signals.Block) {
		info, err := admin.DescribeWorkflowExecution(w.ctx, b.ID, "")
		require.NoError(t, err)
		forged := payload.Decision{Decision: signals.Decision{Digest: b.Digest}}
		forged.Signature = signature.NewSigner(stranger).Sign("root", forged.Statement(signals.Approve,
			payload.Subject{Namespace: embedded.Namespace, Block: b.ID, Run: info.GetWorkflowExecutionInfo().GetFirstRunId(), Submitter: b.SubmittedBy}))
		borrowed := payload.Decision{Decision: forged.Decision, Signature: genuine.Signature}
		garbage := converter.NewRawValue(&commonpb.Payload{Metadata: map[string][]byte{"encoding": []byte("json/plain")}, Data: []byte("{not json")})
		for _, payload := range []any{garbage, nil, 7, "yes", forged.Decision, forged, genuine, borrowed} {
			require.NoError(t, admin.SignalWorkflow(w.ctx, b.ID, "", signals.Approve, payload))
			require.NoError(t, admin.SignalWorkflow(w.ctx, b.ID, "", signals.Deny, payload))
		}
	}
	b := w.submit("sh", mark("b"), "")
	pester(b)
	b = w.get(b)
	assert.Equal(t, []any{signals.Pending, 5, 0}, []any{b.Status, len(b.Ignored), w.runs("b")})
	w.approve(b)
	w.ends(b, signals.Succeeded)
	assert.Equal(t, 1, w.runs("b"))

	var unstamped signals.Block
	run, err := admin.ExecuteWorkflow(w.ctx, sdk.StartWorkflowOptions{TaskQueue: signals.TaskQueue}, signals.BlockWorkflow, signals.Submission{Language: "sh", Code: mark("x")})
	require.NoError(t, err)
	require.NoError(t, run.Get(w.ctx, &unstamped))
	assert.Equal(t, []any{signals.Invalid, signals.CauseUnstamped}, []any{unstamped.Status, unstamped.Cause})
	assert.Contains(t, unstamped.Reason, "starter.Execute")

	require.NoError(t, w.stop(syscall.SIGTERM))
	w.configure(`approval_timeout = "6s"`, "")
	w.start()
	admin = w.behindTheDoor()
	undecided := w.submit("sh", mark("x"), "")
	pester(undecided)
	assert.NotEmpty(t, w.ends(undecided, signals.Expired).Ignored)
	assert.Zero(t, w.runs("x"))
}

func TestAResetRunsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	admin := w.behindTheDoor()
	for point := 0; ; point++ { // every point to which a finished block can be reset
		b := w.run("sh", mark("n"), "s", signals.Succeeded)
		points := w.resetPoints(admin, b.ID)
		require.NoError(t, w.reset(admin, b.ID, points[point]))
		b, err := w.overseer.Wait(w.ctx, b.ID)
		require.NoError(t, err)
		require.Equal(t, point+1, w.runs("n"), "reset to event %d", points[point])
		if point == len(points)-1 {
			break
		}
		assert.Equal(t, []any{signals.Escalated, signals.CauseGateRefused, signals.RanMaybe}, []any{b.Status, b.Cause, b.Ran})
	}

	// A reset replays an approval and forgets the cancellation that followed it. No claim stands in the way.
	busy, queued := w.submit("sh", mark("busy")+untilReleased, "s"), w.submit("sh", mark("queued"), "s")
	w.approve(busy)
	w.awaitRun("busy")
	w.approve(queued)
	w.awaitQueued(queued)
	approved := w.lastResetPoint(admin, queued, signals.Approved)
	require.NoError(t, w.orchestrator.Cancel(w.ctx, queued.ID))
	w.ends(queued, signals.Cancelled)
	w.release()
	require.NoError(t, w.reset(admin, queued.ID, approved))
	assert.Contains(t, w.ends(queued, signals.Escalated).Reason, "reset")

	// The Execute from before a reset may still be on its way. Once the block says that it did not run, it must not.
	busy, late := w.submit("sh", mark("again")+"until [ -e /marks/go ]; do sleep 0.05; done", "s"), w.submit("sh", mark("queued"), "s")
	w.approve(busy)
	w.awaitRun("again")
	w.approve(late)
	w.awaitQueued(late)
	require.NoError(t, w.reset(admin, late.ID, 4))
	assert.Equal(t, signals.RanNo, w.ends(late, signals.Escalated).Ran)
	require.NoError(t, os.WriteFile(filepath.Join(w.marks, "go"), nil, 0o644))
	w.run("sh", "true", "s", signals.Succeeded)

	// A reset can erase an approval and its run. However the block then ends, it must not say that it never ran.
	for status, end := range map[signals.Status]func(id string) error{
		signals.Denied:    func(id string) error { return w.overseer.Deny(w.ctx, id, "") },
		signals.Cancelled: func(id string) error { return w.overseer.Cancel(w.ctx, id) },
	} {
		ran := w.submit("sh", "true", "s")
		pending := w.lastResetPoint(admin, ran, signals.Pending)
		w.approve(ran)
		w.ends(ran, signals.Succeeded)
		require.NoError(t, w.reset(admin, ran.ID, pending, enumspb.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL))
		w.lastResetPoint(admin, ran, signals.Pending)
		require.NoError(t, end(ran.ID))
		assert.Equal(t, signals.RanMaybe, w.ends(ran, status).Ran, status)
	}

	// A reset can also erase a denial.
	denied := w.submit("sh", mark("denied"), "")
	undecided := w.lastResetPoint(admin, denied, signals.Pending)
	require.NoError(t, w.overseer.Deny(w.ctx, denied.ID, ""))
	w.ends(denied, signals.Denied)
	require.NoError(t, w.reset(admin, denied.ID, undecided, enumspb.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL))
	w.lastResetPoint(admin, denied, signals.Pending)
	assert.Equal(t, signals.Pending, w.get(denied).Status)
	assert.ErrorContains(t, w.overseer.Approve(w.ctx, denied.ID, signals.Decision{Digest: denied.Digest}), "was reset")
	assert.Zero(t, w.runs("queued")+w.runs("denied"))
}

func TestTheGateRefusesActivitiesFromElsewhere(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	admin := w.behindTheDoor()
	b := w.run("sh", mark("n"), "", signals.Succeeded)
	in := w.executeInput(admin, b.ID)

	var result payload.Result
	handle, err := admin.ExecuteActivity(w.ctx, sdk.StartActivityOptions{ID: b.ID, TaskQueue: signals.TaskQueue, StartToCloseTimeout: time.Minute}, payload.Execute, in)
	require.NoError(t, err)
	require.NoError(t, handle.Get(w.ctx, &result))
	assert.Contains(t, result.Reason, "not scheduled by a block's workflow")

	// An impostor has the workflow's type, and claims the approval for its own run.
	impostor := worker.New(admin, "impostor", worker.Options{})
	impostor.RegisterWorkflowWithOptions(func(ctx workflow.Context, in payload.ExecuteInput) (result payload.Result, err error) {
		in.Run = workflow.GetInfo(ctx).WorkflowExecution.RunID
		options := workflow.ActivityOptions{TaskQueue: signals.TaskQueue, StartToCloseTimeout: time.Minute, RetryPolicy: &sdktemporal.RetryPolicy{MaximumAttempts: 1}}
		err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), payload.Execute, in).Get(ctx, &result)
		return result, err
	}, workflow.RegisterOptions{Name: signals.BlockWorkflow})
	require.NoError(t, impostor.Start())
	defer impostor.Stop()
	for _, id := range []string{b.ID, "fresh"} {
		run, err := admin.ExecuteWorkflow(w.ctx, sdk.StartWorkflowOptions{ID: id, TaskQueue: "impostor"}, signals.BlockWorkflow, in)
		require.NoError(t, err)
		require.NoError(t, run.Get(w.ctx, &result))
		assert.Contains(t, result.Reason, "the approval is not valid")
	}
	assert.Equal(t, 1, w.runs("n"))
}

func TestTheEmbeddedServerTakesOnlyItsOwnCertificate(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	own, err := embedded.AdminTLS(w.dir.Path("temporal"))
	require.NoError(t, err)
	for name, security := range map[string]credentials.TransportCredentials{
		"plain": insecure.NewCredentials(), "no certificate": credentials.NewTLS(&tls.Config{RootCAs: own.RootCAs}), "its own": credentials.NewTLS(own),
	} {
		conn, err := grpc.NewClient(w.server().Upstream, grpc.WithTransportCredentials(security))
		require.NoError(t, err)
		_, err = workflowservice.NewWorkflowServiceClient(conn).GetSystemInfo(w.ctx, &workflowservice.GetSystemInfoRequest{})
		assert.Equal(t, name == "its own", err == nil, "%s: %v", name, err)
		require.NoError(t, conn.Close())
	}
}
