package e2e

import (
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// terminal is a command on a real pseudo-terminal.
type terminal struct {
	t    *testing.T
	tty  *os.File
	wait func() error

	mu     sync.Mutex
	screen strings.Builder
	seen   int
}

func (w *world) terminal(rows uint16, args ...string) *terminal {
	cmd := w.command(args...)
	cmd.Env = append(cmd.Env, "NO_COLOR=1")
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: rows, Cols: 120})
	require.NoError(w.t, err)
	term := &terminal{t: w.t, tty: tty, wait: sync.OnceValue(cmd.Wait)}
	go io.Copy(term, tty) //nolint:errcheck // it ends with the command
	w.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = term.wait()
		if tty.Close(); w.t.Failed() {
			w.t.Log(term.all())
		}
	})
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *terminal) all() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

// expect waits for text, and returns what was shown since the last wait.
func (term *terminal) expect(text string) (shown string) {
	term.t.Helper()
	testenv.Eventually(term.t, "the terminal shows "+text, func() (found bool) {
		shown, _, found = strings.Cut(term.all()[term.seen:], text)
		return found
	})
	term.seen += len(shown) + len(text)
	return shown
}

func (term *terminal) answer(question, line string) string {
	term.t.Helper()
	shown := term.expect(question)
	_, err := term.tty.WriteString(line + "\n")
	require.NoError(term.t, err)
	return shown
}

func TestReviewOnATerminal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	w.run("python", "print(1 / 0)", "s", signals.Failed)
	term := w.terminal(40, "review")
	term.expect("Nothing more to decide")

	fixed := w.submit("python", "print(1 / 1)", "s")
	assert.Regexp(t, `(?s)\a.*ZeroDivisionError.*-print\(1 / 0\).*\+print\(1 / 1\)`, term.answer("[q]uit: ", "y"))
	w.ends(fixed, signals.Succeeded)

	long := w.submit("sh", strings.Repeat("true\n", 40)+"echo '"+hostile+"'", "s")
	assert.NotContains(t, term.answer("Enter for more", "y"), "planted")
	assert.Contains(t, term.answer("[q]uit: ", "n"), "⟦U+001B⟧[2J⟦U+202E⟧")
	term.answer("Reason", "too long")
	assert.Equal(t, "too long", w.ends(long, signals.Denied).DecisionReason, "an answer to the pager approves nothing")

	left := w.submit("sh", "true", "other")
	term.answer("[q]uit: ", "q")
	require.NoError(t, term.wait())
	assert.Equal(t, signals.Pending, w.get(left).Status)
}

func TestRunAsksAndStreamsOnATerminal(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", "", "")
	script := w.dir.Path("..", "script.sh")
	require.NoError(t, os.WriteFile(script, []byte("printf 'early\\033[2J\\n'\n"+untilReleased+"echo late"), 0o600))
	term := w.terminal(50, "run", script)
	term.answer("[n]o: ", "y")
	term.expect("early⟦U+001B⟧[2J")
	w.release()
	assert.NotContains(t, term.expect("late"), "early")
	require.NoError(t, term.wait())
	assert.NotContains(t, term.all(), "\x1b")
	assert.Empty(t, w.containers())
	assert.Contains(t, w.cli("audit", "log"), "succeeded", "the receipt was made before the server stopped")
}

func TestLiveOutputAddsUpThroughARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	b := w.submit("sh", "seq 30000\n"+untilReleased+"seq 30000; echo end >&2", "")
	w.approve(b)
	streams, started, done := map[string]string{}, make(chan struct{}), make(chan error)
	begin := sync.OnceFunc(func() { close(started) })
	go func() {
		_, err := w.orchestrator.Follow(w.ctx, b.ID, client.Following{Exact: true}, func(p signals.Piece) { streams[p.Stream] += p.Text; begin() })
		begin()
		done <- err
	}()
	<-started
	w.crash()
	w.start()
	w.release()
	require.NoError(t, <-done)
	b = w.ends(b, signals.Succeeded)
	assert.True(t, b.StdoutDropped > 0 && streams["stdout"] == b.Stdout && streams["stderr"] == "end\n")
}
