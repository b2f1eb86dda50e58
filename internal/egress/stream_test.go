package egress

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABlockThatSendsAndDoesNotReadPilesUpNoGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		block, toBlock := io.Pipe()
		s := stream{Reader: strings.NewReader("a body"), out: &lockedWriter{to: toBlock}}
		_, err := s.Write([]byte("an answer"))
		require.NoError(t, err)
		for range len("a body") {
			_, err := s.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		synctest.Wait() // which never returns while a goroutine waits for the lock

		answer := make([]byte, len("an answer"))
		_, err = io.ReadFull(block, answer)
		require.NoError(t, err)
		assert.Equal(t, "an answer", string(answer))
	})
}

func TestAPartOfAnAnswerDoesNotWaitForTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		block, toBlock := io.Pipe()
		out := &lockedWriter{to: toBlock}
		for _, part := range []string{"the head", "more"} {
			_, err := io.WriteString(out, part)
			require.NoError(t, err)
			got := make([]byte, len(part))
			_, err = io.ReadFull(block, got)
			require.NoError(t, err)
			assert.Equal(t, part, string(got))
		}
	})
}
