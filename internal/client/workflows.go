package client

import (
	"context"
	"iter"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/wire"
)

// Requests here name no namespace: the door fills in its own.

func execution(id string) *commonpb.WorkflowExecution {
	return &commonpb.WorkflowExecution{WorkflowId: id}
}

func (c *Client) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	if id == "" {
		return nil, wire.NotFound(id)
	}
	response, err := c.service.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Execution: execution(id)})
	return response.GetWorkflowExecutionInfo(), err
}

func (c *Client) signal(ctx context.Context, id, name string, payload any) error {
	_, err := c.service.SignalWorkflowExecution(ctx, &workflowservice.SignalWorkflowExecutionRequest{WorkflowExecution: execution(id), SignalName: name, Input: wire.Payloads(payload)})
	return err
}

// lastEvent waits for the latest run of a workflow to close, through restarts of the server.
func (c *Client) lastEvent(ctx context.Context, id string) (event *historypb.HistoryEvent, err error) {
	err = poll(ctx, func() (bool, error) {
		response, err := c.service.GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
			Execution: execution(id), WaitNewEvent: true, HistoryEventFilterType: enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT, SkipArchival: true,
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
	return response.GetExecutions(), response.GetNextPageToken(), err
}

// each yields the workflows that match a query: running ones first, and then the latest to close.
func (c *Client) each(ctx context.Context, query string) iter.Seq2[*workflowpb.WorkflowExecutionInfo, error] {
	return func(yield func(*workflowpb.WorkflowExecutionInfo, error) bool) {
		for token := []byte(nil); ; {
			infos, next, err := c.page(ctx, query, maxPage, token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, info := range infos {
				if !yield(info, nil) {
					return
				}
			}
			if token = next; len(token) == 0 {
				return
			}
		}
	}
}
