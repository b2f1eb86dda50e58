package egress

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAReplySaysThatItsConnectionEnds(t *testing.T) {
	const interim, status, rest = "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 200 OK\r\n", "Content-Length: 14\r\n\r\nConnection: x\n"
	for _, header := range []string{"", "connection: keep-alive\r\nKeep-Alive: timeout=5\r\n"} {
		var got strings.Builder
		relayReply(&got, strings.NewReader(interim+status+header+rest), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		assert.Equal(t, interim+status+"Connection: close\r\n"+rest, got.String())
	}
}
