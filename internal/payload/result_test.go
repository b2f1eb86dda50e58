package payload

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

func TestTheLargestBlockFitsAPayload(t *testing.T) {
	// JSON writes a control character as six bytes, and alternating streams give the longest order.
	var capture outcome.Capture
	for i := range 4*outcome.Keep + 10 {
		capture.Write(i%2, []byte{1})
	}
	text := strings.Repeat("\x01", signals.MaxText)
	s := State{
		Block: signals.Block{Origin: text, Reason: text, DecisionReason: text},
		Code:  bytes.Repeat([]byte{1}, signals.MaxCode), Output: capture.Output(),
	}
	for range outcome.MaxFiles {
		s.Block.Files = append(s.Block.Files, signals.File{Name: text[:64], SHA256: strings.Repeat("0", 64)})
	}
	size := func(value any) int {
		data, err := json.Marshal(value)
		require.NoError(t, err)
		return len(data)
	}
	const payloadLimit = 2 << 20
	require.Greater(t, size(s.Whole()), payloadLimit)
	require.Less(t, size(s), payloadLimit*3/4)
	require.Less(t, size(s.Abridged()), payloadLimit/4)
	require.True(t, s.Abridged().Abridged)
}

func TestAnOrdinaryBlockIsNotAbridged(t *testing.T) {
	s := State{Code: bytes.Repeat([]byte("a"), signals.MaxCode)}
	require.Equal(t, s.Whole(), s.Abridged())
}
