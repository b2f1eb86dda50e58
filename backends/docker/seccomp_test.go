package docker

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The engine lets these calls through only for the guest to refuse. The guest's own tests show that it does.
func TestEveryWatchedCallIsOneThatTheGuestRefuses(t *testing.T) {
	source, err := os.ReadFile("../../internal/guest/agent/watch_test.go")
	require.NoError(t, err)
	var refused []string
	for _, match := range regexp.MustCompile(`\{"(\w+)", (?:sys|syscall\.SYS_)\w+\}`).FindAllSubmatch(source, -1) {
		refused = append(refused, string(match[1]))
	}
	require.ElementsMatch(t, refused, strings.Fields(watchedCalls))
	for _, name := range refused {
		require.NotContains(t, strings.Fields(ordinaryCalls), name)
	}
}
