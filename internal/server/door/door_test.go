package door

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// upstream stands in for Temporal and for the server's records. It keeps the workflows that were started, and the last write.
type upstream struct {
	grpc.ClientConnInterface
	Records
	workflows map[string]*workflowpb.WorkflowExecutionInfo
	written   any
	// storeErr is the error of writing a record.
	storeErr error
}

func (u *upstream) Invoke(_ context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	switch r := request.(type) {
	case *workflowservice.DescribeWorkflowExecutionRequest:
		info := u.workflows[r.GetExecution().GetWorkflowId()]
		if info == nil {
			return status.Error(codes.NotFound, "")
		}
		reply.(*workflowservice.DescribeWorkflowExecutionResponse).WorkflowExecutionInfo = info
		return nil
	case *workflowservice.StartWorkflowExecutionRequest:
		if u.workflows[r.GetWorkflowId()] != nil {
			return status.Error(codes.AlreadyExists, "")
		}
		u.workflows[r.GetWorkflowId()] = &workflowpb.WorkflowExecutionInfo{
			Execution: &commonpb.WorkflowExecution{WorkflowId: r.GetWorkflowId(), RunId: "run"}, FirstRunId: "run", Type: r.GetWorkflowType(),
			Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, StartTime: timestamppb.Now(), Memo: r.GetMemo(), SearchAttributes: r.GetSearchAttributes(),
		}
	}
	u.written = request
	return nil
}

func (u *upstream) Expect(context.Context, string, string) error { return u.storeErr }
func (u *upstream) AtMost() int                                  { return len(u.workflows) }
func (u *upstream) Unfinished(context.Context) (*temporal.Unfinished, error) {
	all := new(temporal.Unfinished)
	for _, info := range u.workflows {
		all.Blocks = append(all.Blocks, temporal.Block{Entry: temporal.Entry(info)})
	}
	return all, nil
}

type doorTest struct {
	*Door
	*upstream
	t *testing.T
}

var digest = strings.Repeat("ab", 32)

func newDoorTest(t *testing.T) doorTest {
	dir, u := datadir.Dir(t.TempDir()), &upstream{workflows: map[string]*workflowpb.WorkflowExecutionInfo{}}
	d := &Door{
		Upstream: u, Index: u, Records: u, Namespace: "n", Dir: dir, Tokens: auth.OpenTokens(dir), Secrets: new(secret.Set), Log: zap.NewNop(), MaxPending: func() int { return 4 },
		Signer: signature.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	}
	_, err := d.Tokens.Add("agent", []auth.Role{auth.Orchestrator})
	require.NoError(t, err)
	return doorTest{d, u, t}
}

func (d doorTest) as(name string, role auth.Role) (context.Context, workflowservice.WorkflowServiceClient) {
	return auth.WithCaller(d.t.Context(), auth.Caller{Name: name, Roles: []auth.Role{role}}), workflowservice.NewWorkflowServiceClient(d.Door)
}

func (d doorTest) submit(id string, s signals.Submission) error {
	ctx, service := d.as("agent", auth.Orchestrator)
	_, err := service.StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
		WorkflowId: id, WorkflowType: &commonpb.WorkflowType{Name: signals.BlockWorkflow}, Input: temporal.Payloads(s),
		Identity: "someone else", RetryPolicy: &commonpb.RetryPolicy{MaximumAttempts: 9}, TaskQueue: &taskqueuepb.TaskQueue{Name: "elsewhere"},
	})
	return err
}

// pending submits the block "b", and shows it as its workflow would.
func (d doorTest) pending() *workflowpb.WorkflowExecutionInfo {
	require.NoError(d.t, d.submit("b", signals.Submission{Language: "sh", Code: "true"}))
	fields := d.workflows["b"].GetSearchAttributes().GetIndexedFields()
	fields[signals.AttrStatus], fields[signals.AttrDigest] = temporal.Payload(signals.Pending), temporal.Payload(digest)
	d.written = nil
	return d.workflows["b"]
}

func (d doorTest) approve(name string, role auth.Role, given string) error {
	ctx, service := d.as(name, role)
	_, err := service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{
		WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: "b"}, SignalName: signals.Approve, Input: temporal.Payloads(signals.Decision{Digest: given}),
	})
	return err
}

func (d doorTest) keys() signature.Keys {
	return signature.Keys{signature.KeyID(d.Signer.Public()): d.Signer.Public()}
}

func TestASubmissionIsRebuiltAndSigned(t *testing.T) {
	d := newDoorTest(t)
	require.NoError(t, d.submit("b", signals.Submission{Language: "sh", Code: "\ufeffa\r\nb"}))
	start := d.written.(*workflowservice.StartWorkflowExecutionRequest)
	assert.Equal(t, []any{"agent", signals.TaskQueue, true}, []any{start.GetIdentity(), start.GetTaskQueue().GetName(), start.GetRetryPolicy() == nil})
	var s payload.Submission
	require.NoError(t, json.Unmarshal(temporal.First(start.GetInput()), &s))
	assert.Equal(t, "a\nb", s.Code)
	require.NoError(t, d.keys().Verify(s.Signature, s.Statement("n", "b")))

	require.NoError(t, d.submit("b", signals.Submission{Language: "sh", Code: "a\nb"}), "the same block again")
	require.ErrorContains(t, d.submit("b", signals.Submission{Language: "sh", Code: "other"}), "other content")
}

func TestAnApprovalIsSignedWithTheWholeDigest(t *testing.T) {
	d := newDoorTest(t)
	d.pending()
	require.NoError(t, d.approve("ann", auth.Overseer, strings.ToUpper(digest[:12])))
	var decision payload.Decision
	require.NoError(t, json.Unmarshal(temporal.First(d.written.(*workflowservice.SignalWorkflowExecutionRequest).GetInput()), &decision))
	assert.Equal(t, []string{digest, "ann"}, []string{decision.Digest, decision.Signature.Name})
	require.NoError(t, d.keys().Verify(decision.Signature, decision.Statement(signals.Approve, payload.Subject{Namespace: "n", Block: "b", Run: "run", Submitter: "agent"})))
}

func TestARefusedApprovalReachesNoWorkflow(t *testing.T) {
	asAnn := func(d doorTest) error { return d.approve("ann", auth.Overseer, digest) }
	for want, try := range map[string]func(doorTest) error{
		"needs the role overseer": func(d doorTest) error { return d.approve("op", auth.Operator, digest) },
		"may not approve it":      func(d doorTest) error { return d.approve("agent", auth.Overseer, digest) },
		"is not this block's":     func(d doorTest) error { return d.approve("ann", auth.Overseer, strings.Repeat("c", 12)) },
		"at least the first":      func(d doorTest) error { return d.approve("ann", auth.Overseer, digest[:11]) },
		"was reset":               func(d doorTest) error { d.workflows["b"].FirstRunId = "earlier"; return asAnn(d) },
		"only a pending block": func(d doorTest) error {
			d.workflows["b"].Status = enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED
			return asAnn(d)
		},
		"has been revoked": func(d doorTest) error {
			_, err := d.Tokens.Edit("", auth.Edit{Action: auth.ActionRevoke, Name: "agent"}, nil)
			require.NoError(t, err)
			_, err = d.Tokens.Add("agent", []auth.Role{auth.Orchestrator}) // a new token of the same name is another's
			require.NoError(t, err)
			return asAnn(d)
		},
	} {
		d := newDoorTest(t)
		d.pending()
		require.ErrorContains(t, try(d), want)
		assert.Nil(t, d.written, want)
	}
}

func TestOnlyListedCallsAndOwnBlocksGetThrough(t *testing.T) {
	d := newDoorTest(t)
	execution := d.pending().GetExecution()
	ctx, service := d.as("op", auth.Operator)
	_, err := service.ResetWorkflowExecution(ctx, &workflowservice.ResetWorkflowExecutionRequest{WorkflowExecution: execution})
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
	_, err = service.DescribeWorkflowExecution(t.Context(), &workflowservice.DescribeWorkflowExecutionRequest{Execution: execution})
	assert.Equal(t, codes.Unauthenticated, status.Code(err))
	ctx, service = d.as("another", auth.Orchestrator)
	_, err = service.QueryWorkflow(ctx, &workflowservice.QueryWorkflowRequest{Execution: execution})
	assert.Equal(t, codes.NotFound, status.Code(err))
	assert.Nil(t, d.written)
}

func TestABatchIsAdmittedAsAWholeAndInOrder(t *testing.T) {
	d := newDoorTest(t)
	member := func(position, size int, after string) signals.Submission {
		return signals.Submission{Language: "sh", Code: "true", Session: "s", Position: position, BatchSize: size, After: after}
	}
	require.ErrorContains(t, d.submit("x", member(1, 5, "")), "max_pending")
	require.ErrorContains(t, d.submit("x", member(3, 2, "")), `"position" must be`)
	require.NoError(t, d.submit("x", member(1, 3, "")))
	require.ErrorContains(t, d.submit("y", member(1, 4, "")), "nothing was submitted")
	require.ErrorContains(t, d.submit("x-3", member(3, 3, "x-2")), "there is no block")
	require.ErrorContains(t, d.submit("x-3", member(3, 3, "x")), "the one before it")
	d.MaxPending = func() int { return 1 } // what was admitted is not refused half-way
	require.NoError(t, d.submit("x-2", member(2, 3, "x")))
	require.NoError(t, d.submit("x-3", member(3, 3, "x-2")))
	assert.Len(t, d.workflows, 3)

	d.MaxPending = func() int { return 10 }
	require.NoError(t, d.submit("z", member(1, 2, "")))
	for _, id := range []string{"x", "z"} {
		d.workflows[id].SearchAttributes.IndexedFields[signals.AttrStatus] = temporal.Payload(signals.Invalid)
	}
	require.ErrorContains(t, d.submit("z-2", member(2, 2, "z")), "was cut short and has ended")
	require.NoError(t, d.submit("x-2", member(2, 3, "x")), "a whole batch may be repeated")
}

func TestADiskThatWasFullForAMomentIsWorthAnotherTry(t *testing.T) {
	d := newDoorTest(t)
	path := filepath.Join(t.TempDir(), "audit.db")
	db, err := sqlitedb.Open(path, nil)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec(`PRAGMA max_page_count = 1; CREATE TABLE t (c)`)
	d.storeErr = sqlitedb.Explain(path, err)
	err = d.submit("b", signals.Submission{Language: "sh", Code: "true"})
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.ErrorContains(t, err, "disk is full")
}

func TestAFailedWorkflowTaskIsWorthAnotherTry(t *testing.T) {
	d := newDoorTest(t)
	d.storeErr = serviceerror.ToStatus(serviceerror.NewWorkflowNotReady("Unable to query workflow")).Err()
	assert.Equal(t, codes.Unavailable, status.Code(d.submit("b", signals.Submission{Language: "sh", Code: "true"})))
}
