package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// chat stands in for the services that take notifications. Each has a path of its own.
type chat struct {
	*httptest.Server
	t        *testing.T
	mu       sync.Mutex
	down     bool
	refused  int
	messages []chatMessage
}

type chatMessage struct {
	path, body string
	header     http.Header
}

func newChat(t *testing.T) *chat {
	c := &chat{t: t}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.down {
			c.refused++
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		c.messages = append(c.messages, chatMessage{r.URL.Path, string(body), r.Header})
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *chat) setDown(down bool) (refused int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.down = down
	return c.refused
}

func (c *chat) holding(path, text string) []chatMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.messages), func(m chatMessage) bool { return !strings.HasPrefix(m.path, path) || !strings.Contains(m.body, text) })
}

func (c *chat) await(path, text string) chatMessage {
	c.t.Helper()
	testenv.Eventually(c.t, path+" is told "+text, func() bool { return len(c.holding(path, text)) > 0 })
	return c.holding(path, text)[0]
}

func TestNotifications(t *testing.T) {
	t.Parallel()
	const secret, base = "a secret of some length", "https://countersign.test:8240"
	c, files := newChat(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(files, "secret"), []byte(secret), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(files, "url"), []byte(c.URL+"/slack/T0KEN\n"), 0o600))
	w := newWorld(t, fmt.Sprintf(`public_url = %[1]q
notify = [
  { format = "slack", url_file = "%[2]s/url" },
  { format = "teams", url = "%[3]s/teams" },
  { format = "ntfy", url = "%[3]s/ntfy", remind_after = "2s" },
  { format = "json", url = "%[3]s/json", secret_file = "%[2]s/secret" },
  { format = "ntfy", url = "%[3]s/elsewhere", profiles = ["other"] },
  { format = "ntfy", url = "%[3]s/serious", events = ["alert"] },
]`, base, files, c.URL), "")
	assert.Equal(t, 6, strings.Count(w.cli("notify", "test"), "ok "))

	request := one("sh", "# filename: canary.sh\necho canary", "canary")
	request.Origin, request.Key = "canary", "canary"
	request.Blocks = append(request.Blocks, code.Block{Language: "sh", Code: "true"}, code.Block{Language: "sh", Code: "true"})
	first := w.submitAs(w.orchestrator, request)[0]
	link, sentence := base+"/console/blocks/"+first.ID, "Block "+first.ID+", in a reply of 3 blocks, from orchestrator awaits approval."

	assert.JSONEq(t, fmt.Sprintf(`{"text": "%s\n<%s|Open the console>", "unfurl_links": false, "unfurl_media": false}`, sentence, link), c.await("/slack", first.ID).body)
	assert.JSONEq(t, fmt.Sprintf(`{"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": {
		"type": "AdaptiveCard", "version": "1.2", "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": %q}]}],
		"actions": [{"type": "Action.OpenUrl", "title": "Open the console", "url": %q}]}}]}`, sentence, link), c.await("/teams", first.ID).body)
	ntfy := c.await("/ntfy", first.ID)
	assert.Equal(t, []string{sentence, link}, []string{ntfy.body, ntfy.header.Get("X-Click")})
	signed := c.await("/json", first.ID)
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(signed.header.Get("Countersign-Timestamp") + "." + signed.body))
	assert.Equal(t, fmt.Sprintf("sha256=%x", mac.Sum(nil)), signed.header.Get("Countersign-Signature"))
	assert.True(t, json.Valid([]byte(signed.body)))
	c.await("/ntfy", "Reminder: block "+first.ID)

	// A burst while the service is down, and then a kill. Nothing is lost, and nothing is told twice.
	c.setDown(true)
	var burst []signals.Block
	for range 12 {
		burst = append(burst, w.submit("sh", "echo canary", ""))
	}
	testenv.Eventually(t, "a message is refused", func() bool { return c.setDown(true) > 0 })
	_, err := w.command("notify", "test").Output()
	require.Error(t, err)
	w.crash()
	c.setDown(false)
	w.start()
	assert.Contains(t, c.await("/slack", burst[0].ID).body, "And 2 more.")

	// With Temporal's own tools, an agent chooses its block's ID too.
	_, err = workflowservice.NewWorkflowServiceClient(w.door()).StartWorkflowExecution(w.bearing(w.token(auth.Orchestrator)), &workflowservice.StartWorkflowExecutionRequest{
		WorkflowId: "canary.test", WorkflowType: &commonpb.WorkflowType{Name: signals.BlockWorkflow}, Input: temporal.Payloads(signals.Submission{Language: "sh", Code: "true"}),
	})
	require.NoError(t, err)
	assert.Contains(t, c.await("/slack", "A block from orchestrator").body, base+"/console/runs/")
	require.NoError(t, w.overseer.Deny(w.ctx, "canary.test", "canary"))
	c.await("/slack", "Alert: denied")
	halted := w.run("python", "import socket; socket.gethostbyname('canary.test')", "", signals.Halted)
	c.await("/serious", "Alert: halted, on block "+halted.ID)

	assert.Len(t, c.holding("/slack", first.ID), 1)
	assert.Len(t, c.holding("/slack", burst[0].ID), 1)
	assert.Len(t, c.holding("/serious", ""), 2, "the test, and the halt")
	assert.Len(t, c.holding("/elsewhere", ""), 1, "the test")
	for _, m := range c.holding("/", "") {
		assert.NotContains(t, fmt.Sprint(m), "canary")
	}
	assert.NotContains(t, w.stored(), "T0KEN")
}
