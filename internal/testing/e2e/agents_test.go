package e2e

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// model is an MCP client, with an overseer who approves all that it submits.
type model struct {
	*world
	session   *mcp.ClientSession
	approvals int
	// waits means that its run_code waits for the result.
	waits        bool
	toolsChanged atomic.Bool
	progress     atomic.Value
}

func (w *world) connectModel(flags ...string) *model { return w.connectModelAs("test", "", flags...) }

func (w *world) connectModelAs(name, token string, flags ...string) *model {
	m, cmd := &model{world: w, waits: name != "test"}, w.command(append([]string{"mcp"}, flags...)...)
	cmd.Env = append(cmd.Env, "COUNTERSIGN_TOKEN="+token)
	var err error
	m.session, err = mcp.NewClient(&mcp.Implementation{Name: name}, &mcp.ClientOptions{
		ToolListChangedHandler:      func(context.Context, *mcp.ToolListChangedRequest) { m.toolsChanged.Store(true) },
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { m.progress.Store(r.Params.Message) },
	}).Connect(w.ctx, &mcp.CommandTransport{Command: cmd}, nil)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { m.session.Close() })
	return m
}

// tools returns the names and descriptions of those on offer.
func (m *model) tools() (all string) {
	list, err := m.session.ListTools(m.ctx, nil)
	require.NoError(m.t, err)
	for _, tool := range list.Tools {
		assert.LessOrEqual(m.t, len(tool.Description), 2048)
		all += tool.Name + ": " + tool.Description + "\n"
	}
	return all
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
	result, err := m.session.CallTool(m.ctx, &mcp.CallToolParams{Name: tool, Arguments: given, Meta: mcp.Meta{"progressToken": "p"}})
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
	if m.approvals++; m.waits {
		answered := make(chan answer, 1)
		go func() {
			answered <- m.call("run_code", arguments{"language": language, "code": code, "session": session})
		}()
		testenv.Eventually(m.t, "the block waits", func() bool { b = m.awaitPending(); return b.Code == code })
		m.approve(b)
		a := <-answered
		return m.get(b), a
	}
	require.NoError(m.t, json.Unmarshal(m.call("run_code", arguments{"language": language, "code": code, "session": session}).json, &b))
	m.approve(m.awaitStatus(b, signals.Pending))
	a := m.call("wait_for_result", arguments{"id": b.ID, "wait_seconds": 50})
	return m.get(b), a
}

func TestACodingAgentFixesABug(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", fmt.Sprintf("[profiles.coding]\nimage = %q", testenv.Image(t)))
	home := t.TempDir()
	repository := filepath.Join(home, "project")
	require.NoError(t, os.MkdirAll(filepath.Join(repository, "src", "stats"), 0o755))
	git := func(stdin string, args ...string) {
		cmd := exec.Command(testenv.Tool(t, "git"), append([]string{"-c", "user.name=a", "-c", "user.email=a@example.test"}, args...)...)
		cmd.Dir, cmd.Stdin = repository, strings.NewReader(stdin)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	const buggy = "def mean(xs):\n    return sum(xs) / (len(xs) + 1)\n"
	for name, text := range map[string]string{
		"src/stats/__init__.py": buggy, "test_stats.py": "from stats import mean\ndef test(): assert mean([2, 4]) == 3\n", "run.sh": "pytest -q\n", ".gitignore": "*.egg-info\n",
		"pyproject.toml": "[build-system]\nrequires = [\"setuptools\"]\nbuild-backend = \"setuptools.build_meta\"\n[project]\nname = \"stats\"\nversion = \"1\"\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(repository, name), []byte(text), 0o755))
	}
	git("", "init", "-q")
	git("", "add", ".")
	git("", "commit", "-qm", "Start")
	guide := shellExample.FindAllStringSubmatch(manual(t)["docs/coding-agents.md"], -1)
	follow := func(command string) {
		at := slices.IndexFunc(guide, func(example []string) bool { return strings.Contains(example[2], command) })
		w.typeIn(home, strings.Replace(guide[at][2], "--for coding-agent", "--for coding-agent --profile coding", 1))
	}
	m := w.connectModelAs("claude-code", w.newToken("coding-agent", auth.Orchestrator))
	m.call("describe_sandbox", nil) // which waits until the image has been looked at
	assert.NotRegexp(t, "read_file|search_files", m.tools(), "they would be refused")
	follow("session open")
	testenv.Eventually(t, "the session is listed", func() bool { return strings.Contains(m.call("list_sessions", nil).text, `"task"`) })
	testenv.Eventually(t, "the client is told of more tools", m.toolsChanged.Load)
	assert.Contains(t, m.tools(), "search_files")

	assert.Regexp(t, `^\{"files":\[\{"name":"project/pyproject.toml"`, m.call("list_files", arguments{"session": "task"}).text)
	for _, where := range []arguments{{"glob": "**/*.{js,py}"}, {"path": "project/src"}, {"path": "project/src/stats/__init__.py"}} {
		where["session"], where["pattern"] = "task", `(?i)LEN\(`
		assert.Equal(t, "project/src/stats/__init__.py:2:     return sum(xs) / (len(xs) + 1)\n", m.call("search_files", where).text)
	}
	assert.Equal(t, buggy, m.call("read_file", arguments{"session": "task", "path": "/workspace/project/src/stats/__init__.py"}).text)
	assert.Contains(t, m.call("read_file", arguments{"session": "task", "path": "./project/test_stats.py", "line": 2}).text, "assert mean")
	_, a := m.runCode("sh", "cd project && pip install -e . && ./run.sh", "task")
	assert.Contains(t, a.text, "1 failed")
	fix, a := m.runCode("sh", "cd project && sed -i 's/(len(xs) + 1)/len(xs)/' src/stats/__init__.py && ./run.sh", "task")
	assert.Contains(t, a.text, "1 passed")
	for _, of := range []arguments{{"block": fix.ID}, {"session": "task", "path": "project"}} {
		assert.Contains(t, m.call("diff", of).text, "+    return sum(xs) / len(xs)")
	}
	chart, a := m.runCode("python", "import matplotlib.pyplot as plt\nfrom stats import mean\nplt.bar(['mean'], [mean([2, 4])])\nplt.show()", "task")
	require.Len(t, a.images, 1, a.text)
	assert.True(t, bytes.HasPrefix(a.images[0], []byte("\x89PNG")))
	assert.Equal(t, 3, m.approvals)
	assert.NotEmpty(t, m.progress.Load(), "a client that asks is told where the block waits")
	follow("diff --session")
	assert.Regexp(t, `^ ?\S*M\S* src/stats/__init__.py\s*$`, w.typeIn(repository, "git -c color.ui=never status --short"))

	_, err := w.orchestrator.Open(w.ctx, "mine", signals.SessionRequest{For: "orchestrator", AllowDownloads: true})
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
	_, err = w.operator.Open(w.ctx, "nobodys", signals.SessionRequest{For: "coding-agnet"})
	require.ErrorContains(t, err, "no agent has a token")
	m.runCode("sh", "echo x > f", "other")
	assert.Contains(t, m.call("search_files", arguments{"session": "other", "pattern": "x"}).text, "you may not read", "the leave is for one session")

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

func TestWhatACodingAgentWritesWorks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	assert.Equal(t, "42\n", w.run("javascript", "console.log(6 * 7)", "s", signals.Succeeded).Output)
	w.run("sh", `set -e; git init -q -b main; echo 1 > f; git add f; git commit -qm 1; git checkout -qb side; echo 2 > f; git commit -qam 2
git checkout -q main; echo 3 > f; git commit -qam 3; git checkout -q side; git rebase main || true
echo 4 > f; git add f; git rebase --continue; touch mine.py; d=$(python -m site --user-site); mkdir -p $d; touch $d/installed.py`, "s", signals.Succeeded)

	for source, isMissing := range map[string]bool{
		"import polars": true, "'''Doc'''\nimport os\nfrom polars.io import csv": true, "print(1)\nimport polars": true,
		"import os, pandas.io, mine, installed": false, "try:\n    import polars\nexcept ImportError: pass": false, "def f():\n    import polars": false,
		"import subprocess\nsubprocess.run(['pip', 'install', 'polars'])\nimport polars": false, "open('polars.py', 'w')\nimport polars": false,
	} {
		b := w.submit("python", source, "s")
		assert.Equal(t, isMissing, strings.Contains(strings.Join(b.Hints, ";"), "will probably fail: it imports"), "%s: %v", source, b.Hints)
		require.NoError(t, w.overseer.Cancel(w.ctx, b.ID))
		w.ends(b, signals.Cancelled)
	}
	batch := w.submitAs(w.orchestrator, client.Request{Session: "s", Blocks: []code.Block{{Language: "sh", Code: "pip install polars"}, {Language: "python", Code: "import polars"}}})
	assert.NotContains(t, strings.Join(batch[1].Hints, ";"), "probably fail")
	a := w.connectModelAs("claude-code", "").call("run_code", arguments{"language": "python", "code": "import polars"})
	assert.Regexp(t, `(?s)pending.*it imports polars.*cancel_block`, a.text, "it does not wait")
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

	wheels := t.TempDir()
	require.NoError(t, exec.Command(testenv.Tool(t, "curl"), "-fsS", "--noproxy", "*", "--output-dir", wheels, "-O", index+"/tiny-1.0-py3-none-any.whl").Run())
	_, err = testenv.Docker("", "rmi", regexp.MustCompile(`Built (\S+)`).FindStringSubmatch(output)[1])
	require.NoError(t, err)
	offline := w.command("profiles", "build", "default")
	offline.Dir, offline.Env = wheels, append(offline.Env, "PIP_NO_INDEX=1", "PIP_FIND_LINKS=.", "PIP_CONFIG_FILE="+os.DevNull)
	printed, err := offline.CombinedOutput()
	require.NoError(t, err, "%s", printed)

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
