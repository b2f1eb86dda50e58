package secret

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const password = "hunter2-hunter2-XYZ"

// token ends in the letter that a token starts with.
var token = tokenPrefix + strings.Repeat("0123456789ac", 4)

func holding(values ...string) *Set {
	s := &Set{}
	for _, value := range values {
		s.Add(value)
	}
	return s
}

func stars(s string) string { return strings.Repeat("*", len(s)) }

func TestMask(t *testing.T) {
	s := holding(password, "XYZ-overlap", "short")
	for _, hidden := range []string{token, NewToken(), password, password + "-overlap", token + token} {
		require.Equal(t, "é "+stars(hidden)+" z", s.String("é "+hidden+" z"))
		require.True(t, s.In(hidden))
	}
	for _, plain := range []string{"", "short", "cst_abc", token[len(tokenPrefix):]} {
		require.False(t, s.In(plain), plain)
	}
	require.Equal(t, stars(token), (*Set)(nil).String(token))
}

func TestPassingSecretsAgeOut(t *testing.T) {
	s := holding(password)
	for i := range maxSecrets + 1 {
		s.AddTemporary(fmt.Sprintf("access-%04d", i))
	}
	require.False(t, s.In("access-0000"))
	require.True(t, s.In("access-0001"))
	require.True(t, s.In(password))
}

func TestAStreamIsMaskedWhereverItIsSplit(t *testing.T) {
	s := holding(password)
	text := "a cs " + token + "\nhunt " + password + token + " end."
	for size := 1; size <= len(text); size++ {
		var shown, held []byte
		for from := 0; from < len(text); from += size {
			held = append(held, text[from:min(from+size, len(text))]...)
			s.Mask(held)
			ready := len(held) - s.Unfinished(held)
			shown, held = append(shown, held[:ready]...), held[ready:]
		}
		require.Equal(t, s.String(text), string(shown), "chunks of %d", size)
	}
}

func TestMaskCut(t *testing.T) {
	s := holding(password)
	for _, value := range []string{token, password} {
		for n := minPart; n < len(value); n++ {
			head, tail := []byte("x "+value[:n]), []byte(value[len(value)-n:]+" y")
			s.MaskCut(head, tail)
			require.Equal(t, "x "+stars(value[:n]), string(head))
			require.Equal(t, stars(value[:n])+" y", string(tail))
		}
	}
	head, tail := []byte("some music"), []byte("added text")
	s.MaskCut(head, tail)
	require.Equal(t, "some music, added text", string(head)+", "+string(tail))
}
