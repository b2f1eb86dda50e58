package door

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	updatepb "go.temporal.io/api/update/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// signalRules says which workflow takes each signal, and from whom.
var signalRules = map[string]struct {
	workflowType string
	action       string
	roles        []auth.Role
}{
	signals.Approve:      {signals.BlockWorkflow, "approve", []auth.Role{auth.Overseer}},
	signals.Deny:         {signals.BlockWorkflow, "deny", []auth.Role{auth.Overseer}},
	signals.SessionClose: {signals.SessionWorkflow, "close a session", []auth.Role{auth.Orchestrator, auth.Operator}},
	payload.AckSignal:    {payload.AlertWorkflow, "acknowledge an alert", []auth.Role{auth.Operator}},
	payload.ResumeSignal: {payload.HaltWorkflow, "lift a halt", []auth.Role{auth.Operator}},
}

func (c call) signal(ctx context.Context, r *workflowservice.SignalWorkflowExecutionRequest) error {
	name := r.GetSignalName()
	rule, known := signalRules[name]
	if !known {
		return apierror.Invalid("%.40q is not a signal that can be sent: a block takes %q and %q", name, signals.Approve, signals.Deny)
	}
	if err := c.need(rule.action, rule.roles...); err != nil {
		return err
	}
	info, err := c.find(ctx, r.GetWorkflowExecution())
	if err != nil {
		return err
	}
	id := info.GetExecution().GetWorkflowId()
	var content any = payload.By{Name: c.caller.Name}
	switch {
	case info.GetType().GetName() != rule.workflowType:
		return apierror.Invalid("%s is not a %s, so it does not take %q", id, rule.workflowType, name)
	case name == signals.Approve:
		content, err = c.approval(info, r)
	case name == signals.Deny:
		content, err = c.denial(info, r)
	case name == signals.SessionClose:
		err = c.manages(info, rule.action, auth.Operator)
	case name == payload.AckSignal && isFreshAccessAlert(info):
		err = apierror.Conflict("an alert about the right to approve stays open for a minute, so that others are told of it: try again then")
	}
	if err != nil {
		return err
	}
	err = c.forward(ctx, &workflowservice.SignalWorkflowExecutionRequest{
		Namespace: c.Namespace, WorkflowExecution: target(info), SignalName: name, Input: temporal.Payloads(content), Identity: c.caller.Name, RequestId: rand.Text(),
	})
	switch {
	case err == nil:
		c.Log.Info("signalled", zap.String("signal", name), zap.String("id", id), zap.String("by", c.caller.Name))
		if name == payload.ResumeSignal {
			if err := c.Records.Resumed(context.WithoutCancel(ctx), temporal.Memo[signals.Halt](info), c.caller.Name); err != nil {
				c.Log.Error("an act is missing from the signed chain", zap.String("id", id), zap.Error(err))
			}
		}
	case !apierror.IsNotFound(err):
	case name == payload.AckSignal:
		return c.acknowledgeClosed(ctx, id)
	case name == signals.SessionClose:
		return nil // done already
	case name == payload.ResumeSignal:
		return temporal.NotFound(id)
	default:
		return apierror.Conflict("too late: the block %s has just finished: see `countersign show %[1]s`", id)
	}
	return err
}

func isFreshAccessAlert(info *workflowpb.WorkflowExecutionInfo) bool {
	alert := temporal.Memo[signals.Alert](info)
	return alert.Kind == signals.AlertAccess && time.Since(alert.RaisedAt) < time.Minute
}

// acknowledgeClosed acknowledges an alert whose workflow has ended, as a denial's does, with a second run.
func (c call) acknowledgeClosed(ctx context.Context, id string) error {
	info, err := c.describe(ctx, temporal.Latest(id))
	if err != nil || !temporal.IsOpenAlert(info) {
		return err
	}
	alert := temporal.Memo[signals.Alert](info)
	alert.AcknowledgedBy = c.caller.Name
	start := c.startRequest(id, payload.AlertWorkflow, payload.AlertInput{Alert: alert}, alert, temporal.AlertAttributes(alert))
	start.WorkflowIdReusePolicy, start.WorkflowIdConflictPolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE, enumspb.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
	if _, err = c.service().StartWorkflowExecution(ctx, start); err == nil {
		c.Log.Info("signalled", zap.String("signal", payload.AckSignal), zap.String("id", id), zap.String("by", c.caller.Name))
	}
	return err
}

// manages refuses a caller who neither owns the workflow nor has one of the roles.
func (c call) manages(info *workflowpb.WorkflowExecutionInfo, action string, roles ...auth.Role) error {
	if c.owns(info) {
		return nil
	}
	return c.need(action+" that is another's", roles...)
}

func (c call) approval(info *workflowpb.WorkflowExecutionInfo, r *workflowservice.SignalWorkflowExecutionRequest) (payload.Decision, error) {
	var d signals.Decision
	if err := decode(r.GetInput(), &d, `{"digest": "<12 or more leading digits>", "reason": "..."}`); err != nil {
		return payload.Decision{}, err
	}
	block, digest := temporal.Entry(info), temporal.Attribute(info, signals.AttrDigest)
	submitterRevoked, err := c.Tokens.RevokedSince(block.Submitter, false, auth.Orchestrator, block.SubmittedAt)
	refusal := payload.MayApprove(block.Approvers, block.Submitter, c.caller.Name, c.caller.Groups...)
	switch mismatch := d.Check(digest); {
	case err != nil:
		return payload.Decision{}, err
	case refusal != nil:
		return payload.Decision{}, apierror.New(codes.PermissionDenied, "%v", refusal)
	case block.Status != signals.Pending:
		return payload.Decision{}, apierror.Conflict("the block %s is %s, and only a pending block can be approved", block.ID, block.Status)
	case submitterRevoked:
		return payload.Decision{}, apierror.Conflict("the token of %s, who submitted the block %s, has been revoked, so the block will not run", block.Submitter, block.ID)
	case info.GetFirstRunId() != info.GetExecution().GetRunId():
		return payload.Decision{}, apierror.Conflict("the workflow of the block %s was reset, so it can never run: deny it, and have it submitted again", block.ID)
	case mismatch != nil:
		return payload.Decision{}, apierror.Invalid("%s", c.Secrets.String(mismatch.Error()))
	case len(d.Reason) > signals.MaxText:
		return payload.Decision{}, apierror.Invalid("the reason is longer than %d bytes: shorten it", signals.MaxText)
	}
	return c.signed(signals.Approve, info, signals.Decision{Digest: digest, Reason: c.Secrets.String(d.Reason)}), nil
}

// denial takes any payload: nobody's "no" should fail on its syntax.
func (c call) denial(info *workflowpb.WorkflowExecutionInfo, r *workflowservice.SignalWorkflowExecutionRequest) (payload.Decision, error) {
	if block := temporal.Entry(info); block.Status.Finished() {
		return payload.Decision{}, apierror.Conflict("too late: the block %s has finished already, as %s", block.ID, block.Status)
	}
	var d signals.Decision
	if data := temporal.First(r.GetInput()); json.Unmarshal(data, &d) != nil && json.Unmarshal(data, &d.Reason) != nil {
		d.Reason = cmp.Or(d.Reason, string(data))
	}
	reason := display.Cut(strings.ToValidUTF8(c.Secrets.String(d.Reason), "\ufffd"), signals.MaxText)
	return c.signed(signals.Deny, info, signals.Decision{Reason: reason}), nil
}

func (c call) signed(signal string, info *workflowpb.WorkflowExecutionInfo, decision signals.Decision) payload.Decision {
	d := payload.Decision{Decision: decision, Groups: payload.ListedGroups(temporal.Entry(info).Approvers, c.caller.Groups)}
	if len(d.Groups) == 0 {
		d.Groups = c.caller.Groups[:min(len(c.caller.Groups), 1)]
	}
	d.Signature = c.Signer.Sign(c.caller.Name, d.Statement(signal, payload.Subject{
		Namespace: c.Namespace, Block: info.GetExecution().GetWorkflowId(), Run: info.GetFirstRunId(), Submitter: temporal.Attribute(info, signals.AttrSubmitter),
	}))
	return d
}

func (c call) cancel(ctx context.Context, r *workflowservice.RequestCancelWorkflowExecutionRequest) error {
	if err := c.need("cancel", auth.Orchestrator, auth.Overseer); err != nil {
		return err
	}
	info, err := c.find(ctx, r.GetWorkflowExecution())
	if err != nil {
		return err
	} else if info.GetType().GetName() != signals.BlockWorkflow {
		return apierror.Invalid("only a block can be cancelled: a session takes the signal %q", signals.SessionClose)
	} else if err := c.manages(info, "cancel a block", auth.Overseer); err != nil {
		return err
	}
	return c.forward(ctx, &workflowservice.RequestCancelWorkflowExecutionRequest{Namespace: c.Namespace, WorkflowExecution: target(info), Identity: c.caller.Name, RequestId: rand.Text()})
}

func (c call) update(ctx context.Context, r *workflowservice.UpdateWorkflowExecutionRequest) error {
	const action = "restart a session"
	if err := c.need(action, auth.Orchestrator, auth.Operator); err != nil {
		return err
	}
	info, err := c.find(ctx, r.GetWorkflowExecution())
	if err != nil {
		return err
	} else if info.GetType().GetName() != signals.SessionWorkflow || r.GetRequest().GetInput().GetName() != signals.SessionRestart {
		return apierror.Invalid("the only update is %q, on a session: a block takes the signals %q and %q", signals.SessionRestart, signals.Approve, signals.Deny)
	} else if err := c.manages(info, action, auth.Operator); err != nil {
		return err
	} else if s := temporal.Session(info).Session; s.Status == signals.SessionClosed {
		return apierror.Conflict("the session %s is closed (%s): open it again", s.Name, s.Reason)
	}
	return c.forward(ctx, &workflowservice.UpdateWorkflowExecutionRequest{
		Namespace: c.Namespace, WorkflowExecution: target(info), WaitPolicy: r.GetWaitPolicy(),
		Request: &updatepb.Request{
			Meta:  &updatepb.Meta{UpdateId: c.Secrets.String(r.GetRequest().GetMeta().GetUpdateId()), Identity: c.caller.Name},
			Input: &updatepb.Input{Name: signals.SessionRestart},
		},
	})
}

// target is the run that was checked or, since a session may continue as new at any moment, the session's latest.
func target(info *workflowpb.WorkflowExecutionInfo) *commonpb.WorkflowExecution {
	if info.GetType().GetName() == signals.SessionWorkflow {
		return temporal.Latest(info.GetExecution().GetWorkflowId())
	}
	return info.GetExecution()
}
