package door

import (
	"context"
	"slices"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// setNamespace fills in the namespace of a request that names none, and reports whether it could.
func setNamespace(request any, namespace string) bool {
	message, ok := request.(proto.Message)
	if !ok {
		return false
	}
	m := message.ProtoReflect()
	m.Set(m.Descriptor().Fields().ByName("namespace"), protoreflect.ValueOfString(namespace))
	return true
}

func (c call) listNamespaces(ctx context.Context) error {
	own, err := c.service().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: c.Namespace})
	if err == nil {
		c.reply.(*workflowservice.ListNamespacesResponse).Namespaces = []*workflowservice.DescribeNamespaceResponse{own}
	}
	return err
}

// read forwards a request that only reads one workflow.
func (c call) read(ctx context.Context, execution *commonpb.WorkflowExecution, request any) error {
	if !c.caller.SeesAll() {
		if _, err := c.find(ctx, execution); err != nil {
			return err
		}
	}
	err := c.forward(ctx, request)
	if apierror.IsNotFound(err) {
		return temporal.NotFound(execution.GetWorkflowId())
	}
	return err
}

// query is read, except that a block whose workflow was terminated is given with its true result, once that is known.
func (c call) query(ctx context.Context, r *workflowservice.QueryWorkflowRequest) error {
	name := r.GetQuery().GetQueryType()
	if name != payload.StateQuery && name != signals.BlockQuery || r.GetQueryRejectCondition() > enumspb.QUERY_REJECT_CONDITION_NONE {
		return c.read(ctx, r.GetExecution(), r)
	}
	info, err := c.find(ctx, r.GetExecution())
	if err != nil {
		return err
	}
	if info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED && info.GetType().GetName() == signals.BlockWorkflow {
		if state, err := c.Records.Terminated(ctx, info.GetExecution()); err == nil {
			var answer any = state
			if name == signals.BlockQuery {
				answer = state.Abridged()
			}
			c.reply.(*workflowservice.QueryWorkflowResponse).QueryResult = temporal.Payloads(answer)
			return nil
		}
	}
	return c.forward(ctx, r)
}

// history is read, with the page token tied to its workflow. Temporal takes the
// history to read from that token, so an unsealed one could name anyone's.
func (c call) history(ctx context.Context, r *workflowservice.GetWorkflowExecutionHistoryRequest) error {
	id := r.GetExecution().GetWorkflowId()
	opened := proto.CloneOf(r)
	if len(r.GetNextPageToken()) > 0 {
		var ok bool
		if opened.NextPageToken, ok = c.Signer.Unseal(id, r.GetNextPageToken()); !ok {
			return apierror.Invalid("the page token is not for this workflow: start again without one")
		}
	}
	if err := c.read(ctx, r.GetExecution(), opened); err != nil {
		return err
	}
	if reply := c.reply.(*workflowservice.GetWorkflowExecutionHistoryResponse); len(reply.GetNextPageToken()) > 0 {
		reply.NextPageToken = c.Signer.Seal(id, reply.GetNextPageToken())
	}
	return nil
}

func (c call) list(ctx context.Context, r *workflowservice.ListWorkflowExecutionsRequest) error {
	if c.caller.SeesAll() {
		return c.forward(ctx, r)
	}
	// A query that closes the bracket below could probe others' workflows through the page token.
	if !balanced(r.GetQuery()) {
		return apierror.Invalid("the query's brackets or quotes do not match, or it has a comment")
	}
	own := proto.CloneOf(r)
	own.Query = temporal.Equals(signals.AttrSubmitter, c.caller.Name)
	if strings.TrimSpace(r.GetQuery()) != "" {
		own.Query += " AND (" + r.GetQuery() + ")"
	}
	if err := c.forward(ctx, own); err != nil {
		return err
	}
	reply := c.reply.(*workflowservice.ListWorkflowExecutionsResponse)
	reply.Executions = slices.DeleteFunc(reply.Executions, func(info *workflowpb.WorkflowExecutionInfo) bool { return !c.owns(info) })
	return nil
}

// balanced reports whether a query stays inside any brackets put around it.
func balanced(query string) bool {
	depth, quote := 0, byte(0)
	for i := 0; i < len(query) && depth >= 0; i++ {
		switch ch := query[i]; {
		case quote != 0 && quote != '`' && ch == '\\':
			i++
		case quote != 0:
			if ch == quote {
				quote = 0
			}
		case ch == '\'' || ch == '"' || ch == '`':
			quote = ch
		case ch == '(':
			depth++
		case ch == ')':
			depth--
		case ch == '#' || ch == '/' || ch == ';' || strings.HasPrefix(query[i:], "--"):
			return false
		}
	}
	return depth == 0 && quote == 0
}
