package server

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/testing/inprocess"
)

func TestMetricsCountFromTheIndexAndGiveNoZeroThatIsNotTrue(t *testing.T) {
	s := inprocess.Start(t)
	s.Submit(t, "1", "2")
	scrape := func() string {
		response := httptest.NewRecorder()
		newMetrics(s.Conn, new(fleet.Fleet)).Handler(s.Door.Tokens).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return response.Body.String()
	}
	assert.Contains(t, scrape(), "countersign_blocks{status=\"pending\"} 2\n")
	assert.Contains(t, scrape(), "countersign_temporal_visibility_calls_total 1\n")
	require.NoError(t, s.Conn.Close())
	assert.Contains(t, scrape(), "countersign_temporal_up 0\n")
	assert.NotContains(t, scrape(), "countersign_blocks{")
}

func TestOnlyLoopbackIsServedWithoutTLS(t *testing.T) {
	for refusal, o := range map[string]Options{
		"needs TLS":        {Listen: "0.0.0.0:0"},
		"only on loopback": {Listen: "0.0.0.0:0", AllowUnsandboxed: true},
		"is not host:port": {Listen: "127.0.0.1:0", TemporalListen: "7233"},
		"go together":      {TLSCert: "cert.pem"},
	} {
		_, err := listen(o)
		assert.ErrorContains(t, err, refusal)
	}
}
