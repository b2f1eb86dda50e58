package e2e

import (
	"bufio"
	"cmp"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/countersign/countersign/examples/agent"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// pythonWith returns a Python that has the modules.
func pythonWith(t *testing.T, modules string) string {
	python := testenv.Tool(t, cmp.Or(os.Getenv("COUNTERSIGN_TEST_PYTHON"), "python3"))
	if exec.Command(python, "-c", "import "+modules).Run() != nil {
		testenv.Missing(t, python+" lacks one of "+modules+": .ci/run installs them")
	}
	return python
}

func TestThePythonClient(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	cmd := exec.Command(pythonWith(t, "build, hatchling, pydantic"), "-m", "unittest", "discover", "-s", "clients/python/tests")
	cmd.Dir, cmd.Env = "../../..", append(os.Environ(), "COUNTERSIGN_IMAGE="+testenv.Image(t))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `Ran [1-9]\d* tests`, string(output))
}

func TestTheOfficialMCPClient(t *testing.T) {
	t.Parallel()
	python, w := pythonWith(t, "mcp"), newWorld(t, "", "")
	cmd := exec.CommandContext(w.ctx, python, "testdata/mcp_client.py", "../../../docs/mcp.md", w.token(auth.Overseer))
	cmd.Env = w.command().Env
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, 1, w.runs("n"))
}

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

func TestMCPOverHTTPTakesOnlyAnOrchestratorsToken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	cmd := w.command("mcp", "--listen", "127.0.0.1:0")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	connect := func(token string) (*mcp.ClientSession, error) {
		transport := &mcp.StreamableClientTransport{Endpoint: strings.TrimSpace(url), HTTPClient: &http.Client{Transport: bearer(token)}}
		return mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(w.ctx, transport, nil)
	}
	for _, token := range []string{"", "unknown", w.token(auth.Overseer), w.newToken("both", auth.Orchestrator, auth.Overseer)} {
		_, err := connect(token)
		assert.Error(t, err)
	}
	session, err := connect(w.newToken("model", auth.Orchestrator))
	require.NoError(t, err)
	defer session.Close()
	result, err := session.CallTool(w.ctx, &mcp.CallToolParams{Name: "run_code", Arguments: map[string]string{"language": "sh", "code": "true"}})
	require.NoError(t, err)
	assert.False(t, result.IsError)
	assert.Equal(t, "model", w.awaitPending().SubmittedBy)
}

func TestAnOrchestratorThatIsAWorkflow(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	own := w.behindTheDoor() // it stands in for the orchestrator's own cluster
	countersign, err := starter.Dial(starter.Options{DataDir: string(w.dir), Token: w.token(auth.Orchestrator), Address: w.server().Address})
	require.NoError(t, err)
	defer countersign.Close()
	worker := agent.NewWorker(own, countersign)
	require.NoError(t, worker.Start())

	run, err := own.ExecuteWorkflow(w.ctx, sdk.StartWorkflowOptions{TaskQueue: "agents"}, agent.Agent, mark("n")+"echo 42")
	require.NoError(t, err)
	b := w.awaitPending()
	worker.Stop()
	w.approve(b)
	w.ends(b, signals.Succeeded)
	worker = agent.NewWorker(own, countersign)
	require.NoError(t, worker.Start())
	defer worker.Stop()
	var output string
	require.NoError(t, run.Get(w.ctx, &output))
	assert.Equal(t, []any{"42\n", 1}, []any{output, w.runs("n")})

	run, err = own.ExecuteWorkflow(w.ctx, sdk.StartWorkflowOptions{TaskQueue: "agents"}, agent.Agent, mark("n"))
	require.NoError(t, err)
	first := b.ID
	testenv.Eventually(t, "a second block is pending", func() bool { b = w.awaitPending(); return b.ID != first })
	require.NoError(t, own.CancelWorkflow(w.ctx, run.GetID(), ""))
	assert.True(t, temporal.IsCanceledError(run.Get(w.ctx, nil)))
	w.ends(b, signals.Cancelled)
	assert.NotContains(t, w.stored(), w.token(auth.Orchestrator))
}

func TestAWorkflowCancelledHalfWayThroughItsSubmission(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	own := w.behindTheDoor()
	countersign, err := starter.Dial(starter.Options{Token: w.token(auth.Orchestrator), Address: w.server().Address})
	require.NoError(t, err)
	defer countersign.Close()
	worker := agent.NewWorker(own, countersign)
	worker.RegisterWorkflow(starter.Execute)
	require.NoError(t, worker.Start())
	defer worker.Stop()

	request := starter.Request{Blocks: slices.Repeat([]starter.Code{{Language: "sh", Code: "true"}}, 20)}
	run, err := own.ExecuteWorkflow(w.ctx, sdk.StartWorkflowOptions{TaskQueue: "agents"}, starter.Execute, request)
	require.NoError(t, err)
	b := w.awaitPending()
	require.NoError(t, own.CancelWorkflow(w.ctx, run.GetID(), ""))
	assert.True(t, temporal.IsCanceledError(run.Get(w.ctx, nil)))
	assert.True(t, w.get(b).Status.Finished(), "no block of a cancelled workflow can still be approved")
}
