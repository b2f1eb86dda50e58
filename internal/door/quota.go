package door

import (
	"context"
	"sync"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// quota keeps one submitter from burying the overseers. The zero value has counted nobody.
type quota struct {
	mu sync.Mutex
	// most is an upper bound on each submitter's unfinished blocks: the last count, plus those started since.
	most map[string]int
}

// admit refuses a submitter at its limit. It counts only when the bound reaches that limit.
func (c call) admit(ctx context.Context) error {
	q, name := &c.quota, c.caller.Name
	q.mu.Lock()
	defer q.mu.Unlock()
	if most, counted := q.most[name]; !counted || most >= c.MaxPending {
		count, err := c.service().CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{
			Namespace: c.Namespace, Query: temporal.Query(signals.BlockWorkflow, temporal.Equals(signals.AttrSubmitter, name), temporal.IsRunning),
		})
		if err != nil {
			return err
		} else if q.most == nil {
			q.most = map[string]int{}
		}
		if q.most[name] = int(count.GetCount()); q.most[name] >= c.MaxPending {
			return status.Errorf(codes.ResourceExhausted, "%s has %d unfinished blocks, and the limit is %d: wait for some to be decided, or cancel some", name, q.most[name], c.MaxPending)
		}
	}
	q.most[name]++
	return nil
}
