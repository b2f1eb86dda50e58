package door

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBalanced(t *testing.T) {
	for _, query := range []string{"", "a = 1", "(a = 1 OR (b = 2))", `a = ')' AND b = "("`, `a = 'it\'s'`, "a = 'it''s'", "`a)` = 1", "a = '-- /* # ;'"} {
		require.True(t, balanced(query), query)
	}
	for _, query := range []string{"(", ")", "a = 1) OR (b = 2", "a = '", `a = '\'`, `a = '\\') OR ('`, "`a\\`) OR (`b`", "a -- b", "a /* b */", "a # b", "a; b"} {
		require.False(t, balanced(query), query)
	}
}
