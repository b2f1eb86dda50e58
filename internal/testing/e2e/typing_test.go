package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/signals"
)

// typeText presses each key as a keyboard does. "|" is a pause, until the page accepts decisions.
func (b browser) typeText(text string, betweenKeys time.Duration) {
	b.t.Helper()
	for _, r := range text {
		key := input.DispatchKeyEvent(input.KeyDown).WithKey(string(r)).WithText(string(r))
		switch r {
		case '|':
			b.until(`document.body.hasAttribute("data-armed")`, "true")
			continue
		case '\n':
			key = enterKey
		}
		b.do(key, input.DispatchKeyEvent(input.KeyUp).WithKey(key.Key))
		time.Sleep(betweenKeys)
	}
}

// The sleeps here are the typist's. Whatever the machine makes of them, no block may run.
func typingAReasonNeverApproves(t *testing.T, b browser) {
	try := func(act func(signals.Block)) signals.Block {
		block := b.submit("sh", mark("typed"), "")
		b.visit("/console/blocks/" + block.ID + onlyItself)
		act(block)
		b.loaded()
		block = b.get(block)
		assert.Contains(t, []signals.Status{signals.Pending, signals.Denied}, block.Status)
		_ = b.overseer.Deny(b.ctx, block.ID, "the test is over") // it may be denied already
		block = b.ends(block, signals.Denied)
		for _, event := range b.history(b.behindTheDoor(), block.ID) {
			assert.NotEqual(t, signals.Approve, event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName())
		}
		return block
	}
	// In most of these the "d" went to another page, or was forgotten.
	for text, betweenKeys := range map[string]time.Duration{
		"da bad path\n": 0, "|a bad path\n": 0, "|a|\n": 0, "|b|a|d|": 0, "|Always ask\n": 40 * time.Millisecond, "| a \n": 0,
	} {
		try(func(signals.Block) { b.typeText(text, betweenKeys) })
	}
	try(func(block signals.Block) {
		b.ready(block)
		b.do(chromedp.Focus(".approve", chromedp.ByQuery))
		b.typeText("a", 0)
		b.says("To approve, press Alt+Enter")
		b.typeText("| path\n", 0)
		b.says("To approve, press Alt+Enter")
	})
	try(func(block signals.Block) {
		b.typeText("dtoo wide", 0)
		b.ready(block)
		b.do(approveKey)
		b.says("Nothing was approved")
	})
	assert.Zero(t, b.runs("typed"))
}

func aReasonIsKeptWheneverItsKeyComes(t *testing.T, b browser) {
	for _, delay := range []int{0, 50, 200, 400, 600, 680, 720, 900} {
		block := b.submit("sh", mark("typed"), "")
		b.visit("/console/blocks/" + block.ID + onlyItself)
		time.Sleep(time.Duration(delay) * time.Millisecond) // the typist's
		b.typeText("d|bad path|\n", 0)
		assert.Equal(t, "bad path", b.ends(block, signals.Denied).DecisionReason, "after %d ms", delay)
		for _, event := range b.history(b.behindTheDoor(), block.ID) {
			assert.NotEqual(t, signals.Approve, event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName())
		}
	}
	assert.Zero(t, b.runs("typed"))
}

func TestTypingAReasonInATerminalNeverApproves(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "warm_sandboxes = 0", "")
	term := w.terminal(40, "review")
	press := func(text string) {
		_, err := term.tty.WriteString(text)
		require.NoError(t, err)
		term.expect(text)
	}
	// The end of a reason arrives at a question, and is only a "y".
	unconfirmed := func(b signals.Block, end string) {
		t.Helper()
		term.answer(b.ID+"? [y]es", end)
		term.answer("digits of its digest", "yes")
		term.answer("[q]uit: ", "s")
		term.expect("Skipped")
		assert.Equal(t, signals.Pending, w.get(b).Status)
	}

	term.expect("Nothing more to decide")
	press("too risk")
	unconfirmed(w.submit("sh", mark("n"), ""), "y")

	first, second := w.submit("sh", mark("n"), ""), w.submit("sh", mark("n"), "")
	term.expect(first.ID + "? [y]es")
	press("no, too cost")
	require.NoError(t, w.overseer.Deny(w.ctx, first.ID, ""))
	unconfirmed(second, "y")

	long := w.submit("sh", strings.Repeat("true\n", 30)+mark("n"), "another")
	term.answer("Enter for more", "n")
	unconfirmed(long, "yes")

	// The question about the reason stays until it is answered, although the block ends meanwhile.
	first, second = w.submit("sh", mark("n"), ""), w.submit("sh", mark("n"), "")
	term.answer(first.ID+"? [y]es", "n")
	term.expect("Reason")
	require.NoError(t, w.overseer.Deny(w.ctx, first.ID, ""))
	w.ends(first, signals.Denied)
	term.answer("(optional): ", "y")
	term.answer(second.ID+"? [y]es", "n\nwhy this way")
	assert.Equal(t, "why this way", w.ends(second, signals.Denied).DecisionReason, "a reason typed ahead is kept")
	assert.Zero(t, w.runs("n"))

	confirmed := w.submit("sh", "true", "")
	term.answer(confirmed.ID+"? [y]es", "hm")
	term.answer(confirmed.ID+"? [y]es", "y")
	term.answer("digits of its digest", confirmed.Digest[:4])
	w.ends(confirmed, signals.Succeeded)
}

func TestTypingAheadOfRunNeverApproves(t *testing.T) {
	t.Parallel()
	w := prepareWorld(t, "", "", "")
	script := w.dir.Path("..", "script.sh")
	require.NoError(t, os.WriteFile(script, []byte(mark("n")), 0o600))
	term := w.terminal(50, "run", script)
	_, err := fmt.Fprint(term.tty, "n\ntoo risk")
	require.NoError(t, err)
	term.answer("[n]o: ", "y")
	term.answer("digits of its digest", "")
	term.answer("[n]o: ", "n")
	term.answer("Reason", "too risky")
	require.Error(t, term.wait())
	assert.Zero(t, w.runs("n"))
}
