package e2e

import (
	"bytes"
	"fmt"
	"image"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/azuretest"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestFilesMoveWithNothingLost(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	pool := azuretest.Start(t)
	azure := fmt.Sprintf("backend = \"azure\"\nazure = { endpoint = %q, egress = \"disabled\", credential = \"azure-cli\" }", pool.Endpoint)
	// With no checkpoints, a download comes from the sandbox itself.
	w := prepareWorld(t, "", "", fmt.Sprintf("orchestrator_downloads = true\n[profiles.unsaved]\nimage = %q\ncheckpoints = false\n"+
		"[profiles.pool]\n%s\ncheckpoints = false\n[profiles.kept]\n%[2]s", testenv.Image(t), azure))
	w.env = pool.Env()
	w.start()
	local := t.TempDir()
	in := func(name string) string { return filepath.Join(local, name) }
	// refused runs a command that must fail, and returns what it said.
	refused := func(args ...string) string {
		output, err := w.command(args...).CombinedOutput()
		require.Error(t, err, "%s", output)
		return string(output)
	}
	// attributes gives each file's time, and whether it is executable.
	attributes := func(dir string, names string) string {
		return sh(t, in(dir), `for f in `+names+`; do echo "$(date -r $f +%s.%N) $(test -x $f && echo x)"; done`)
	}
	sh(t, local, `mkdir -p project/sub && cd project && echo 1 > data.txt && echo 2 > sub/run.sh && chmod +x sub/run.sh && echo KEY=1 > .env
		touch -d @1600000000.123456789 data.txt && touch -d @1500000000 sub/run.sh && touch -d @1400000000 sub`)

	for _, profile := range []string{"default", "unsaved", "pool"} {
		w.openSession(profile, profile)
		output, err := w.command("files", "put", profile, in("project")).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Regexp(t, `Left out: .*project/\.env, which looks like a credential`, string(output))
		assert.NotContains(t, w.cli("files", "ls", profile), ".env")
		w.cli("files", "put", profile, in("project/.env"))
		w.cli("files", "put", profile, in("project/sub/run.sh"))
		seen := w.run("python", "import os\nfor f in ('project/data.txt', 'run.sh'): print(os.stat(f).st_mtime_ns, os.access(f, os.X_OK))\nprint(open('.env').read())", profile, signals.Succeeded)
		assert.Equal(t, "1600000000123456789 False\n1500000000000000000 True\nKEY=1\n\n", seen.Stdout, profile)

		w.cli("files", "get", profile, "project", in(profile))
		w.cli("files", "get", profile, "run.sh", in(profile))
		assert.Equal(t, attributes("project", "data.txt sub sub/run.sh sub/run.sh"), attributes(profile, "data.txt sub sub/run.sh run.sh"), profile)
	}

	// The files that are kept for a block follow the same rules.
	for _, profile := range []string{"default", "kept"} {
		lone := w.submitTo(profile, "python", "import os\nopen('made', 'w').write('1')\nos.chmod('made', 0o755)\nos.utime('made', (5, 5))", "")
		w.approve(lone)
		w.cli("files", "get", w.ends(lone, signals.Succeeded).ID, ".", in("default"))
		assert.Equal(t, "5.000000000 x", attributes("default", "made"), profile)
		sh(t, in("default"), "echo edited > made")
		assert.Contains(t, refused("files", "get", lone.ID, ".", in("default")), "--force")
		sh(t, in("default"), "rm made")
	}

	// An edit stops the whole download.
	sh(t, local, "mkdir checkout && cp -a project checkout && cd checkout/project && echo 3 > sub/run.sh && rm data.txt")
	assert.Contains(t, refused("files", "get", "default", "project", in("checkout")), "checkout/project/sub/run.sh")
	assert.Contains(t, refused("files", "get", "default", "run.sh", in("checkout/project/sub")), "--force")
	assert.Equal(t, ".env\nsub\n3", sh(t, in("checkout/project"), "ls -A; cat sub/run.sh"))
	w.cli("files", "get", "default", "project", in("checkout"), "--force")
	sh(t, local, "diff -r project checkout/project")

	// What run --out may not save stays in its session.
	sh(t, local, "mkdir out && echo mine > out/result && echo 'echo new > result; chmod +x result; touch -d @7 result' > make.sh")
	run := func(flags ...string) (string, error) {
		var output bytes.Buffer
		cmd := w.command(append([]string{"run", in("make.sh"), "--out", in("out")}, flags...)...)
		cmd.Stderr = &output
		require.NoError(t, cmd.Start())
		var b signals.Block
		testenv.Eventually(t, "the run's block is pending", func() bool { // a listing may still have an earlier one
			b = w.awaitPending()
			return b.Status == signals.Pending
		})
		w.approve(b)
		err := cmd.Wait()
		return output.String(), err
	}
	output, err := run()
	require.Error(t, err)
	kept := regexp.MustCompile(`countersign files get (\S+) \. FOLDER`).FindStringSubmatch(output)
	require.NotNil(t, kept, output)
	assert.Equal(t, "mine", sh(t, local, "cat out/result"))
	assert.Equal(t, "new\n", w.cli("files", "get", kept[1], "result", "-"))
	output, err = run("--force")
	require.NoError(t, err, output)
	assert.Equal(t, "7.000000000 x", attributes("out", "result"))

	overHTTP := func(method, query string) *http.Response {
		request, err := http.NewRequestWithContext(w.ctx, method, w.operator.Address()+"/v1/sessions/default/files/f"+query, strings.NewReader("x"))
		require.NoError(t, err)
		response, err := (&http.Client{Transport: bearer(w.token(auth.Operator))}).Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response
	}
	assert.Equal(t, http.StatusBadRequest, overHTTP(http.MethodPut, "?modified=yesterday").StatusCode) //nolint:bodyclose // overHTTP closes it
	assert.Equal(t, http.StatusOK, overHTTP(http.MethodPut, "?modified=86400.25").StatusCode)          //nolint:bodyclose // likewise
	header := overHTTP(http.MethodGet, "").Header                                                      //nolint:bodyclose // likewise
	assert.Equal(t, []string{"86400.250000000", "Fri, 02 Jan 1970 00:00:00 GMT"}, []string{header.Get("Countersign-Modified"), header.Get("Last-Modified")})

	// A model gets a tall figure at a size that it can take, even from a block that then failed.
	m := w.connectModel()
	_, shown := m.runCode("python", "from PIL import Image\ntall = Image.new('L', (682, 9289))\ntall.save('tall.png')\ntall.show()\n1 / 0", "default")
	assert.Contains(t, shown.text, "ZeroDivisionError")
	for _, a := range []answer{shown, m.call("read_file", arguments{"session": "default", "path": "tall.png"})} {
		assert.Contains(t, a.text, "scaled down")
		require.Len(t, a.images, 1)
		size, _, err := image.DecodeConfig(bytes.NewReader(a.images[0]))
		require.NoError(t, err)
		assert.Equal(t, 2000, size.Height)
	}
}
