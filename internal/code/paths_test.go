package code

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRunsAtStartup(t *testing.T) {
	const site = ".local/lib/python3.11/site-packages/"
	for _, name := range []string{site + "x.pth", site + "usercustomize.py", site + "sitecustomize/__init__.py", ".ipython/profile_default/startup/0.py"} {
		assert.True(t, RunsAtStartup(name, true), name)
	}
	assert.True(t, RunsAtStartup("sitecustomize.py", false))
	assert.False(t, RunsAtStartup("model.pth", false))
	assert.False(t, RunsAtStartup(site+"torch/weights.pth", true))
}
