package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	sdk "go.temporal.io/sdk/client"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// offline runs an audit command on a text, with the public keys and nothing else.
func (w *world) offline(text string, args ...string) (string, error) {
	dir := w.t.TempDir()
	keys, err := os.ReadFile(w.dir.Path("keys", "public.pem"))
	require.NoError(w.t, err)
	require.NoError(w.t, os.WriteFile(filepath.Join(dir, "keys.pem"), keys, 0o600))
	require.NoError(w.t, os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600))
	cmd := exec.Command("countersign", append([]string{"audit", args[0], "file", "--keys", "keys.pem", "--data", "none"}, args[1:]...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// inPayloads replaces text inside each of an export's payloads, as a careful forger would.
func inPayloads(export string, pairs ...string) string {
	return regexp.MustCompile(`"data":"[^"]*"`).ReplaceAllStringFunc(export, func(field string) string {
		data, _ := base64.StdEncoding.DecodeString(field[len(`"data":"`) : len(field)-1])
		return `"data":"` + base64.StdEncoding.EncodeToString([]byte(strings.NewReplacer(pairs...).Replace(string(data)))) + `"`
	})
}

func TestAnAuditorCanProveWhatRan(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	approver := w.dial(w.newToken("approver", auth.Overseer))
	w.cli("session", "open", "s")
	_, err := w.operator.PutFile(w.ctx, "s", "in", 4, strings.NewReader("data"))
	require.NoError(t, err)
	b := w.submit("sh", mark("n")+"printf chart > chart.png; echo $((111 * 9)); exit 7", "s")
	require.NoError(t, approver.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}))
	w.ends(b, signals.Failed)
	denied, terminated, reset := w.submit("sh", "true", ""), w.submit("sh", "true", ""), w.run("sh", "true", "", signals.Succeeded)
	require.NoError(t, w.overseer.Deny(w.ctx, denied.ID, "no"))
	w.ends(denied, signals.Denied)
	admin := w.behindTheDoor()
	require.NoError(t, admin.TerminateWorkflow(w.ctx, terminated.ID, "", "a test"))
	require.NoError(t, w.reset(admin, reset.ID, 4))
	w.ends(reset, signals.Escalated)
	invalid := w.submit("mermaid", "graph", "")
	testenv.Eventually(t, "each has a receipt", func() bool { return strings.Count(w.cli("audit", "log", "--json"), "\n") == 6 })

	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	for _, filter := range [][]string{{"--sha256", hash("chart")}, {"--sha256", hash("data")}, {"--person", "approver"}, {"--session", "s", "--since", "1h"}, {"--status", "failed"}} {
		var r audit.Receipt
		require.NoError(t, json.Unmarshal([]byte(w.cli(append([]string{"audit", "log", "--json"}, filter...)...)), &r), filter)
		assert.Equal(t, []any{b.ID, "approver", hash(b.Code), hash("999\n"), 7, b.Sandbox.ImageID}, []any{r.ID, r.Approval.Signature.Name, r.CodeSHA256, r.StdoutSHA256, *r.ExitCode, r.Sandbox.ImageID})
	}
	assert.Empty(t, w.cli("audit", "log", "--until", "1h"))

	// Temporal forgets the block, as it does when its retention ends.
	_, err = admin.WorkflowService().DeleteWorkflowExecution(w.ctx, &workflowservice.DeleteWorkflowExecutionRequest{Namespace: embedded.Namespace, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: b.ID}})
	require.NoError(t, err)
	testenv.Eventually(t, "the history is gone", func() bool {
		_, err := admin.DescribeWorkflowExecution(w.ctx, b.ID, "")
		return err != nil
	})
	export, chain := w.cli("audit", "export", b.ID), w.cli("audit", "log", "--all", "--json")
	var verified struct{ Head string }
	require.NoError(t, json.Unmarshal([]byte(w.cli("audit", "verify", "--json")), &verified))
	require.NoError(t, w.stop(syscall.SIGTERM))

	history, err := sdk.HistoryFromJSON(strings.NewReader(export), sdk.HistoryJSONOptions{})
	require.NoError(t, err, "Temporal's own tools read an export")
	assert.NotEmpty(t, history.GetEvents())
	timeline, err := w.offline(export, "replay")
	require.NoError(t, err, timeline)
	assert.Regexp(t, "(?s)submitted by orchestrator.*approved by approver.*code 7.*finished as failed.*Verified", timeline)
	for _, other := range []signals.Block{denied, terminated, reset, invalid} {
		output, err := w.offline(w.cli("audit", "export", other.ID), "replay")
		assert.NoError(t, err, output)
	}
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for says, forged := range map[string]string{
		"event 1: the submission and its code":       inPayloads(export, "111 * 9", "111 * 8"),
		"executed without a valid approval":          inPayloads(export, `"approver"`, `"innocent"`),
		"exit_code is 0 in the history, and 7":       inPayloads(export, `"exit_code":7`, `"exit_code":0`),
		"(ActivityTaskCompleted) is not the one":     inPayloads(export, encoded("999\n"), encoded("888\n"), `999\n`, `888\n`),
		"added, removed or renamed":                  strings.Replace(export, `"decided_by":"approver"`, `"decided_by":"approver","note":"fine"`, 1),
		"stands twice":                               strings.Replace(export, `"decided_by":"approver"`, `"decided_by":"innocent","Decided_By":"approver"`, 1),
		"keys other than":                            strings.Replace(export, `{"events":`, `{"events":[],"Events":`, 1),
		"disagree on the output":                     inPayloads(export, `999\n`, `888\n`),
		"(block " + b.ID + ") was changed or forged": strings.Replace(export, `"decided_by":"approver"`, `"decided_by":"innocent"`, 1),
	} {
		for _, command := range []string{"replay", "verify"} {
			output, err := w.offline(forged, command)
			assert.Error(t, err, says)
			assert.Contains(t, output, says)
		}
	}
	assert.Equal(t, 1, w.runs("n"), "replay never runs a block")

	output, err := w.offline(chain, "verify", "--head", verified.Head)
	require.NoError(t, err, output)
	lines := slices.Collect(strings.Lines(chain))
	for says, forged := range map[string][]string{
		"where receipt 2 should":         slices.Concat(lines[:1], lines[2:]),
		"where receipt 3 should":         slices.Concat(lines[:2], lines[3:4], lines[2:3], lines[4:]),
		"does not pass through the head": lines[:5],
	} {
		output, err := w.offline(strings.Join(forged, ""), "verify", "--head", verified.Head)
		assert.Error(t, err, says)
		assert.Contains(t, output, says)
	}

	_, err = w.offline(chain, "verify", "--head", "")
	assert.Error(t, err, "an empty head must not turn the check off")

	assert.Error(t, w.command("audit", "prune", "--until", "2999-01-01").Run())
	assert.Contains(t, w.cli("audit", "prune", "--until", "1ms"), "6 blocks")
	refusal, _ := w.command("audit", "export", b.ID).CombinedOutput()
	assert.Contains(t, string(refusal), "was pruned")
	assert.Contains(t, w.cli("audit", "verify", "--head", verified.Head), "Verified 6 receipts")
}
