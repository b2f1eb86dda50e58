package runner

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/secret"
)

func TestNoBoundaryInLiveOutputLeaksASecret(t *testing.T) {
	var secrets secret.Set
	secrets.Add("a client secret")
	text := "start " + secret.NewToken() + " and a client secret, a clue\n"
	for step := 1; step <= len(text); step++ {
		got := ""
		for written := step; written < len(text)+step; written += step {
			// One byte at a time, between writes to the other stream.
			var chunks []outcome.Chunk
			for at := len(got); at < min(written, len(text)); at++ {
				chunks = append(chunks, outcome.Chunk{Offset: int64(at), Data: []byte{text[at]}}, outcome.Chunk{Stream: outcome.Stderr, Offset: int64(at), Data: []byte("!")})
			}
			for _, c := range maskChunks(&secrets, chunks, [2]int64{int64(len(got)), int64(len(got))}) {
				if c.Stream == outcome.Stdout {
					require.EqualValues(t, len(got), c.Offset)
					got += string(c.Data)
				}
			}
		}
		assert.Equal(t, secrets.String(text), got, "steps of %d", step)
	}
}

func TestASecretCutByDroppedOutputIsMasked(t *testing.T) {
	token := secret.NewToken()
	got := maskChunks(nil, []outcome.Chunk{{Data: []byte("a " + token[:30])}, {Offset: 1 << 20, Data: []byte(token[20:] + " z\n")}}, [2]int64{})
	require.Len(t, got, 2)
	assert.Equal(t, "a ", string(got[0].Data))
	assert.Equal(t, strings.Repeat("*", 32)+" z\n", string(got[1].Data))
}
