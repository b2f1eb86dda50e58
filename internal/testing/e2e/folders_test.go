package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

func TestARepositoryComesBackClean(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "git")
	w := newWorld(t, "", fmt.Sprintf("max_files = 500\n[profiles.secret]\nimage = %q\ncheckpoints = false", testenv.Image(t)))
	local := t.TempDir()
	sh(t, local, `git init -q repo && cd repo && mkdir -p src empty && echo 'echo ran' > src/run.sh && chmod +x src/run.sh && ln -s src/run.sh link && ln -s ../link src/up
		echo x > "$(printf 'caf\351')"; git add . && git -c user.name=a -c user.email=a@example.test commit -qm first`)
	for session, profile := range map[string]string{"kept": "", "off": "secret"} {
		w.openSession(session, profile)
		w.cli("files", "put", session, filepath.Join(local, "repo"))
		assert.Equal(t, "ran\n", w.run("sh", "cd repo; test -d empty; ./src/up; ln -s /etc/passwd out; ln -s ../.. above; ln -s src/up/../../.. sly", session, signals.Succeeded).Stdout)
		w.cli("files", "get", session, "repo", filepath.Join(local, session))
		assert.Empty(t, sh(t, filepath.Join(local, session), "test -d empty && git fsck --no-progress && git status --porcelain"), "links that lead out are left out")
	}

	// Limits are checked first.
	sh(t, local, "mkdir many && cd many && seq 500 | xargs touch")
	output, err := w.command("files", "put", "kept", filepath.Join(local, "many")).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "max_files")
	assert.NotContains(t, w.saved("kept"), "many/1")
	for _, entry := range []tree.Entry{{Name: "../home/x", Kind: tree.File}, {Name: "x", Kind: tree.Link, Target: "../home"}, {Name: "repo/above/x", Kind: tree.Link, Target: "../../y"}} {
		var archive bytes.Buffer
		require.NoError(t, tree.Write(&archive, []tree.Entry{entry}, func(tree.Entry) (io.ReadCloser, error) { return http.NoBody, nil }))
		_, err := w.operator.PutFolder(w.ctx, "kept", ".", 0, 0, &archive)
		assert.Equal(t, codes.InvalidArgument, status.Code(err), "%s: %v", entry.Name, err)
	}
}

func TestManyFilesHideNothingAndBreakNothing(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	b := w.run("sh", "mkdir node_modules; (cd node_modules; seq 600 | xargs touch); echo 1 > report.csv", "s", signals.Succeeded)
	require.Len(t, b.Files, 1)
	assert.Equal(t, "report.csv", b.Files[0].Name)
	assert.Equal(t, []signals.Folder{{Name: "node_modules", Files: 600}}, b.Folders)
	assert.Contains(t, w.cli("show", b.ID), "node_modules/ (600 files")

	w.run("python", "import os\nos.mkdir('bulk')\nos.mkdir('out')\nfor n in range(40_000): open(f'bulk/{n:060}', 'w').close()\nopen('out/a', 'w').close()", "s", signals.Succeeded)
	assert.Len(t, w.saved("s"), 40_602)
	local := t.TempDir()
	w.cli("files", "get", "s", "out", local)
	assert.FileExists(t, filepath.Join(local, "out", "a"))

	sh(t, local, "mkdir many && cd many && for n in $(seq 1500); do echo $n > $n; done")
	w.cli("files", "put", "s", filepath.Join(local, "many"))
	counted := w.run("sh", "ls many | wc -l", "s", signals.Succeeded)
	assert.Equal(t, "1500\n", counted.Stdout)
	require.Len(t, counted.Uploads, 1)
	assert.Equal(t, "many/", counted.Uploads[0].Name)
	changer := w.run("sh", "echo changed > many/7", "s", signals.Succeeded)
	assert.Regexp(t, "Changed upload +many/7 .*"+changer.ID, w.cli("show", w.submit("sh", "true", "s").ID))
}

func TestOutputsOutliveTheirSandbox(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", fmt.Sprintf("[profiles.archive]\nimage = %q\nkeep_files = \"30d\"\n[profiles.brief]\nimage = %[1]q\nkeep_files = \"1s\"", testenv.Image(t)))
	lone := w.run("sh", "echo chart > c.png", "", signals.Succeeded)
	assert.Equal(t, "chart\n", w.cli("files", "get", lone.ID, "c.png", "-"))
	assert.Contains(t, w.cli("files", "ls", lone.ID), "c.png")
	_, _, err := w.orchestrator.GetOutput(w.ctx, lone.ID, "c.png")
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
	_, _, err = w.overseer.GetOutput(w.ctx, lone.ID, "c.png")
	assert.Equal(t, codes.PermissionDenied, status.Code(err))

	blocks := w.submitAs(w.orchestrator, batch("echo one > f", "echo two > f"))
	for _, b := range blocks {
		w.approve(b)
	}
	w.ends(blocks[1], signals.Succeeded)
	w.awaitSession(blocks[0].Session, signals.SessionClosed)
	assert.Equal(t, "one\ntwo\n", w.cli("files", "get", blocks[0].ID, "f", "-")+w.cli("files", "get", blocks[1].ID, "f", "-"))

	made := map[string]signals.Block{}
	for _, profile := range []string{"default", "archive", "brief"} {
		w.openSession(profile, profile)
		made[profile] = w.run("sh", "echo "+profile+" > f", profile, signals.Succeeded)
		w.cli("session", "close", profile)
	}
	assert.Equal(t, "archive\n", w.cli("files", "fetch", made["archive"].Files[0].SHA256, "-"))
	for _, profile := range []string{"default", "brief"} {
		testenv.Eventually(t, "the file is gone", func() bool {
			output, _ := w.command("files", "fetch", made[profile].Files[0].SHA256, "-").CombinedOutput()
			return strings.Contains(string(output), "is not kept")
		})
	}
}

func TestAnUploaderMovesOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	agent := w.dial(w.newToken("agent", auth.Orchestrator, auth.Uploader))
	stranger := w.dial(w.newToken("stranger", auth.Uploader, auth.Auditor))
	_, err := agent.OpenSession(w.ctx, "own", "")
	require.NoError(t, err)
	w.openSession("other", "")
	w.put("other", "f", "x")
	move := func(c *client.Client, session string) (errs []error) {
		_, putErr := c.PutFile(w.ctx, session, "f", 1, strings.NewReader("y"))
		_, putFolderErr := c.PutFolder(w.ctx, session, ".", 0, 0, strings.NewReader(""))
		file, _, getErr := c.GetFile(w.ctx, session, "f")
		folder, getFolderErr := c.GetFolder(w.ctx, session, ".", client.Version{})
		if getErr == nil && getFolderErr == nil {
			require.NoError(t, errors.Join(file.Close(), folder.Close()))
		}
		return []error{putErr, putFolderErr, getErr, getFolderErr}
	}
	require.NoError(t, errors.Join(move(agent, "own")...))
	for _, err := range slices.Concat(move(agent, "other"), move(stranger, "own"), move(w.orchestrator, "other")) {
		assert.Contains(t, []codes.Code{codes.NotFound, codes.PermissionDenied}, status.Code(err), err)
	}
	assert.Equal(t, "x", w.cli("files", "get", "other", "f", "-"))
	assert.Equal(t, codes.PermissionDenied, status.Code(agent.Resume(w.ctx, signals.HaltSubmitter, "agent")))
	_, err = stranger.OpenSession(w.ctx, "new", "")
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
}
