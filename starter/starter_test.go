package starter_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/inprocess"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// dial returns a client that reaches the door over the network, and a function that stops the server.
func dial(t *testing.T, s *inprocess.Server) (c *starter.Client, stop func()) {
	token, err := s.Door.Tokens.Add("remote", []auth.Role{auth.Orchestrator})
	require.NoError(t, err)
	server, err := s.Door.Server(s.Door.Tokens.Authenticate)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // Stop ends it
	t.Cleanup(server.Stop)
	c, err = starter.Dial(starter.Options{Address: listener.Addr().String(), Token: token, DataDir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c, server.Stop
}

func TestABatchIsChainedAndAKeyFindsItAgainOverTemporalsAPIAlone(t *testing.T) {
	s := inprocess.Start(t)
	c, _ := dial(t, s)
	request := starter.Request{Key: "k", Blocks: []starter.Code{{Language: "sh", Code: "1\r\n"}, {Language: "sh", Code: "2"}}}
	blocks, err := c.Submit(t.Context(), request)
	require.NoError(t, err)
	first := signals.NewID("remote", "k")
	assert.Equal(t, []string{first, "1\n", first + "-2", first, "batch-" + first}, []string{blocks[0].ID, blocks[0].Code, blocks[1].ID, blocks[1].After, blocks[1].Session})
	again, err := c.Submit(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, blocks, again)
	request.Blocks[1].Code = "other"
	_, err = c.Submit(t.Context(), request)
	require.ErrorContains(t, err, "with other content")

	_, err = s.Service.Deny(s.Ann, first, "")
	require.NoError(t, err)
	ended, err := c.Wait(t.Context(), first)
	require.NoError(t, err)
	assert.Equal(t, signals.Denied, ended.Status)
}

func TestAServerThatIsAwayIsNamedAsTheCause(t *testing.T) {
	c, stop := dial(t, inprocess.Start(t))
	_, err := c.Get(t.Context(), "absent")
	require.EqualError(t, err, "there is no block \"absent\": see `countersign list`")
	stop()
	_, err = c.Get(t.Context(), "absent")
	require.ErrorContains(t, err, "the server does not answer")
}
