package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

const hostile = "<img src=x id=planted> [link](http://a.test) \x1b[2J\u202e"

// tellStories tells them one after another, since each browser and server takes a while to start.
func tellStories(t *testing.T, stories ...func(*testing.T, *world, browser)) {
	profiles := fmt.Sprintf("languages = { js = ['node'] }\n[profiles.data]\nimage = %[1]q\n[profiles.pair]\nimage = %[1]q\napprovals = 2", testenv.Image(t))
	onEachScreen(t, "", profiles, func(t *testing.T, w *world, b browser) {
		for _, story := range stories {
			story(t, w, b)
		}
	})
}

func TestTheConsoleForReviewing(t *testing.T) {
	testenv.Slow(t)
	tellStories(t, reviewThreeBlocks, resumeOnlyTheHaltShown, reviewAReply, seeWhatABlockTouches, sortOutAlerts)
}

func TestTheConsoleForFollowing(t *testing.T) {
	testenv.Slow(t)
	tellStories(t, stayTrueWhileOthersAct, approveInPairs, followASession, readAsAPersonExpects, findOldBlocks, openTwentyTabs, signOut)
}

func reviewThreeBlocks(t *testing.T, w *world, b browser) {
	b.until("document.body.innerText", "Nothing is waiting")
	b.eval("window.sameDocument = true")

	const csv = "month,total\nJan,3\nFeb,5\nMar,4\n"
	w.cli("session", "open", "sales", "--profile", "data")
	_, err := w.operator.PutFile(w.ctx, "sales", "sales.csv", int64(len(csv)), strings.NewReader(csv))
	require.NoError(t, err)
	const chart = "import pandas as pd\n\nsales = pd.read_csv(\"sales.csv\")\naxes = sales.plot.bar(x=\"month\", y=\"Total\", figsize=(5, 3))\naxes.figure.savefig(\"chart.png\")\nprint(f\"charted {len(sales)} months\")\n"
	w.run("python", chart, "sales", signals.Failed)
	request := one("python", strings.Replace(chart, "Total", "total", 1), "sales")
	request.Origin = "a request to chart monthly sales"
	first := w.submitAs(w.orchestrator, request)[0]
	request = one("sh", "echo '"+hostile+"' | tee '<b id=planted>';"+strings.Repeat(" ", 500)+"rm -r ./*", "sales")
	request.Origin = hostile
	second, third := w.submitAs(w.orchestrator, request)[0], w.submit("sh", "echo '"+hostile+"'; touch '<b id=planted>'\n"+untilReleased+"echo done", "")
	b.until(`[...document.querySelectorAll("a.row")].map((row) => row.id)`, "row-"+first.ID+",row-"+second.ID+",row-"+third.ID)
	assert.Equal(t, "true", b.eval("window.sameDocument"), "new blocks appear without a reload")
	b.picture("inbox")

	b.do(chromedp.KeyEvent("j"), chromedp.KeyEvent(kb.Enter))
	b.ready(first)
	assert.Regexp(t, `(?s)KeyError.*-axes = .*Total.*\+axes = .*total.*Code.*sales.csv`, b.eval("document.body.innerText"))
	b.picture("block")
	b.ready(first)
	if b.width == phoneWidth { // the earlier error fills the screen
		b.do(approveKey)
		b.says("Nothing was approved, because the code was out of view")
		b.ready(first)
	}
	b.do(approveKey)
	assert.Equal(t, "reviewer", w.ends(first, signals.Succeeded).DecidedBy)

	// A key that comes as a page is shown was meant for another.
	b.ready(second)
	b.eval(`(window.dispatchEvent(new Event("pageshow")), document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", altKey: true, bubbles: true })))`)
	b.ready(second)
	assert.Equal(t, signals.Pending, w.get(second).Status)
	assert.Regexp(t, `<img src=x id=planted>.*⟦U\+001B⟧\[2J⟦U\+202E⟧.*⟦500 blanks⟧ rm -r`, b.eval(`document.querySelector(".code").textContent`))
	b.picture("hidden")
	b.ready(second)
	// As a keyboard sends it: chromedp.KeyEvent would type the letter even though the page takes the key.
	b.do(input.DispatchKeyEvent(input.KeyDown).WithKey("d").WithText("d"), chromedp.KeyEvent("a bad <i id=planted>"))
	b.ready(second) // an update of the page may have come meanwhile, after which it takes no decision for a moment
	b.do(chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "a bad <i id=planted>", w.ends(second, signals.Denied).DecisionReason)

	b.ready(third)
	b.says("Block " + second.ID + " was denied by you.")
	w.approve(third)
	b.until(`document.querySelector(".output").textContent`, "<img src=x id=planted> [link](http://a.test) ⟦U+001B⟧[2J⟦U+202E⟧")
	w.awaitStatus(third, signals.Running) // the output above was live
	w.release()
	w.ends(third, signals.Succeeded)
	require.NoError(t, os.Remove(filepath.Join(w.marks, "release")))

	b.visit("/console/blocks/" + first.ID)
	b.until(`document.querySelector("figure img").naturalWidth`, "500")
	b.picture("result")
	w.run("python", "import socket; socket.gethostbyname('collector.test')", "", signals.Halted)
	w.awaitAlert(second.ID + ".denied")
	for path, text := range map[string]string{
		"alerts": "is halted because", "sessions": "sales", "history": "approved by reviewer", "history?q=PLANTED": "<img src=x id=planted>",
		"blocks/" + second.ID: "a bad <i id=planted>", "blocks/" + third.ID: "<b id=planted>",
	} {
		b.visit("/console/" + path)
		b.until("document.body.innerText", text)
		assert.Equal(t, "null false", b.eval(`document.getElementById("planted") + " " + /[\x1b\u202e]/.test(document.body.textContent)`), path)
		if !strings.ContainsAny(path, "?/") {
			b.picture(path)
		}
	}
}

func resumeOnlyTheHaltShown(t *testing.T, w *world, b browser) {
	b.visit("/console/alerts")
	b.says("collector.test")
	shown := b.eval(`new URLSearchParams(new FormData(document.querySelector("#halts form")))`)
	w.cli("resume", "--submitter", "orchestrator")
	w.run("python", "import socket; socket.gethostbyname('second.test')", "", signals.Halted)
	b.until(`document.getElementById("halts").innerText`, "second.test")
	assert.Contains(t, b.post("/console/halts/resume", shown), "409 ")

	again := b.eval(`new URLSearchParams(new FormData(document.querySelector("#halts form")))`)
	b.click("button", "Resume")
	b.says("Nothing is halted")
	assert.Contains(t, b.post("/console/halts/resume", again), "200 ", "the second click of two")
}

// post sends a form as a page that is out of date would, and returns the answer's status and text.
func (b browser) post(path, form string) string {
	return b.await(fmt.Sprintf(`import("/console/assets/request.js").then((m) => m.request(%q, {method: "POST", body: new URLSearchParams(%q)})).then(async (r) => r.status + " " + await r.text())`, path, form))
}

func (w *world) submitReply(session string, sources ...string) []signals.Block {
	request := client.Request{Session: session}
	for _, source := range sources {
		request.Blocks = append(request.Blocks, code.Block{Language: "sh", Code: source})
	}
	return w.submitAs(w.orchestrator, request)
}

func reviewAReply(t *testing.T, w *world, b browser) {
	reply := w.submitReply("", "echo one", "echo two", "echo three")
	b.open(reply[0])
	assert.Regexp(t, `(?s)A reply of 3 blocks.*1 of 3.*echo one.*Approve 1 of 3.*2 of 3.*echo two.*Approve 2 of 3.*3 of 3`, b.text())
	b.picture("reply")
	b.eval(`window.main = document.querySelector("main")`)
	b.click("#approve-"+reply[1].ID, "")
	require.Equal(t, "false", b.eval("main.isConnected"), "the page that follows has the same address, and must have arrived")
	b.ready(reply[0])
	assert.Equal(t, []signals.Status{signals.Pending, signals.Pending}, []signals.Status{w.get(reply[0]).Status, w.get(reply[2]).Status})
	b.visit("/console/")
	b.until(`document.getElementById("approved").innerText`, "2 of 3")

	// A key must not decide a block that has been scrolled away from.
	b.open(reply[0])
	b.eval(`document.querySelector(".block:last-of-type").scrollIntoView()`)
	b.do(approveKey)
	b.says("Nothing was decided")
	b.click("#deny-"+reply[0].ID, "")
	b.says("was denied by you. The rest of its reply, 2 blocks, is skipped.")
	w.ends(reply[2], signals.Skipped)

	// The same reply again: only the block that failed has an earlier attempt.
	reply = w.submitReply("again", "echo fine > fine.txt", "cat fine.txt; cat reprot.txt")
	w.approve(reply[0])
	w.approve(reply[1])
	failed := w.ends(reply[1], signals.Failed)
	reply = w.submitReply("again", "echo fine > fine.txt", "cat fine.txt; cat report.txt")
	b.open(reply[0])
	b.until(`document.getElementById("block-`+reply[1].ID+`").innerText`, "It revises "+failed.ID)
	assert.Equal(t, 1, strings.Count(b.text(), "It revises"))
	require.NoError(t, w.overseer.Cancel(w.ctx, reply[0].ID))
	w.ends(reply[1], signals.Skipped)
}

func seeWhatABlockTouches(t *testing.T, w *world, b browser) {
	for _, c := range []struct{ language, source, want string }{
		{"sh", "echo 'def test_sum(): assert 1 + 1 == 3' > test_a.py; python -m pytest -q", "assert (1 + 1) == 3"},
		{"js", "const rows = undefined; console.log(rows.length)", "TypeError: Cannot read properties"},
	} {
		w.run(c.language, c.source, "tools", signals.Failed)
		revised := w.submit(c.language, c.source+"\n", "tools")
		b.open(revised)
		b.until(`document.querySelector(".failure").innerText`, c.want)
		require.NoError(t, w.overseer.Cancel(w.ctx, revised.ID))
	}

	writer := w.run("sh", "echo 'import shutil' > helper.py", "tools", signals.Succeeded)
	rewriter := w.submit("sh", "echo 'print(1)' >> helper.py", "tools")
	block := w.submit("python", "import helper, urllib.request\nurllib.request.urlopen('https://weather.test/today')", "tools")
	b.open(block)
	assert.Regexp(t, `(?s)names weather.test.*orchestrator is halted.*helper.py.*from block `+writer.ID+`, approved by.*Code`, b.text())
	assert.NotContains(t, b.text(), "It revises")
	b.picture("touches")
	shown := b.eval(`new URLSearchParams(new FormData(document.querySelector(".decide")))`)
	w.approve(rewriter)
	b.says("from block " + rewriter.ID)
	b.says("have changed while the page was open")
	assert.Regexp(t, `(?s)^409 .*Nothing was approved`, b.post("/console/blocks/"+block.ID+"/approve", shown))
	b.ready(block)
	b.do(chromedp.KeyEvent("x"))
	assert.Contains(t, w.ends(block, signals.Denied).Reason, "connect to weather.test, and that would halt you")
}

func stayTrueWhileOthersAct(t *testing.T, w *world, b browser) {
	block := w.submit("sh", "seq 200\n"+untilReleased, "")
	b.visit("/console/")
	b.until(`document.getElementById("row-`+block.ID+`").id`, block.ID)
	age := `document.querySelector("#row-` + block.ID + ` time").textContent`
	b.eval(`window.row = document.getElementById("row-` + block.ID + `")`)
	before := b.eval(age)
	b.until(age+" != "+strconv.Quote(before), "true")
	assert.Equal(t, "true", b.eval("row.isConnected"), "a row that is replaced loses a click")
	b.click("a.row", block.ID)
	b.ready(block)

	w.approve(block)
	b.until(`document.querySelector(".block .status").textContent`, "running")
	b.until(`document.querySelector(".output").textContent`, "200")
	assert.Equal(t, "true", b.eval(`((e) => e.scrollTop > 0 && e.scrollHeight - e.scrollTop - e.clientHeight < 2)(document.querySelector(".output"))`), "it follows the output")
	assert.NotRegexp(t, "Approve|Deny", b.eval(`document.querySelector(".decide").innerText`))
	b.picture("running")
	b.click("button", "Stop")
	b.says("was stopped. reviewer stopped the block")
	w.ends(block, signals.Cancelled)

	block = w.submit("sh", "echo with a note", "")
	b.visit("/console/?approved=" + block.ID + "&decided=" + block.ID)
	b.says(block.ID + " is pending.")
	b.open(block)
	b.do(chromedp.SendKeys(".reason", "only prints", chromedp.ByQuery))
	b.click(".approve", "")
	assert.Equal(t, "only prints", w.ends(block, signals.Succeeded).DecisionReason)
	b.says("was approved by you")
	assert.Regexp(t, `(?s)^409 .*Too late`, b.post("/console/blocks/"+block.ID+"/deny", ""))
}

func approveInPairs(t *testing.T, w *world, b browser) {
	block, other := w.submitTo("pair", "sh", "echo two people", ""), w.submit("sh", "echo another profile", "")
	b.visit("/console/?profile=pair")
	b.until(`document.getElementById("for-you").innerText`, "approvals: 0 of 2")
	assert.NotContains(t, b.text(), other.ID)
	b.click("a.row", block.ID)
	b.ready(block)
	b.do(approveKey)
	b.says("runs once others have approved it too")
	b.until(`document.getElementById("for-others").innerText`, "1 of 2 (reviewer)")

	colleague := b.newTab("/console/")
	colleague.host = "localhost"
	colleague.signIn(w.loginLink(w.newToken("bo", auth.Overseer)))
	colleague.open(block)
	b.says("open by bo")
	b.picture("inbox-filtered")
	b.open(block)
	b.says("Also open by bo")
	b.says("reviewer has approved the block already")
	colleague.click(".approve", "")
	assert.Equal(t, []string{"reviewer", "bo"}, w.ends(block, signals.Succeeded).Approvers.ApprovedBy)
	colleague.do(page.Close())
	require.NoError(t, w.overseer.Cancel(w.ctx, other.ID))
}

func followASession(t *testing.T, w *world, b browser) {
	draw := func(width int, end string) string {
		return fmt.Sprintf("from PIL import Image\nimage = Image.new('RGB', (%d, 60), 'teal')\n%s", width, end)
	}
	w.openSession("charts", "")
	w.put("charts", "sales.csv", "1")
	first := w.run("python", draw(100, "image.save('chart.png')"), "charts", signals.Succeeded)
	w.run("python", draw(200, "image.save('chart.png')"), "charts", signals.Succeeded)
	w.run("python", draw(300, "image.show()"), "charts", signals.Succeeded)
	b.visit("/console/blocks/" + first.ID)
	b.until(`[...document.images].map((image) => image.naturalWidth)`, "100") // as it made it, though it has been overwritten

	running := w.submit("sh", mark("closing")+untilReleased, "charts")
	b.visit("/console/sessions")
	b.click("a.row", "charts")
	b.until(`[...document.images].map((image) => image.naturalWidth)`, "100,200,300")
	b.until(`document.getElementById("unfinished").innerText`, running.ID)
	assert.Regexp(t, `(?s)open.*Upload of sales.csv.*`+first.ID+`.*Files.*chart.png`, b.text())
	b.picture("session")
	w.approve(running)
	w.awaitRun("closing")
	b.until(`document.getElementById("unfinished").innerText`, "running")
	b.click("summary", "Restart or close")
	shown := b.eval(`new URLSearchParams(new FormData(document.querySelector(".end")))`)
	b.click("button", "Close")
	b.until(`document.querySelector("h1").innerText`, "closing")
	w.release()
	b.until(`document.querySelector("h1").innerText`, "closed")
	require.NoError(t, os.Remove(filepath.Join(w.marks, "release")))

	w.openSession("charts", "")
	fresh := w.run("sh", "true", "charts", signals.Succeeded)
	b.do(chromedp.Reload())
	b.says("opened again")
	assert.NotContains(t, b.text(), fresh.ID)
	assert.Contains(t, b.post("/console/sessions/charts/restart", shown), "409 ")
	b.click("a", "opened again")
	b.says(fresh.ID)
	assert.NotContains(t, b.text(), first.ID)
	b.click("summary", "Restart or close")
	b.click("button", "Restart")
	b.says("1 restart")
}

func readAsAPersonExpects(t *testing.T, w *world, b browser) {
	block := w.run("python", "p\u0430th = '⚠️'\nprint('\\x1b[31mred\\x1b[0m שלום')", "", signals.Succeeded)
	b.visit("/console/blocks/" + block.ID)
	b.says("p⟦U+0430⟧th = '⚠️'")
	assert.Equal(t, "red שלום\n plaintext", b.eval(`((e) => e.textContent + " " + getComputedStyle(e).unicodeBidi)(document.querySelector(".output"))`))
	for _, path := range []string{"/console/blocks/absent", "/console/absent"} {
		b.visit(path)
		b.until(`document.querySelector("main .notice.bad").innerText`, "There is no")
	}
	b.picture("error")
}

func findOldBlocks(t *testing.T, w *world, b browser) {
	source := strings.Repeat("# filler\n", 500) + "touch late.png # zanzibar"
	block := w.submitAs(w.dial(w.newToken("alice", auth.Orchestrator)), one("sh", source, ""))[0]
	w.approve(block)
	w.ends(block, signals.Succeeded)
	for query, want := range map[string]string{
		"alice late.png": block.ID, "ZANZIBAR": block.ID, fmt.Sprintf("%x", sha256.Sum256([]byte(source))): block.ID, "reviewer seq": "cancelled", "alice chart.png": "No finished block",
	} {
		b.visit("/console/history?q=" + url.QueryEscape(query))
		b.until(`document.getElementById("live").innerText`, want)
	}
}

func sortOutAlerts(t *testing.T, w *world, b browser) {
	admin := &temporal.Conn{SDK: w.behindTheDoor(), Log: zap.NewNop()}
	for i := range 60 + 102 {
		alert := signals.Alert{ID: fmt.Sprint("made-", i), Kind: signals.AlertCleanup, Message: fmt.Sprint("serious number ", i), Submitter: "other", RaisedAt: time.Now()}
		if i >= 60 {
			alert.Kind, alert.Message, alert.Submitter = signals.AlertDenied, "one of many denials", "orchestrator"
		}
		require.NoError(t, admin.Alert(w.ctx, payload.AlertInput{Alert: alert}))
	}
	block := w.submit("sh", "true", "")
	b.open(block)
	assert.NotContains(t, b.text(), "one of many denials")
	require.NoError(t, w.overseer.Cancel(w.ctx, block.ID))

	b.visit("/console/alerts")
	b.says("Acknowledge 105 denials")
	b.says("serious number 59")
	assert.NotContains(t, b.text(), "one of many denials")
	b.click("a", "Older")
	b.says("serious number 0")
	b.picture("alerts-many")
	b.click("button", "Acknowledge 105 denials")
	b.until(`document.getElementById("serious") && document.getElementById("denials")`+" === null", "true")
	b.says("serious number 59")
}

func openTwentyTabs(t *testing.T, w *world, b browser) {
	if !testenv.Long() || b.width != desktopWidth { // it is slow, and the size of the screen plays no part in it
		return
	}
	var tabs []browser
	var block signals.Block
	for range 20 {
		block = w.submit("sh", "true", "")
		tabs = append(tabs, b.newTab("/console/blocks/"+block.ID))
	}
	calls := func() (count float64) {
		_, after, _ := strings.Cut(w.fetch("/metrics", http.StatusOK), "\ncountersign_temporal_visibility_calls_total ")
		_, err := fmt.Sscan(after, &count)
		require.NoError(t, err)
		return count
	}
	const pulses = `performance.getEntriesByType("resource").filter((r) => r.name.includes("pulse")).length`
	last := tabs[len(tabs)-1]
	last.until(pulses+" >= 5", "true")
	// The rate is bounded whatever the machine's speed: a slow one makes fewer calls.
	began, before := time.Now(), calls()
	last.until(pulses+" >= 10", "true")
	assert.Less(t, (calls()-before)/time.Since(began).Seconds(), 5.0)
	last.click(".approve", "")
	w.ends(block, signals.Succeeded)
	for _, tab := range tabs {
		tab.do(page.Close())
	}
}

func signOut(t *testing.T, _ *world, b browser) {
	b.visit("/console/")
	b.click(".who", "")
	b.click("button", "Show a QR code")
	b.until(`document.querySelector(".qr").naturalWidth > 0`, "true")
	b.picture("account")
	link := b.eval(`document.getElementById("link").textContent`)
	b.click("button", "Sign out")
	b.says("You are not signed in")
	b.picture("signed-out")
	b.do(chromedp.Navigate(link))
	b.says("Sign in as reviewer")
	b.picture("login")
	assert.Empty(t, b.eval(`document.cookie`))
}
