package e2e

import (
	"strings"
	"testing"
	"time"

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

func TestABlockRunsOnceAfterItsApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "warm_sandboxes = 0", "")
	request := one("Shell", "\ufeff"+strings.ReplaceAll(mark("n")+"echo a > out\nenv\necho e >&2\n", "\n", "\r\n"), "")
	request.Key = "the key"
	b := w.submitAs(w.orchestrator, request)[0]
	assert.Equal(t, []any{signals.Pending, signals.RanNo, "sh", "orchestrator"}, []any{b.Status, b.Ran, b.Language, b.SubmittedBy})
	assert.Equal(t, signals.Digest(b), b.Digest)
	assert.Empty(t, w.containers(), "a waiting block holds no container")
	assert.Equal(t, b.ID, w.submitAs(w.orchestrator, request)[0].ID)

	require.NoError(t, w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: strings.ToUpper(b.Digest[:12]), Reason: "fine"}))
	_ = w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}) // refused or not, it must change nothing
	b = w.ends(b, signals.Succeeded)
	assert.Equal(t, []any{signals.RanYes, 0, "e\n", "fine", "out"}, []any{b.Ran, *b.ExitCode, b.Stderr, b.DecisionReason, b.Files[0].Name})
	assert.NotContains(t, b.Output, "canary")
	assert.True(t, b.SubmittedAt.Before(*b.DecidedAt) && b.StartedAt.Before(*b.FinishedAt))
	assert.Equal(t, b, w.submitAs(w.orchestrator, request)[0], "the same key returns the same block")
	assert.Equal(t, 1, w.runs("n"))
	assert.Regexp(t, `"msg":"block executed","block":"`+b.ID+`".*"exit_code":0.*"output":".*PATH=`, w.log())
	w.awaitNoContainers()

	request.Blocks = append(request.Blocks, code.Block{Language: "sh", Code: "true"})
	_, err := w.orchestrator.Submit(w.ctx, request)
	assert.ErrorContains(t, err, "other content")
	other := w.dial(w.newToken("other", auth.Orchestrator))
	assert.NotEqual(t, b.ID, w.submitAs(other, request)[0].ID, "keys belong to their submitter")
}

func TestNothingRunsWithoutAnApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	a, b := w.submit("sh", mark("a"), ""), w.submit("sh", mark("b"), "")
	both := w.dial(w.newToken("both", auth.Orchestrator, auth.Overseer))
	own := w.submitAs(both, one("sh", mark("own"), ""))[0]
	for name, c := range map[string]struct {
		by     *client.Client
		block  signals.Block
		digest string
		want   codes.Code
	}{
		"another block's digest": {w.overseer, a, b.Digest, codes.InvalidArgument},
		"too short a digest":     {w.overseer, a, a.Digest[:11], codes.InvalidArgument},
		"no digest":              {w.overseer, a, "", codes.InvalidArgument},
		"the orchestrator":       {w.orchestrator, a, a.Digest, codes.PermissionDenied},
		"the operator":           {w.operator, a, a.Digest, codes.PermissionDenied},
		"an auditor":             {w.dial(w.newToken("audit", auth.Auditor)), a, a.Digest, codes.PermissionDenied},
		"an unknown token":       {w.dial("cst_unknown"), a, a.Digest, codes.Unauthenticated},
		"its own submitter":      {both, own, own.Digest, codes.PermissionDenied},
	} {
		assert.Equal(t, c.want, status.Code(c.by.Approve(w.ctx, c.block.ID, signals.Decision{Digest: c.digest})), name)
		assert.Equal(t, signals.Pending, w.get(c.block).Status, name)
	}

	require.NoError(t, w.overseer.Deny(w.ctx, b.ID, "not today"))
	_ = w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}) // it may get in before the denial is read
	b = w.ends(b, signals.Denied)
	assert.Equal(t, []any{"not today", signals.RanNo, (*int)(nil)}, []any{b.DecisionReason, b.Ran, b.ExitCode})
	assert.ErrorContains(t, w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}), "is denied")
	assert.Contains(t, w.awaitAlert(b.ID+".denied").Message, "not today")

	require.NoError(t, w.orchestrator.Cancel(w.ctx, a.ID))
	w.ends(a, signals.Cancelled)
	w.run("sh", mark("after"), "", signals.Succeeded) // a denial halts nothing
	assert.Zero(t, w.runs("a")+w.runs("b")+w.runs("own"))
}

func TestInvalidBlocksAskNobody(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("sh", "touch kept", "s", signals.Succeeded)
	token := w.token(auth.Operator)
	for _, c := range []struct {
		change func(*client.Request)
		cause  signals.Cause
		says   string
	}{
		{func(r *client.Request) { r.Blocks[0].Language = "mermaid" }, signals.CauseBadLanguage, "use bash, javascript, js, python, sh"},
		{func(r *client.Request) { r.Blocks[0].Language = "pwsh" }, signals.CauseBadLanguage, "not supported"},
		{func(r *client.Request) { r.Blocks[0].Code = " \n" }, signals.CauseBadCode, "empty"},
		{func(r *client.Request) { r.Blocks[0].Code = strings.Repeat("\x01", 3<<20) }, signals.CauseBadCode, "256 KiB"},
		{func(r *client.Request) { r.Blocks[0].Code = "# filename: ../a.py" }, signals.CauseBadFilename, "Filename is not in the workspace"},
		{func(r *client.Request) { r.Blocks[0].Code = "print('" + token + "')" }, signals.CauseSecret, "rotate"},
		{func(r *client.Request) { r.Timeout = time.Hour }, signals.CauseBadTimeout, "10m"},
		{func(r *client.Request) { r.Profile = "absent" }, signals.CauseBadProfile, "uses the profile default"},
		{func(r *client.Request) { r.Profile, r.Session = "absent", "" }, signals.CauseBadProfile, "use default"},
	} {
		request := one("python", "print(1)", "s")
		c.change(&request)
		b := w.submitAs(w.orchestrator, request)[0]
		assert.Equal(t, []any{signals.Invalid, c.cause}, []any{b.Status, b.Cause}, b.Reason)
		assert.Contains(t, b.Reason, c.says)
	}
	assert.Equal(t, "kept\n", w.run("sh", "ls", "s", signals.Succeeded).Output, "the session lives on")

	printed := w.run("python", "print('"+token[:20]+"', end=''); print('"+token[20:]+"')", "s", signals.Succeeded)
	assert.Equal(t, strings.Repeat("*", len(token))+"\n", printed.Output)
	assert.NotContains(t, w.stored(), token)
}

func TestTheLargestBlockAndOutputFitInHistory(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	code := "import os\nfor i in range(200_000): os.write(1 + i % 2, b'\\1\\1')\nprint('END')\n#"
	code += strings.Repeat("\x01", signals.MaxCode-len(code))
	b := w.run("python", code, "", signals.Succeeded)
	assert.True(t, b.Code == code && !b.Abridged && strings.HasSuffix(b.Stdout, "END\n"))
	assert.EqualValues(t, 200_000-2*64<<10, b.StderrDropped)
	assert.Len(t, b.Output, len(b.Stdout)+len(b.Stderr))
}

func TestEachEndingIsExplained(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "memory = \"128MiB\"\ntimeout = \"3s\"\ntmp_size = \"16MiB\"")
	slow := w.run("python", `print("a"); import time; time.sleep(99)`, "s", signals.TimedOut)
	assert.Equal(t, []any{"a\n", (*int)(nil), signals.RanYes}, []any{slow.Output, slow.ExitCode, slow.Ran})
	assert.Equal(t, 124, *w.run("sh", "exit 124", "s", signals.Failed).ExitCode)
	assert.Equal(t, signals.CauseOutOfMemory, w.run("python", "x = b'x' * (1 << 29)", "s", signals.Failed).Cause)
	assert.Contains(t, w.run("sh", "cat /dev/zero > /tmp/f", "s", signals.Failed).Reason, "/tmp met its limit of 16 MiB")
	request := one("sh", "rm /tmp/f; pip install absent", "s")
	request.Timeout = time.Minute
	pip := w.submitAs(w.orchestrator, request)[0]
	w.approve(pip)
	assert.Contains(t, w.ends(pip, signals.Failed).Reason, "ask the operator for an image")
}

func TestCancellationAndLateDenialStopARunningBlock(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	for name, stop := range map[string]func(id string) error{
		"cancelled": func(id string) error { return w.orchestrator.Cancel(w.ctx, id) },
		"denied":    func(id string) error { return w.overseer.Deny(w.ctx, id, "second thoughts") },
	} {
		b := w.submit("sh", "echo so far\n"+mark(name)+untilReleased+mark("late"), "s")
		w.approve(b)
		w.awaitRun(name)

		queued := w.submit("sh", mark("late"), "s")
		w.approve(queued)
		require.NoError(t, stop(queued.ID))
		queued, err := w.overseer.Wait(w.ctx, queued.ID)
		require.NoError(t, err)
		assert.Equal(t, []any{signals.RanNo, signals.Cause(name)}, []any{queued.Ran, queued.Cause}, "stopped while it waited for its turn")

		require.NoError(t, stop(b.ID))
		b = w.ends(b, signals.Cancelled)
		assert.Equal(t, []any{signals.RanYes, "so far\n", signals.Cause(name)}, []any{b.Ran, b.Output, b.Cause})
	}
	w.release()
	w.run("sh", "! pgrep sleep", "s", signals.Succeeded)
	assert.Zero(t, w.runs("late"))
}
