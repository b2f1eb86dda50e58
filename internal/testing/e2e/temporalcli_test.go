package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestTheDocumentedTemporalCommands(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "temporal")
	w := newWorld(t, "", "")
	page, err := os.ReadFile("../../../docs/temporal.md")
	require.NoError(t, err)
	steps, _, err := code.ReadReply(string(page), []string{"sh"})
	require.NoError(t, err)
	require.Len(t, steps, 4)
	shell := func(script string, env ...string) (string, error) {
		cmd := exec.CommandContext(w.ctx, "sh", "-ec", script)
		cmd.Env = append(append(os.Environ(), "DATA="+string(w.dir), "TEMPORAL_TLS=false", "TEMPORAL_ADDRESS="+w.server().TemporalAddress), env...)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	step := func(n int, env ...string) string {
		output, err := shell(steps[n].Code, env...)
		require.NoError(t, err, output)
		return output
	}

	step(0)
	testenv.Eventually(t, "both are listed as pending", func() bool {
		pending, _, _ := w.overseer.List(w.ctx, client.Filter{Status: signals.Pending}, 10)
		return len(pending) == 2
	})
	shown := step(1)
	assert.Regexp(t, `(?s)risky.*hello.*print\(6 \* 7\).*Network: none`, shown)
	digest := regexp.MustCompile(`\{\s+"digest": "([0-9a-f]{64})",\s+"reason": ""\s+\}`).FindStringSubmatch(shown)
	require.NotNil(t, digest, shown)

	refused, err := shell(steps[2].Code, "DIGEST="+digest[1], "TEMPORAL_API_KEY="+w.token(auth.Orchestrator))
	assert.Error(t, err)
	assert.Contains(t, refused, "may not approve")
	step(2, "DIGEST="+digest[1][:12], "TEMPORAL_API_KEY="+w.token(auth.Overseer))

	var result struct{ Result signals.Block }
	require.NoError(t, json.Unmarshal([]byte(step(3)), &result))
	overseer, err := w.overseer.Me(w.ctx)
	require.NoError(t, err)
	assert.Equal(t, []any{signals.Succeeded, "42\n", overseer.Name}, []any{result.Result.Status, result.Result.Stdout, result.Result.DecidedBy})
	assert.Equal(t, "deletes the workspace", w.ends(signals.Block{ID: "risky"}, signals.Denied).DecisionReason)
}
