package door

import (
	"cmp"
	"context"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// startSession opens a session, finds the caller's open one, or opens anew one that has closed.
func (c call) startSession(ctx context.Context, r *workflowservice.StartWorkflowExecutionRequest) error {
	id := r.GetWorkflowId()
	name, ok := strings.CutPrefix(id, signals.SessionID(""))
	if !ok {
		return apierror.Invalid("a session's workflow ID must be %q", signals.SessionID("NAME"))
	}
	var request signals.SessionRequest
	if len(temporal.First(r.GetInput())) > 0 {
		if err := decode(r.GetInput(), &request, `{"profile": "default"}`); err != nil {
			return err
		}
	}
	session := signals.Session{Name: name, Owner: c.caller.Name, Profile: cmp.Or(request.Profile, signals.DefaultProfile), Status: signals.SessionOpening, OpenedAt: time.Now().UTC()}
	if err := cmp.Or(c.checkName("session name", name), c.checkName("profile name", session.Profile)); err != nil {
		return err
	}
	if session.AllowDownloads = request.AllowDownloads; request.For != "" || request.AllowDownloads && !c.caller.Has(auth.Operator) {
		return apierror.New(codes.PermissionDenied, "only an operator hands a session over, with `countersign session open --for`")
	}
	in := payload.SessionInput{Session: session}
	start := c.startRequest(id, signals.SessionWorkflow, in, in, temporal.SessionAttributes(session))
	if err := c.forward(ctx, start); status.Code(err) != codes.AlreadyExists {
		return err
	}
	earlier, err := c.earlierSession(ctx, id)
	switch was := temporal.Session(earlier).Session; {
	case err != nil:
		return err
	case !c.owns(earlier):
		return apierror.Conflict("%s", payload.NotOwner(name).Reason)
	case !temporal.Open(earlier):
		in.LastHost = was.Host
		start = c.startRequest(id, signals.SessionWorkflow, in, in, temporal.SessionAttributes(session))
		start.WorkflowIdReusePolicy, start.WorkflowIdConflictPolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE, enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
		return c.forward(ctx, start)
	case was.Status == signals.SessionClosed:
		return apierror.Conflict("the session %s is still closing: try again when its running block has ended and its sandbox is gone", name)
	case request.AllowDownloads && !was.AllowDownloads:
		return apierror.Conflict("the session %s is open without downloads: close it first, or choose another name", name)
	case request.Profile != "" && request.Profile != was.Profile:
		return apierror.Conflict("the session %s is open with the profile %s: close it first, or choose another name", name, was.Profile)
	}
	c.reply.(*workflowservice.StartWorkflowExecutionResponse).RunId = earlier.GetExecution().GetRunId()
	return nil
}

// earlierSession returns the workflow that has a session's ID. A session reads as closed before its sandbox is gone, and
// whoever sees that may open it again at once. So if it is the caller's and is closing, this first waits for it to end,
// for as long as Temporal holds one long poll: 20 seconds by default, or until just before the caller's deadline.
func (c call) earlierSession(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	latest := temporal.Latest(id)
	info, err := c.describe(ctx, latest)
	if err != nil || !c.owns(info) || !temporal.Open(info) || temporal.Session(info).Session.Status != signals.SessionClosed {
		return info, err
	}
	_, err = c.service().GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
		Namespace: c.Namespace, Execution: info.GetExecution(),
		WaitNewEvent: true, HistoryEventFilterType: enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT, SkipArchival: true,
	})
	if err != nil {
		return nil, err
	}
	return c.describe(ctx, latest)
}
