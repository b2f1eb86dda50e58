package console

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/signals"
)

func TestTheInboxShowsCodeAsTextAndADecisionLeadsToTheNextBlock(t *testing.T) {
	s := inprocess.Start(t)
	c := &Console{Provider: func() *config.OIDC { return nil }, Service: s.Service, Secrets: s.Door.Secrets, Log: zap.NewNop()}
	first, second := s.Submit(t, "echo '<script>1</script>'")[0], s.Submit(t, "true")[0]
	open := func(serve page, address string, form url.Values) *httptest.ResponseRecorder {
		request, response := httptest.NewRequestWithContext(s.Ann, http.MethodPost, address, nil), httptest.NewRecorder()
		request.PostForm = form
		request.SetPathValue("id", first.ID)
		request.SetPathValue("decision", signals.Approve)
		c.handle(serve).ServeHTTP(response, request)
		return response
	}
	inbox := open(c.showInbox, "/console/", nil).Body.String()
	assert.Contains(t, inbox, "&lt;script&gt;1")
	assert.NotContains(t, inbox, "<script>1")
	assert.NotContains(t, open(c.showInbox, "/console/?agent=another", nil).Body.String(), first.ID)

	assert.Equal(t, http.StatusConflict, open(c.decide, "/", url.Values{"digest": {first.Digest}, "shown": {"other files"}}).Code)
	decided := open(c.decide, "/", url.Values{"digest": {first.Digest}, "shown": {shown(first)}})
	require.Equal(t, http.StatusSeeOther, decided.Code)
	assert.Contains(t, open(c.next, decided.Header().Get("Location"), nil).Header().Get("Location"), "/console/blocks/"+second.ID)
	assert.NotContains(t, open(c.showInbox, "/console/", nil).Body.String(), first.ID)
	assert.Contains(t, open(c.servePulse, "/console/pulse", nil).Body.String(), `"pending":1`)
}
