package httpserver

import (
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

// watchedListener says when it has been closed, which is the first thing that a stop does.
type watchedListener struct {
	net.Listener
	closed chan struct{}
}

func (l watchedListener) Close() error {
	close(l.closed)
	return l.Listener.Close()
}

func TestARequestThatStopsTheServerIsStillAnswered(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener, arrived, stopped := watchedListener{inner, make(chan struct{})}, make(chan struct{}), make(chan error)
	stop := Serve(zap.NewNop(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-listener.closed
		_, _ = io.WriteString(w, "denied")
	}), nil, listener)
	go func() {
		<-arrived
		stopped <- stop()
	}()
	response, err := http.Get("http://" + listener.Addr().String())
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "denied", string(answer))
	assert.NoError(t, <-stopped)
}
