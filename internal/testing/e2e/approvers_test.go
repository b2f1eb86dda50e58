package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestTwoPeopleMustApprove(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "approvers = ['ann', 'bo', 'agent']\napprovals = 2")
	annToken, boToken := w.newToken("ann", auth.Overseer), w.newToken("bo", auth.Overseer)
	ann, cy, agent := w.dial(annToken), w.dial(w.newToken("cy", auth.Overseer)), w.dial(w.newToken("agent", auth.Orchestrator, auth.Overseer))
	approve := func(c *client.Client, b signals.Block) error {
		return c.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest})
	}
	block, later, denied := w.submitAs(agent, one("sh", mark("n"), "s"))[0], w.submit("sh", mark("later"), ""), w.submit("sh", mark("never"), "")
	for _, b := range []signals.Block{block, later, denied} {
		require.NoError(t, approve(ann, b))
		assert.Equal(t, []string{"ann"}, w.get(b).Approvers.ApprovedBy)
	}
	require.NoError(t, cy.Deny(w.ctx, denied.ID, "any overseer may deny"))
	w.ends(denied, signals.Denied)

	for token, advice := range map[string]string{annToken: "ann has approved the block already", boToken: "countersign approve " + block.ID} {
		show := w.command("show", block.ID)
		show.Env = append(show.Env, "COUNTERSIGN_TOKEN="+token)
		shown, err := show.CombinedOutput()
		require.NoError(t, err)
		assert.Regexp(t, "To run it: +"+advice, string(shown))
	}

	tryAllThatMustFail := func() {
		assert.ErrorContains(t, approve(ann, block), "approved the block already")
		assert.ErrorContains(t, approve(cy, block), "not one of this profile's approvers")
		assert.ErrorContains(t, approve(agent, block), "submitted the block")
		// Behind the door: ann's own signed approval again, and then with bo's name on it.
		admin := w.behindTheDoor()
		var signed payload.Decision
		for _, event := range w.history(admin, block.ID) {
			if signal := event.GetWorkflowExecutionSignaledEventAttributes(); signal.GetSignalName() == signals.Approve && signed.Signature == nil {
				require.NoError(t, json.Unmarshal(temporal.First(signal.GetInput()), &signed))
			}
		}
		require.NoError(t, admin.SignalWorkflow(w.ctx, block.ID, "", signals.Approve, signed))
		signed.Signature.Name = "bo"
		require.NoError(t, admin.SignalWorkflow(w.ctx, block.ID, "", signals.Approve, signed))
		now := w.get(block)
		assert.Equal(t, []any{signals.Pending, []string{"ann"}}, []any{now.Status, now.Approvers.ApprovedBy})
	}
	tryAllThatMustFail()
	w.crash()
	w.start()
	tryAllThatMustFail()
	assert.Zero(t, w.runs("n"))

	status, answer := w.call(loadSpec(t), boToken, "POST /v1/blocks/{id}/approve", "/v1/blocks/"+block.ID+"/approve", `{"digest": "`+block.Digest+`"}`)
	require.Equal(t, http.StatusOK, status, answer)
	assert.Equal(t, []string{"ann", "bo"}, w.ends(block, signals.Succeeded).Approvers.ApprovedBy)
	assert.Equal(t, 1, w.runs("n"))
	export := filepath.Join(t.TempDir(), "export.json")
	require.NoError(t, os.WriteFile(export, []byte(w.cli("audit", "export", block.ID)), 0o600))
	assert.Regexp(t, `(?s)approved by ann.*approved by bo.*scheduled to run`, w.cli("audit", "replay", export))
	assert.Regexp(t, `"approvals":\[\{.*"ann".*"bo"`, w.cli("audit", "log", "--person", "ann", "--session", "s", "--json"))
	assert.Regexp(t, `succeeded +agent +ann,bo `, w.cli("audit", "log"))

	// A new colleague ends nothing that waits, and ann's approval stands.
	w.crash()
	w.configure("", "approvers = ['ann', 'cy']\napprovals = 2")
	w.start()
	testenv.Eventually(t, "cy may approve", func() bool { return approve(cy, later) == nil })
	assert.Equal(t, []string{"ann", "cy"}, w.ends(later, signals.Succeeded).Approvers.ApprovedBy)
	assert.Zero(t, w.runs("never"))
}
