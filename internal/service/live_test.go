package service

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

func TestNoChunkBoundaryBreaksACharacter(t *testing.T) {
	text := "Ж雪 and 🙂, a clue\n"
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		s := &streams{emit: func(p signals.Piece) { got.WriteString(p.Text) }}
		for at := 0; at < len(text); at += size {
			s.write(outcome.Chunk{Offset: int64(at), Data: []byte(text[at:min(at+size, len(text))])})
		}
		assert.Equal(t, text, got.String(), "chunks of %d", size)
		assert.EqualValues(t, len(text), s.sent[outcome.Stdout])
	}
}
