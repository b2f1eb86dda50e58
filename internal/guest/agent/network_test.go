//go:build linux

package agent

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuestionName(t *testing.T) {
	const typeAndClass = "\x00\x01\x00\x01"
	header := strings.Repeat("\x00", 12)
	query := header + "\x01A\x04test\x00" + typeAndClass
	name, end, err := questionName([]byte(query + "more records"))
	require.NoError(t, err)
	require.Equal(t, "a.test", name)
	require.Equal(t, len(query), end)

	bad := []string{header + "\xc0\x0c" + typeAndClass, header + strings.Repeat("\x01a", 200) + "\x00" + typeAndClass}
	for n := range len(query) {
		bad = append(bad, query[:n])
	}
	for _, packet := range bad {
		_, _, err := questionName([]byte(packet))
		require.Error(t, err, "%q", packet)
	}
}
