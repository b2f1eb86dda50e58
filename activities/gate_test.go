package activities

import (
	"crypto/ed25519"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/fake"
	"github.com/countersign/countersign/signals"
)

// gateTest is a host with a fake backend, and a block that ann has approved for it.
type gateTest struct {
	operation
	signer *signature.Signer
	info   activity.Info
	in     payload.ExecuteInput
}

func newGateTest(t *testing.T) *gateTest {
	dir := datadir.Dir(t.TempDir())
	hostLedger, err := ledger.Open(dir.Path(ledger.File))
	require.NoError(t, err)
	settings, err := config.Parse("[profiles.other]", "", "")
	require.NoError(t, err)
	host, err := runner.New(session.Options{Dir: dir, Ledger: hostLedger, Cluster: new(fake.Cluster), Secrets: new(secret.Set), Log: zap.NewNop()},
		session.Settings{Config: settings, Backends: map[string]backends.Backend{signals.DefaultProfile: new(fake.Backend)}}, false)
	require.NoError(t, err)
	t.Cleanup(func() {
		host.Close()
		require.NoError(t, hostLedger.Close())
	})
	g := &gateTest{operation: operation{&OnHost{Host: host, Keys: auth.KeyFile(dir.Path(auth.PublicKeysFile))}, host.Begin()}}
	g.signer, err = auth.LoadSigner(string(dir))
	require.NoError(t, err)
	g.info = activity.Info{Namespace: "n", WorkflowType: &workflow.Type{Name: signals.BlockWorkflow}, WorkflowExecution: workflow.Execution{ID: "b", RunID: "run"}}
	shown := settings.Profiles[signals.DefaultProfile].Sandbox("image")
	g.in = payload.ExecuteInput{Run: "run", Submitter: "agent", Language: "sh", Code: "true", Session: "s", TimeoutSeconds: 5, Profile: shown.Profile, ImageID: "image", Settings: shown.Settings}
	g.in.Approval.Digest = signals.Digest(signals.Block{ID: "b", Host: host.ID(), Language: "sh", Code: "true", Session: "s", TimeoutSeconds: 5, Sandbox: &shown})
	g.sign(signals.Approve, "ann")
	return g
}

func (g *gateTest) sign(signal, by string) {
	g.in.Approval.Signature = g.signer.Sign(by, g.in.Approval.Statement(signal, payload.Subject{Namespace: "n", Block: "b", Run: "run", Submitter: "agent"}))
}

func TestTheGateAllowsOnlyWhatWasApproved(t *testing.T) {
	g := newGateTest(t)
	sandbox, err := g.gate(g.info, g.in)
	require.NoError(t, err)
	assert.Equal(t, "image", sandbox.ImageID)

	const invalid, otherCode = "approval is not valid", "for other code"
	for name, c := range map[string]struct {
		change func(*gateTest)
		want   string
	}{
		"no workflow":       {func(g *gateTest) { g.info.WorkflowType = nil }, "not scheduled by a block"},
		"another workflow":  {func(g *gateTest) { g.info.WorkflowType.Name = "Other" }, "not scheduled by a block"},
		"a reset":           {func(g *gateTest) { g.info.WorkflowExecution.RunID = "reset" }, "was reset"},
		"another run":       {func(g *gateTest) { g.info.WorkflowExecution.RunID, g.in.Run = "later", "later" }, invalid},
		"another block":     {func(g *gateTest) { g.info.WorkflowExecution.ID = "c" }, invalid},
		"another namespace": {func(g *gateTest) { g.info.Namespace = "m" }, invalid},
		"another submitter": {func(g *gateTest) { g.in.Submitter = "other" }, invalid},
		"no signature":      {func(g *gateTest) { g.in.Approval.Signature = nil }, invalid},
		"a denial":          {func(g *gateTest) { g.sign(signals.Deny, "ann") }, invalid},
		"a stranger's key": {func(g *gateTest) {
			g.signer = signature.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
			g.sign(signals.Approve, "ann")
		}, invalid},
		"its own submitter":  {func(g *gateTest) { g.sign(signals.Approve, "agent") }, "its own submitter"},
		"other code":         {func(g *gateTest) { g.in.Code += " " }, otherCode},
		"another language":   {func(g *gateTest) { g.in.Language = "bash" }, otherCode},
		"a file name":        {func(g *gateTest) { g.in.Filename = "a.sh" }, otherCode},
		"another session":    {func(g *gateTest) { g.in.Session = "" }, otherCode},
		"a longer limit":     {func(g *gateTest) { g.in.TimeoutSeconds++ }, otherCode},
		"another image":      {func(g *gateTest) { g.in.ImageID = "other" }, otherCode},
		"another profile":    {func(g *gateTest) { g.in.Profile = "other" }, otherCode},
		"an unknown profile": {func(g *gateTest) { g.in.Profile = "gone" }, "no longer configured"},
		"another host":       {func(g *gateTest) { g.host = newGateTest(t).host }, otherCode},
		"a changed profile":  {func(g *gateTest) { g.host.Config.Profiles[g.in.Profile].Egress = []string{"a.test:443"} }, "profile has changed"},
	} {
		g := newGateTest(t)
		c.change(g)
		_, err := g.gate(g.info, g.in)
		assert.ErrorContains(t, err, c.want, name)
	}
}

// Temporal's test environment gives each activity a caller that is no block's first run.
func TestAResetIsNeverSentBackToWait(t *testing.T) {
	for name, input := range map[string]any{
		payload.Execute: newGateTest(t).in, payload.AwaitTurn: payload.TurnInput{Run: "run"}, payload.Collect: payload.CollectInput{Run: "run", Requeue: true},
	} {
		env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
		newGateTest(t).Register(env)
		value, err := env.ExecuteActivity(name, input)
		require.NoError(t, err)
		var result payload.Result
		require.NoError(t, value.Get(&result))
		assert.Equal(t, []any{signals.Escalated, signals.CauseGateRefused}, []any{result.Status, result.Cause}, name)
	}
}

func TestTheGateCountsPeople(t *testing.T) {
	const tooFew = "lacks the approvals"
	for name, c := range map[string]struct {
		first  string
		change func(*payload.Decision)
		want   string
	}{
		"two people":         {"bo", nil, ""},
		"one person":         {"", nil, tooFew},
		"one person twice":   {"Ann", nil, tooFew},
		"someone not listed": {"zed", nil, tooFew},
		"the submitter":      {"agent", nil, "its own submitter"},
		"a forged name":      {"zed", func(d *payload.Decision) { d.Signature.Name = "bo" }, "not valid"},
		"no signature":       {"bo", func(d *payload.Decision) { d.Signature = nil }, "not valid"},
	} {
		g := newGateTest(t)
		profile := g.host.Config.Profiles[g.in.Profile]
		profile.Approvers, profile.Approvals = []string{"ann", "bo", "agent"}, new(2)
		if c.first != "" {
			g.sign(signals.Approve, c.first)
			g.in.EarlierApprovals = []payload.Decision{g.in.Approval}
			g.sign(signals.Approve, "ann")
		}
		if c.change != nil {
			c.change(&g.in.EarlierApprovals[0])
		}
		if _, err := g.gate(g.info, g.in); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}
	}

	g := newGateTest(t)
	digest := g.in.Approval.Digest
	g.in.Approval.Digest = "from before an upload"
	g.sign(signals.Approve, "bo")
	g.in.EarlierApprovals, g.in.Approval.Digest = []payload.Decision{g.in.Approval}, digest
	g.sign(signals.Approve, "ann")
	_, err := g.gate(g.info, g.in)
	assert.ErrorContains(t, err, "different digests")
}
