package api

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/signals"
)

func TestRequestsAreTranslatedOrRefusedWithTheirCause(t *testing.T) {
	s := inprocess.Start(t)
	handler := (&API{Service: s.Service, Secrets: s.Door.Secrets, Logins: &auth.Logins{Tokens: s.Door.Tokens}, Log: zap.NewNop()}).Handler()
	token, err := s.Door.Tokens.Add("both", []auth.Role{auth.Orchestrator, auth.Auditor})
	require.NoError(t, err)
	for _, c := range []struct {
		request, body, release string
		status                 int
		answer                 string
	}{
		{"POST /v1/blocks", `{"id": "mine", "language": "sh", "code": "true"}`, "", 200, `"id":"mine"`},
		{"POST /v1/blocks", `{"id": "mine", "language": "sh", "code": "true"}`, signals.Release, 200, `"id":"mine"`},
		{"POST /v1/blocks", `{"id": "mine", "language": "sh", "code": "false"}`, "", 409, "other content"},
		{"POST /v1/blocks", `{"id": "session:s", "language": "sh", "code": "true"}`, "", 400, "is not valid"},
		{"POST /v1/blocks", `{"cod": "true"}`, "", 400, "unknown field"},
		{"POST /v1/blocks", `{"language": "sh", "code": "true"}`, "0", 409, "different releases"},
		{"GET /v1/inbox", "", "", 200, `"total":1`},
		{"POST /v1/blocks/mine/deny", "", "", 403, "needs the role overseer"},
		{"GET /v1/blocks/mine/output", "", "", 409, "is pending"},
		{"GET /v1/blocks/mine/output?stream=stdin", "", "", 400, "stdout or stderr"},
		{"GET /v1/entries?active_since=yesterday", "", "", 400, "must be a time"},
		{"GET /v1/entries?limit=501", "", "", 400, "from 1 to 500"},
		{"GET /v1/alerts?page=nonsense", "", "", 400, "next_page"},
		{"DELETE /v1/inbox", "", "", 405, "takes GET"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request, response := httptest.NewRequest(method, path, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set(signals.ReleaseHeader, c.release)
		handler.ServeHTTP(response, request)
		assert.Equal(t, c.status, response.Code, c)
		assert.Contains(t, response.Body.String(), c.answer, c)
	}
}
