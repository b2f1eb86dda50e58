package sandbox

import (
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/guest/protocol"
)

// connect returns a sandbox whose guest gives those answers. It gives none where that returns nil.
func connect(t *testing.T, answer func(request protocol.Frame) *protocol.Frame) (s *Sandbox, guest net.Conn) {
	host, guest := net.Pipe()
	go func() {
		for frames := protocol.NewReader(guest); ; {
			request, err := frames.Next()
			if err != nil {
				return
			}
			reply := &protocol.Frame{}
			if request.Op != protocol.OpHello {
				reply = answer(request)
			}
			if reply != nil {
				// First an answer that was meant for an earlier worker, and a torn one.
				stale, _ := protocol.Frame{ID: request.ID - 1000, Error: &protocol.Error{Message: "stale"}}.Encode()
				reply.ID = request.ID
				line, _ := reply.Encode()
				_, _ = guest.Write(slices.Concat(stale, line[:len(line)/2], line))
			}
		}
	}()
	s, err := Connect(t.Context(), host, Settings{Commands: map[string][]string{"sh": {"sh"}}})
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s, guest
}

func TestOnlyTheGuestsOwnRefusalProvesThatABlockDidNotStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := Run{Block: "b", Language: "sh"}
		refusing, _ := connect(t, func(protocol.Frame) *protocol.Frame { return &protocol.Frame{Error: &protocol.Error{Message: "no"}} })
		require.ErrorIs(t, refusing.Start(t.Context(), run), ErrNotStarted)

		silent, guest := connect(t, func(protocol.Frame) *protocol.Frame { return nil })
		assert.Equal(t, ErrNoAnswer, silent.Start(t.Context(), run))
		time.AfterFunc(time.Second, func() { guest.Close() })
		assert.Equal(t, errDisconnected, silent.Start(t.Context(), run))
	})
}

func TestAnUploadThatFallsShortIsNeverPutInPlace(t *testing.T) {
	var operations []string
	s, _ := connect(t, func(request protocol.Frame) *protocol.Frame {
		operations = append(operations, request.Op)
		return &protocol.Frame{Body: []byte("{}")}
	})
	require.ErrorIs(t, s.Put(t.Context(), "f", 10, strings.NewReader("short")), ErrRefused)
	require.NoError(t, s.Put(t.Context(), "f", 5, strings.NewReader("whole")))
	assert.Equal(t, []string{protocol.OpCreate, protocol.OpClose, protocol.OpCreate, protocol.OpWrite, protocol.OpFinish, protocol.OpClose}, operations)
}
