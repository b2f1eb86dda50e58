package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// model is an MCP client, with an overseer who approves all that it submits.
type model struct {
	*world
	session   *mcp.ClientSession
	approvals int
}

func (w *world) connectModel(flags ...string) *model {
	transport := &mcp.CommandTransport{Command: w.command(append([]string{"mcp"}, flags...)...)}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(w.ctx, transport, nil)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { session.Close() })
	return &model{world: w, session: session}
}

type arguments = map[string]any

// answer is a tool's result.
type answer struct {
	text   string
	images [][]byte
	failed bool
	json   []byte
}

func (m *model) call(tool string, given arguments) (a answer) {
	m.t.Helper()
	result, err := m.session.CallTool(m.ctx, &mcp.CallToolParams{Name: tool, Arguments: given})
	require.NoError(m.t, err)
	for _, content := range result.Content {
		if image, ok := content.(*mcp.ImageContent); ok {
			a.images = append(a.images, image.Data)
		} else {
			a.text += content.(*mcp.TextContent).Text
		}
	}
	a.failed = result.IsError
	a.json, _ = json.Marshal(result.StructuredContent)
	if block, ok := result.Meta["countersign/block"]; ok {
		a.json, _ = json.Marshal(block)
	}
	assert.False(m.t, len(a.images) > 0 && result.StructuredContent != nil, "some clients would drop the images")
	return a
}

func (m *model) runCode(language, code, session string) (signals.Block, answer) {
	m.t.Helper()
	var b signals.Block
	require.NoError(m.t, json.Unmarshal(m.call("run_code", arguments{"language": language, "code": code, "session": session}).json, &b))
	m.approve(m.awaitStatus(b, signals.Pending))
	m.approvals++
	a := m.call("wait_for_result", arguments{"id": b.ID, "wait_seconds": 50})
	return m.get(b), a
}

func TestACodingAgentFixesABug(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "orchestrator_downloads = true")
	repository := t.TempDir()
	git := func(stdin string, args ...string) {
		cmd := exec.Command(testenv.Tool(t, "git"), append([]string{"-c", "user.name=a", "-c", "user.email=a@example.test"}, args...)...)
		cmd.Dir, cmd.Stdin = repository, strings.NewReader(stdin)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	const buggy = "def mean(xs):\n    return sum(xs) / (len(xs) + 1)\n"
	for name, text := range map[string]string{"stats.py": buggy, "test_stats.py": "from stats import mean\ndef test(): assert mean([2, 4]) == 3\n", "run.sh": "pytest -q\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(repository, name), []byte(text), 0o755))
	}
	git("", "init", "-q")
	git("", "add", ".")
	git("", "commit", "-qm", "Start")
	_, err := w.orchestrator.OpenSession(w.ctx, "task", "")
	require.NoError(t, err)
	w.cli("files", "put", "task", repository, ".")

	m := w.connectModel("--wait", "50s")
	testenv.Eventually(t, "the session is listed", func() bool { return strings.Contains(m.call("list_sessions", nil).text, `"task"`) })
	assert.Regexp(t, `^\{"files":\[\{"name":"run.sh"`, m.call("list_files", arguments{"session": "task"}).text)
	assert.Equal(t, buggy, m.call("read_file", arguments{"session": "task", "path": "/workspace/stats.py"}).text)
	assert.Contains(t, m.call("read_file", arguments{"session": "task", "path": "./test_stats.py", "line": 2}).text, "assert mean")
	_, a := m.runCode("sh", "sed -i 's/(len(xs) + 1)/len(xs)/' stats.py && ./run.sh", "task")
	assert.Contains(t, a.text, "1 passed")
	chart, a := m.runCode("python", "import matplotlib.pyplot as plt\nfrom stats import mean\nplt.bar(['mean'], [mean([2, 4])])\nplt.show()", "task")
	require.Len(t, a.images, 1, a.text)
	assert.True(t, bytes.HasPrefix(a.images[0], []byte("\x89PNG")))
	_, a = m.runCode("sh", "git add -A && git commit -qm Fix && git format-patch -1 --stdout > fix.patch", "task")
	require.False(t, a.failed, a.text)
	patch := m.call("read_file", arguments{"session": "task", "path": "fix.patch"}).text
	assert.Contains(t, patch, "From: orchestrator")
	assert.Contains(t, patch, "1 file changed")
	git(patch, "am")
	assert.LessOrEqual(t, m.approvals, 4)

	saved := filepath.Join(t.TempDir(), "chart.png")
	w.cli("files", "get", chart.ID, "figure-1.png", saved)
	data, err := os.ReadFile(saved)
	require.NoError(t, err)
	assert.Equal(t, chart.Displays[0].Size, int64(len(data)))
	assert.NotContains(t, w.stored(), base64.StdEncoding.EncodeToString(data[:300]), "a figure stays out of history")
	_, _, err = w.dial(w.newToken("other", auth.Orchestrator)).GetDisplay(w.ctx, chart.ID, "figure-1.png")
	assert.Equal(t, codes.NotFound, status.Code(err))
}

func TestAModelIsToldWhatHappened(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", "", "")
	m := w.connectModel("--wait", "50s")
	assert.Contains(t, m.call("list_sessions", nil).text, "countersign serve", "it starts with no server, and says what to start")
	w.start()

	_, a := m.runCode("python", "from tqdm import tqdm\nfor n in tqdm(range(400), mininterval=0, miniters=1):\n    if n == 200: print('score=0.93')", "s")
	assert.Regexp(t, `Output:\nscore=0.93\n100%[^\n]*400/400[^\n]*\n$`, a.text)
	b, a := m.runCode("shell", "echo V=7 > v.env; source v.env; echo $V\nnohup sleep 999 >/dev/null 2>&1 &", "s")
	assert.Equal(t, []any{"bash", "7\n"}, []any{b.Language, b.Output})
	assert.Contains(t, b.Hints[0], "runs with bash")
	assert.Contains(t, a.text, "left running (1) were killed")
	_, a = m.runCode("python", "import polars", "s")
	assert.Regexp(t, `could not import polars.*operator.*installed packages are .*pandas`, a.text)

	a = m.call("run_code", arguments{"language": "python", "code": "%matplotlib inline\nprint(1)"})
	assert.Contains(t, a.text, "will probably fail", "before anyone has read it")
	assert.NotRegexp(t, `countersign (review|approve)`, a.text)

	b, a = m.runCode("python", "from PIL import Image\nImage.new('RGB', (9, 9)).show()\nfor n in range(20_000): open(f'f{n}', 'w').close(); print(n)", "s")
	assert.Len(t, a.images, 1, "a figure needs no right to download")
	assert.Less(t, len(a.text), 12<<10)
	assert.LessOrEqual(t, len(a.json), 16<<10)
	assert.Equal(t, "10000\n", strings.Split(m.call("read_output", arguments{"id": b.ID, "line": 10_001, "lines": 1}).text, "\n[")[0])
	var page struct {
		Files      []signals.File
		Total      int
		NextOffset int `json:"next_offset"`
	}
	require.NoError(t, json.Unmarshal(m.call("list_files", arguments{"session": "s", "offset": 200}).json, &page))
	assert.Equal(t, []int{200, 20_001, 400}, []int{len(page.Files), page.Total, page.NextOffset})
	assert.Contains(t, m.call("read_file", arguments{"session": "s", "path": "v.env"}).text, "orchestrator_downloads")

	_, err := m.session.CallTool(w.ctx, &mcp.CallToolParams{Name: "run_code", Arguments: arguments{"language": "sh", "code": strings.Repeat("x", 20<<20)}})
	require.ErrorContains(t, err, "larger than 4 MiB")
	assert.Contains(t, m.call("describe_sandbox", nil).text, "There is no network", "the connection lives on")
}

func TestTheOpenAIAgentsSDK(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	python, w := pythonWith(t, "agents"), newWorld(t, "", "")
	cmd := exec.CommandContext(w.ctx, python, "-B", "testdata/openai_agents_run.py", w.token(auth.Overseer))
	cmd.Env = append(w.command().Env, "PYTHONPATH="+repository+"/clients/python/src")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, []int{1, 1}, []int{w.runs("mcp"), w.runs("shell")})
}

// packageIndex serves one wheel, tiny, to a caller with the password.
func packageIndex(t *testing.T, password string) *httptest.Server {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"tiny.py": "X = 7\n", "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
		"tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "tiny-1.0.dist-info/RECORD": "",
	} {
		file, err := archive.Create(name)
		require.NoError(t, err)
		fmt.Fprint(file, text)
	}
	require.NoError(t, archive.Close())
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, given, _ := r.BasicAuth(); {
		case given != password:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/tiny/":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprint(w, `<a href="/tiny-1.0-py3-none-any.whl">tiny-1.0-py3-none-any.whl</a>`)
		case strings.HasSuffix(r.URL.Path, ".whl"):
			_, _ = w.Write(wheel.Bytes())
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(index.Close)
	return index
}

func TestAProfileWithPackages(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const password = "index-password"
	// The version makes the image's name this run's own.
	w := prepareWorld(t, "", "", fmt.Sprintf("packages = [\"tiny<%d\"]\n[profiles.wrong]\nimage = %q\npackages = [\"absent\"]", os.Getpid()+2, testenv.Image(t)))
	index := strings.Replace(packageIndex(t, password).URL, "//", "//ann:"+password+"@", 1)
	run := func(args ...string) (string, error) {
		cmd := w.command(args...)
		cmd.Env = append(cmd.Env, "PIP_INDEX_URL="+index, "PIP_EXTRA_INDEX_URL=", "PIP_CONFIG_FILE="+os.DevNull, "NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1")
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, _ := run("doctor")
	assert.Contains(t, output, "countersign profiles build default")
	output, err := run("profiles", "build", "wrong")
	require.Error(t, err)
	assert.Contains(t, output, "No matching distribution found for absent")
	output, err = run("profiles", "build", "default")
	require.NoError(t, err, output)
	assert.Contains(t, output, "Successfully installed tiny-1.0")

	w.start()
	b := w.run("sh", "python -c 'import tiny; print(tiny.X)'; env; cat /dev/shm/* /etc/pip.conf; true", "", signals.Succeeded)
	t.Cleanup(func() { _, _ = testenv.Docker("", "rmi", "--force", b.Sandbox.Image) })
	assert.True(t, strings.HasPrefix(b.Stdout, "7\n"), b.Output)
	described, err := testenv.Docker("", "image", "inspect", b.Sandbox.Image)
	require.NoError(t, err)
	assert.NotContains(t, output+b.Output+described, password)
}

func TestDoctorWarnsOfAnAgentThatCanReadTheOverseersToken(t *testing.T) {
	t.Parallel()
	w, home := prepareWorld(t, "", "", ""), t.TempDir()
	w.newToken("claude", auth.Orchestrator)
	doctor := func(env ...string) string {
		cmd := w.command("doctor")
		cmd.Dir, cmd.Env = home, append(cmd.Env, append(env, "HOME="+home, "COUNTERSIGN_ADDRESS=https://127.0.0.1:0")...)
		output, _ := cmd.Output() // it fails, for want of a server
		return string(output)
	}
	require.NoError(t, os.WriteFile(w.dir.Path("tokens", "overseer"), []byte("secret"), 0o600))
	assert.NotContains(t, doctor(), "WARN")
	require.NoError(t, os.Mkdir(filepath.Join(home, ".cursor"), 0o700))
	assert.Regexp(t, `WARN +coding agents +this user can read the overseer's token`, doctor())
	assert.NotContains(t, doctor("COUNTERSIGN_DATA="+t.TempDir()), "can read the overseer's token")
}
