package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// TestManyBlocks fills the inbox beyond one page of a listing. It reports times, and asserts none.
func TestManyBlocks(t *testing.T) {
	testenv.Slow(t)
	count := 620
	if testenv.Long() {
		count = 10_000
	}
	w := newWorld(t, "max_pending = 20000", "")
	service, orchestrator := workflowservice.NewWorkflowServiceClient(w.door()), w.bearing(w.token(auth.Orchestrator))
	id := func(n int) string { return fmt.Sprintf("b%05d", n) }
	awaitPending := func(want int) {
		testenv.Eventually(t, fmt.Sprint(want, " are pending"), func() bool {
			_, pending, err := w.overseer.Inbox(w.ctx)
			return err == nil && pending == want
		})
	}
	const step = 310
	for n := range count {
		_, err := service.StartWorkflowExecution(orchestrator, &workflowservice.StartWorkflowExecutionRequest{
			WorkflowId: id(n), WorkflowType: &commonpb.WorkflowType{Name: signals.BlockWorkflow}, Input: temporal.Payloads(signals.Submission{Language: "sh", Code: "true"})})
		require.NoError(t, err)
		if (n+1)%step == 0 || n+1 == count {
			awaitPending(n + 1)
		}
	}
	browser := newHTTPBrowser(t)
	timed := func(what string, do func()) {
		start := time.Now()
		do()
		t.Logf("%s, with %d blocks: %s", what, count, time.Since(start).Round(time.Millisecond))
	}
	load := func(url string) func() {
		return func() {
			response, err := browser.Get(url)
			require.NoError(t, err)
			defer response.Body.Close()
			require.Equal(t, http.StatusOK, response.StatusCode)
		}
	}
	timed("the inbox, first", func() {
		address, code, _ := strings.Cut(w.loginLink(w.token(auth.Overseer)), "?")
		request, err := http.NewRequest(http.MethodPost, address, strings.NewReader(code))
		require.NoError(t, err)
		request.Header = http.Header{"Origin": {w.server().Address}, "Content-Type": {"application/x-www-form-urlencoded"}}
		response, err := browser.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	})
	timed("the inbox, again", load(w.server().Address+"/console/"))
	timed("the next block's page", load(w.server().Address+"/console/next"))

	for done := 0; done < count; {
		if done < 2*step {
			oldest, total, err := w.overseer.Inbox(w.ctx)
			require.NoError(t, err)
			shown := min(500, count-done)
			require.GreaterOrEqual(t, len(oldest), shown)
			assert.Equal(t, []any{count - done, id(done), id(done + shown - 1)}, []any{total, oldest[0].ID, oldest[shown-1].ID})
		}
		var group errgroup.Group
		group.SetLimit(4)
		// The first step is short, so that more than a page still waits after it.
		for end := min(done+min(done+100, step), count); done < end; done++ {
			block := id(done)
			group.Go(func() error { return w.orchestrator.Cancel(w.ctx, block) })
		}
		require.NoError(t, group.Wait())
		awaitPending(count - done)
	}
	testenv.Eventually(t, "each has a receipt", func() bool {
		return strings.Count(w.cli("audit", "log", "--all", "--json", "--since", "1d"), "\n") == count
	})
	timed("audit log", func() { w.cli("audit", "log") })
	timed("audit log, with a filter that matches nothing", func() { assert.Empty(t, w.cli("audit", "log", "--person", "nobody")) })
	timed("a search of the history", load(w.server().Address+"/console/history?q=absent"))
	timed("audit verify", func() { assert.Contains(t, w.cli("audit", "verify"), fmt.Sprint("Verified ", count, " receipts")) })
}
