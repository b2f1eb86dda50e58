//go:build linux

package agent

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAListenerOnTheHostIsNamed(t *testing.T) {
	assert.ErrorContains(t, explainWatchFailure(syscall.EBUSY), "WSL2's mirrored networking")
}
