package service

import (
	"context"
	"encoding/base64"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
)

// MaxPage is the most rows in one page of a list.
const MaxPage = 500

// Page asks for part of a list. Token is empty for the first part, and otherwise is what the part before it gave.
type Page struct {
	Size  int
	Token string
}

var errBadPage = apierror.Invalid("page must be the next_page of an earlier answer: start again without it")

// list turns a page of Temporal's listing into rows, and returns the next page's token, if there is one. Running workflows
// come first, and then the latest to close. row reports false for one that is to be left out.
func list[T any](ctx context.Context, s *Service, query string, page Page, row func(*workflowpb.WorkflowExecutionInfo) (T, bool)) (rows []T, next string, err error) {
	token, err := base64.RawURLEncoding.DecodeString(page.Token)
	if err != nil {
		return nil, "", errBadPage
	}
	response, err := s.temporal.ListWorkflowExecutions(ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: int32(min(page.Size, MaxPage)), NextPageToken: token})
	if code := status.Code(err); len(token) > 0 && (code == codes.Internal || code == codes.Unknown) {
		return nil, "", errBadPage
	}
	rows = []T{}
	for _, info := range response.GetExecutions() {
		if value, wanted := row(info); wanted {
			rows = append(rows, value)
		}
	}
	return rows, base64.RawURLEncoding.EncodeToString(response.GetNextPageToken()), err
}
