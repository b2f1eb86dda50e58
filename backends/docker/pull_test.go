package docker

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// pullingEngine lacks every image until it has answered a pull with the given messages.
func pullingEngine(t *testing.T, messages string) (*Engine, *observer.ObservedLogs, *atomic.Int32) {
	t.Helper()
	t.Setenv("DOCKER_TLS", "")
	t.Setenv("DOCKER_TLS_VERIFY", "")
	pulls := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/_ping":
			w.Header().Set("Api-Version", "1.44")
		case strings.HasSuffix(r.URL.Path, "/images/create"):
			pulls.Add(1)
			_, _ = io.WriteString(w, messages)
		case pulls.Load() > 0:
			_, _ = io.WriteString(w, `{"Id": "sha256:1"}`)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	core, logs := observer.New(zap.InfoLevel)
	return NewEngine(Options{Address: "tcp://" + server.Listener.Addr().String(), Log: zap.New(core)}), logs, pulls
}

func TestAMissingImageIsPulledOnce(t *testing.T) {
	engine, logs, pulls := pullingEngine(t, `{"status": "Waiting"}
		{"id": "l", "status": "Downloading", "progressDetail": {"current": 1000, "total": 4000}}`)
	for range 2 {
		info, err := engine.ensureImage(t.Context(), "registry.test/a:1")
		require.NoError(t, err)
		require.Equal(t, "sha256:1", info.ID)
	}
	require.EqualValues(t, 1, pulls.Load())
	require.Equal(t, 1, logs.FilterMessage("pulling registry.test/a:1: 1kB of 4kB").Len())
}

func TestAFailedPullSaysWhatToDo(t *testing.T) {
	for messages, problem := range map[string]string{`{"errorDetail": {"message": "no space left"}}`: "no space left", `{"status": "Down`: "unexpected EOF"} {
		engine, _, _ := pullingEngine(t, messages)
		_, err := engine.ensureImage(t.Context(), "registry.test/a:1")
		require.ErrorContains(t, err, problem)
		require.ErrorContains(t, err, "docker pull")
	}
}
