package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkpb "go.temporal.io/api/sdk/v1"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/signals"
)

// TestDecidingInTheConsole presses and types as a person does, without waiting for the page, over a slow connection.
// Its subtests share a server and a browser, and each has a tab and blocks of its own.
func TestDecidingInTheConsole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "warm_sandboxes = 0", "")
	b := w.browser(w.newToken("reviewer", auth.Overseer, auth.Operator))
	b.do(chromedp.Navigate("about:blank"))
	subtests := map[string]func(*testing.T){}
	for name, test := range map[string]func(*testing.T, browser){
		"typing a reason never approves":          typingAReasonNeverApproves,
		"a reason is kept whenever its key comes": aReasonIsKeptWheneverItsKeyComes,
		"a reason typed at once is whole":         aReasonTypedAtOnceIsWhole,
		"a reason outlasts its block":             aReasonOutlastsItsBlock,
		"a press outlasts an update":              aPressOutlastsAnUpdate,
		"a reply holds still":                     aReplyHoldsStill,
		"code comes before its button":            codeComesBeforeItsButton,
		"signing in twice":                        signingInTwice,
		"look-alike names are marked":             lookAlikeNamesAreMarked,
		"unseen files are not deleted":            unseenFilesAreNotDeleted,
		"what another port receives is of no use": whatAnotherPortReceivesIsOfNoUse,
	} {
		subtests[name] = func(t *testing.T) { test(t, b.slowTab(t)) }
	}
	together(t, subtests)
}

// onlyItself is a filter that no block matches, so that a decision does not lead on to another subtest's block.
const onlyItself = "?session=none"

// untilMarked is shell code that waits for setMark.
func untilMarked(name string) string {
	return "until [ -e /marks/" + name + " ]; do sleep 0.05; done\n"
}

func (w *world) setMark(name string) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.marks, name), nil, 0o644))
}

const reasonTyped = `document.querySelector(".block.current .reason").value`

func aReasonTypedAtOnceIsWhole(t *testing.T, b browser) {
	const reason = "do not drop the old table"
	// The keys come before the page does, or on both sides of its arrival.
	for _, betweenKeys := range []time.Duration{0, 20 * time.Millisecond} {
		block := b.submit("sh", "true", "at-once")
		b.visit("/console/?session=at-once")
		b.do(chromedp.MouseClickXY(b.aimAt("a.row", block.ID)))
		b.typeText("d"+reason+"\n", betweenKeys)
		b.says("Not sent")
		assert.Equal(t, reason, b.eval(reasonTyped))
		assert.Equal(t, signals.Pending, b.get(block).Status)
		b.typeText("|\n", 0)
		assert.Equal(t, reason, b.ends(block, signals.Denied).DecisionReason)
	}
	// The "d" went to another window, and a later one opens the field, or none does.
	block := b.submit("sh", "true", "at-once")
	for _, text := range []string{"|too wide|\n", "|too big\n"} {
		b.visit("/console/blocks/" + block.ID)
		b.typeText(text, 0)
		b.says("Not sent")
	}
	assert.Equal(t, signals.Pending, b.get(block).Status)
}

func aReasonOutlastsItsBlock(t *testing.T, b browser) {
	running := b.submit("sh", untilMarked("outlast"), "outlast")
	b.approve(running)
	next := b.submit("sh", "true", "outlast")
	b.awaitStatus(running, signals.Running)
	b.visit("/console/blocks/" + running.ID + "?session=outlast")
	b.typeText("|dit takes too lo", 0)
	shown := b.eval(`new URLSearchParams(new FormData(document.querySelector(".decide")))`)
	b.setMark("outlast")
	b.until(`document.querySelector(".block").dataset.status`, "succeeded")
	b.typeText("|ng and does harm|\n", 0)
	b.says("Not sent: it is too late")
	assert.Equal(t, "it takes too long and does harm", b.eval(reasonTyped))
	assert.Contains(t, b.post("/console/blocks/"+running.ID+"/deny", shown), "Too late")

	// The block had finished just before the first key.
	b.visit("/console/blocks/" + running.ID + "?session=outlast")
	assert.NotContains(t, b.text(), "too late")
	b.typeText("|d|no, drop it\n", 0)
	b.says("Not sent: it is too late")
	assert.Equal(t, signals.Pending, b.get(next).Status)

	// The server knows that it is too late, and the page does not yet.
	b.open(next)
	b.typeText("dnot now", 0)
	b.eval(`Object.defineProperty(document, "hidden", { value: true })`)
	require.NoError(t, b.overseer.Cancel(b.ctx, next.ID))
	b.ends(next, signals.Cancelled)
	b.typeText("\n", 0)
	b.until("document.body.innerText.toLowerCase()", "too late")
	assert.Equal(t, "not now", b.eval(reasonTyped))
}

// awaitUpdate waits until the page has fetched itself again, and has had time to show that.
func (b browser) awaitUpdate() {
	b.t.Helper()
	b.eval("performance.clearResourceTimings()")
	b.until(`performance.getEntriesByName(location.href).length >= 2`, "true")
}

func aPressOutlastsAnUpdate(t *testing.T, b browser) {
	block := b.submitAs(b.dial(b.newToken("stray", auth.Orchestrator)), one("python", "import socket; socket.gethostbyname('stray.test')", ""))[0]
	b.approve(block)
	b.ends(block, signals.Halted)
	b.visit("/console/alerts")
	b.says("is halted because")
	b.until(`document.getElementById("serious").innerText`, "Acknowledge")
	b.eval(`window.buttons = [...document.querySelectorAll("#halts button, #serious button")]`)
	b.awaitUpdate()
	assert.Equal(t, "true,true", b.eval("buttons.map((button) => button.isConnected)"), "a button that is replaced loses a press")

	// Other subtests' denials must not hold these buttons back either.
	for _, c := range []struct{ button, result string }{{"#serious button", "No alert is open"}, {"#halts button", "Nothing is halted"}} {
		x, y := b.aimAt(c.button, "")
		b.do(chromedp.MouseEvent("mousePressed", x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
		b.awaitUpdate()
		b.do(chromedp.MouseEvent("mouseReleased", x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
		b.says(c.result)
	}
}

func aReplyHoldsStill(t *testing.T, b browser) {
	const first = "echo started\n%sseq 300\n%spython -c \"from PIL import Image; Image.new('RGB', (300, 200), 'teal').show()\""
	reply := b.submitReply("", fmt.Sprintf(first, untilMarked("print"), untilMarked("end")), "echo two", "echo three")
	phone := b.slowTab(t)
	phone.width = phoneWidth
	phone.do(chromedp.EmulateViewport(phoneWidth, 800))
	b.open(reply[0])
	phone.open(reply[1])
	for _, tab := range []browser{b, phone} {
		// The largest move in any frame, as the frame is about to be drawn.
		tab.eval(fmt.Sprintf(`(() => {
			const button = document.getElementById("deny-%s"), top = () => button.getBoundingClientRect().top;
			button.scrollIntoView({ block: "nearest" });
			const start = top();
			window.moved = 0;
			new ResizeObserver(() => (moved = Math.max(moved, Math.abs(top() - start)))).observe(document.querySelector("main"));
			const frame = () => new Promise(requestAnimationFrame);
			window.largestMove = () => frame().then(frame).then(() => String(Math.floor(Math.max(moved, Math.abs(top() - start)))));
		})()`, reply[1].ID))
	}
	holdsStillUntil := func(expression, text string) {
		for _, tab := range []browser{b, phone} {
			tab.until(expression, text)
			assert.Equal(t, "0", tab.await("largestMove()"), "at %d px, when %s holds %s", tab.width, expression, text)
		}
	}
	b.approve(reply[0])
	holdsStillUntil(`document.querySelector(".output").textContent`, "started")
	b.setMark("print")
	holdsStillUntil(`document.querySelector(".output").textContent`, "300")
	b.picture("reply-running")
	b.setMark("end")
	holdsStillUntil(`document.querySelector("figure img").naturalWidth`, "300")
}

func codeComesBeforeItsButton(t *testing.T, b browser) {
	reply := b.submitReply("", "echo one", strings.Repeat("echo two\n", 60), "echo three")
	for _, b.width = range []int64{desktopWidth, phoneWidth} {
		b.do(chromedp.EmulateViewport(b.width, 800))
		b.open(reply[0])
		assert.Empty(t, b.eval(`Array.from({ length: document.body.scrollHeight / 20 }, (_, i) => 20 * i).filter((y) => {
			scrollTo(0, y);
			const box = (block, part) => block.querySelector(part).getBoundingClientRect();
			return [...document.querySelectorAll(".block")].some((block) => box(block, ".decide").top < box(block, ".code").bottom);
		})`), "at %d px, buttons come before the end of their code when scrolled so far", b.width)
		b.eval(`document.querySelector(".block:nth-of-type(2) h1").scrollIntoView({ block: "center" })`)
		b.picture("reply-second")
	}
}

func lookAlikeNamesAreMarked(t *testing.T, b browser) {
	block := b.submit("python", "ехеc = 5\nсору = print\nｅval('1')\nимя = 'сор'  # а у нас", "")
	b.visit("/console/blocks/" + block.ID)
	details, err := b.behindTheDoor().QueryWorkflow(b.ctx, block.ID, "", "__temporal_workflow_metadata")
	require.NoError(t, err)
	var metadata sdkpb.WorkflowMetadata
	require.NoError(t, details.Get(&metadata))
	for place, shown := range map[string]string{"the page": b.text(), "the terminal": b.cli("show", block.ID), "Temporal's details": metadata.GetCurrentDetails()} {
		for _, line := range []string{"⟦U+0435⟧⟦U+0445⟧⟦U+0435⟧c = 5", "⟦U+0441⟧⟦U+043E⟧⟦U+0440⟧⟦U+0443⟧ = print", "⟦U+FF45⟧val('1')", "имя = 'сор'  # а у нас"} {
			assert.Contains(t, shown, line, place)
		}
	}
}

func unseenFilesAreNotDeleted(t *testing.T, b browser) {
	b.openSession("unseen", "")
	b.visit("/console/sessions/unseen")
	b.says("It has none")
	b.click("summary", "Restart or close")
	// The first upload is new, and the second replaces it with as many bytes.
	for _, c := range []struct{ button, contents string }{{"Restart", "1"}, {"Close", "2"}} {
		b.aimAt("button", c.button)
		b.eval(`Object.defineProperty(document, "hidden", { value: true, configurable: true })`) // so the page does not learn of it
		shown := b.eval(`document.querySelector(".end").dataset.shown`)
		b.put("unseen", "sales.csv", c.contents)
		b.click("button", c.button)
		b.says("Nothing was deleted")
		files, err := b.operator.Files(b.ctx, "unseen")
		require.NoError(t, err)
		require.Len(t, files, 1)
		b.eval(`(delete document.hidden, document.dispatchEvent(new Event("visibilitychange")))`)
		b.until(fmt.Sprintf(`document.querySelector(".end").dataset.shown != %q`, shown), "true")
		b.says("sales.csv")
	}
	b.click("button", "Restart")
	b.says("1 restart")
}

func signingInTwice(t *testing.T, b browser) {
	b.host = "localhost"
	b.do(chromedp.Navigate(b.atOwnHost(b.loginLink(b.newToken("ann", auth.Overseer)))))
	press := chromedp.MouseClickXY(b.aimAt("button", "Sign in as ann"))
	b.do(press, chromedp.Sleep(90*time.Millisecond), press)
	b.until(`document.querySelector(".who").textContent`, "ann")

	// Someone else signs in from another tab.
	block := b.submit("sh", "true", "")
	b.visit("/console/blocks/" + block.ID + onlyItself)
	b.ready(block)
	b.slowTab(t).signIn(b.loginLink(b.newToken("bo", auth.Overseer)))
	b.says("now signed in as bo")
	b.click(".approve", "")
	b.says("now signed in as bo")
	assert.Equal(t, "ann", b.eval(`document.querySelector(".who").textContent`))
	assert.Equal(t, signals.Pending, b.get(block).Status)
	b.do(chromedp.Reload())
	b.click(".approve", "")
	assert.Equal(t, "bo", b.ends(block, signals.Succeeded).DecidedBy)

	// A sign-in leads on to the address that was last asked for. If that is a block's own HTML, it does not become the page.
	html := fmt.Sprintf(`<body data-started=%s><button id=planted>Next</button>`, b.eval("document.body.dataset.started"))
	drawn := b.run("python", fmt.Sprintf("class Page:\n    def _repr_html_(self): return %q\ndisplay(Page())", html), "", signals.Succeeded)
	require.Len(t, drawn.Displays, 1)
	figure := "/console/blocks/" + drawn.ID + "/displays/" + drawn.Displays[0].Name
	b.visit(figure)
	b.do(chromedp.Navigate(b.atOwnHost(b.loginLink(b.newToken("cy", auth.Overseer)))))
	b.click("button", "Sign in as cy")
	assert.Equal(t, figure+" null", b.eval(`location.pathname + " " + document.getElementById("planted")`))
}

func whatAnotherPortReceivesIsOfNoUse(t *testing.T, b browser) {
	drawn := b.run("python", "from PIL import Image; Image.new('RGB', (9, 9)).show()", "", signals.Succeeded)
	waiting := b.submit("sh", "echo confidential", "")
	b.visit("/console/blocks/" + waiting.ID)
	form := b.eval(`new URLSearchParams(new FormData(document.querySelector(".decide")))`)
	b.visit("/console/blocks/" + drawn.ID)
	image := b.eval(`document.querySelector("figure img").getAttribute("src")`)
	imagePath, pass, _ := strings.Cut(image, "?")

	received := make(chan http.Header, 10)
	other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- r.Header }))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL + "/console/"))
	cookie := (<-received).Get("Cookie")
	require.NotEmpty(t, cookie, "the browser sends the cookie to every port")
	assert.Equal(t, "0", b.eval("localStorage.length"))

	base := b.server().Address
	send := func(method, path, body, accept, key string) (int, string) {
		request, err := http.NewRequest(method, base+path, strings.NewReader(body))
		require.NoError(t, err)
		request.Header = http.Header{"Cookie": {cookie}, "Origin": {base}, "Accept": {accept}, auth.KeyHeader: {key}, "Content-Type": {"application/x-www-form-urlencoded"}}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(text)
	}
	block, workflow := "/console/blocks/"+waiting.ID, "/api/v1/namespaces/default/workflows/"+waiting.ID
	for _, key := range []string{"", "a-key-of-the-other-port's-own"} {
		for _, path := range []string{block + "/approve", block + "/deny", "/console/account", "/console/logout", "/console/alerts/ack", "/console/halts/resume",
			"/console/sessions/any/close", workflow + "/signal/approve", workflow + "/cancel"} {
			code, _ := send("POST", path, form, "text/html", key)
			assert.Equal(t, http.StatusUnauthorized, code, path)
		}
		for _, path := range []string{"/console/", block, block + "?" + pass, "/console/history", "/console/pulse", imagePath, workflow} {
			code, _ := send("GET", path, "", "*/*", key)
			assert.Equal(t, http.StatusUnauthorized, code, path)
			_, page := send("GET", path, "", "text/html", key)
			assert.NotRegexp(t, "confidential|reviewer|PNG", page, path)
		}
	}
	assert.Equal(t, signals.Pending, b.get(waiting).Status)
}
