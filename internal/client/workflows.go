package client

import (
	"context"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/temporal"
)

// Requests here name no namespace: the door fills in its own.

func execution(id string) *commonpb.WorkflowExecution {
	return &commonpb.WorkflowExecution{WorkflowId: strings.ToValidUTF8(id, "\ufffd")}
}

func (c *Client) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	if id == "" {
		return nil, temporal.NotFound(id)
	}
	return c.describeRun(ctx, execution(id))
}

func (c *Client) describeRun(ctx context.Context, run *commonpb.WorkflowExecution) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := c.service.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Execution: run})
	return response.GetWorkflowExecutionInfo(), err
}

func (c *Client) signal(ctx context.Context, id, name string, payload any) error {
	_, err := c.service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{WorkflowExecution: execution(id), SignalName: name, Input: temporal.Payloads(payload)})
	return err
}

// lastEvent waits for a run of a workflow to close, through restarts of the server.
func (c *Client) lastEvent(ctx context.Context, run *commonpb.WorkflowExecution) (event *historypb.HistoryEvent, err error) {
	err = poll(ctx, func() (bool, error) {
		response, err := c.service.GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
			Execution: run, WaitNewEvent: true, HistoryEventFilterType: enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT, SkipArchival: true,
		})
		if events := response.GetHistory().GetEvents(); len(events) > 0 {
			event = events[len(events)-1]
		}
		return event != nil, err
	})
	return event, err
}

// maxPage is the most rows that one listing returns.
const maxPage = 500

func (c *Client) page(ctx context.Context, query string, size int, token []byte) ([]*workflowpb.WorkflowExecutionInfo, []byte, error) {
	response, err := c.service.ListWorkflowExecutions(ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: int32(min(size, maxPage)), NextPageToken: token})
	if code := status.Code(err); len(token) > 0 && (code == codes.Internal || code == codes.Unknown) {
		err = errorf(codes.InvalidArgument, "the page is not one that an earlier answer gave: start again without it")
	}
	return response.GetExecutions(), response.GetNextPageToken(), err
}

// pager returns up to size rows from a token on, and the token of the next page, if any.
type pager[T any] func(size int, token []byte) (rows []T, next []byte, err error)

// rows is page, with each workflow turned into a row. Running workflows come first, and then the latest to close.
func rows[T any](ctx context.Context, c *Client, query string, row func(*workflowpb.WorkflowExecutionInfo) T) pager[T] {
	return func(size int, token []byte) ([]T, []byte, error) {
		infos, next, err := c.page(ctx, query, size, token)
		found := make([]T, len(infos))
		for i, info := range infos {
			found[i] = row(info)
		}
		return found, next, err
	}
}

// upTo reads pages until it has limit rows, or there are no more.
func (page pager[T]) upTo(limit int) ([]T, error) {
	all := []T{}
	for token := []byte(nil); ; {
		found, next, err := page(limit-len(all), token)
		if all, token = append(all, found...), next; err != nil || len(token) == 0 || len(all) >= limit {
			return all, err
		}
	}
}
