package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

var screenshots = flag.String("screenshots", "", "write pictures of the console to this folder")

func (w *world) loginLink(token string) string {
	cmd := w.command("open")
	cmd.Env = append(cmd.Env, "COUNTERSIGN_TOKEN="+token)
	link, err := cmd.Output()
	require.NoError(w.t, err)
	return strings.TrimSpace(string(link))
}

// browser is a signed-in Chromium that can reach only loopback.
type browser struct {
	*world
	tab context.Context
}

func (w *world) browser(token string) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Tool(w.t, "chromium")), chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(testenv.Patience), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.DisableGPU)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	w.t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))
	w.t.Cleanup(closeTab)
	require.NoError(w.t, chromedp.Run(tab))
	b := browser{w, tab}
	w.t.Cleanup(func() {
		if w.t.Failed() {
			w.t.Logf("the browser is at %s, which says: %.3000s", b.eval("location"), b.eval("document.body.innerText"))
		}
	})
	// Otherwise a headless page gains focus only with its first key, which the console rightly drops.
	b.do(emulation.SetFocusEmulationEnabled(true), chromedp.Navigate(w.loginLink(token)))
	return b
}

func (b browser) do(actions ...chromedp.Action) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, testenv.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Run(ctx, actions...))
}

func (b browser) visit(path string) { b.do(chromedp.Navigate(b.server().Address + path)) }

// eval returns an expression's value as text, or nothing while a page is loading.
func (b browser) eval(expression string) (value string) {
	ctx, cancel := context.WithTimeout(b.tab, 10*time.Second)
	defer cancel()
	_ = chromedp.Run(ctx, chromedp.Evaluate("String("+expression+")", &value))
	return value
}

func (b browser) until(expression, text string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression+" holds "+text, func() bool { return strings.Contains(b.eval(expression), text) })
}

// click clicks, with the mouse, on the first element in view that matches and holds the text.
func (b browser) click(selector, text string) {
	b.t.Helper()
	var x, y float64
	testenv.Eventually(b.t, selector+" "+text+" can be clicked", func() bool {
		_, err := fmt.Sscan(b.eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.textContent.includes(%q) && !e.disabled).map((e) => {
			const box = e.getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;
			return e.contains(document.elementFromPoint(x, y)) && !document.getAnimations().some((a) => a instanceof CSSTransition) && x + " " + y;
		}).find(Boolean)`, selector, text)), &x, &y)
		return err == nil
	})
	b.do(chromedp.MouseClickXY(x, y))
}

// ready waits until a block's page takes a decision.
func (b browser) ready(block signals.Block) {
	b.t.Helper()
	b.until(`document.querySelector("[data-armed] #block").dataset.id`, block.ID)
}

func (b browser) picture(name string) {
	if *screenshots == "" {
		return
	}
	for _, shape := range []struct {
		suffix, scheme string
		width, height  int64
	}{{"-narrow", "dark", 390, 800}, {"", "light", 1280, 800}} {
		var png []byte
		b.do(chromedp.EmulateViewport(shape.width, shape.height),
			emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: shape.scheme}}), chromedp.CaptureScreenshot(&png))
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+shape.suffix+".png"), png, 0o644))
	}
}

var approveKey = chromedp.KeyEvent(kb.Enter, chromedp.KeyModifiers(input.ModifierAlt))

const hostile = "<img src=x id=planted> [link](http://a.test) \x1b[2J\u202e"

func TestTheConsole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", fmt.Sprintf("[profiles.data]\nimage = %q", testenv.Image(t)))
	b := w.browser(w.newToken("reviewer", auth.Overseer, auth.Operator))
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
	assert.Regexp(t, `(?s)KeyError.*-axes = .*Total.*\+axes = .*total.*sales.csv`, b.eval("document.body.innerText"))
	b.picture("block")
	b.ready(first)
	b.do(approveKey)
	assert.Equal(t, "reviewer", w.ends(first, signals.Succeeded).DecidedBy)

	// A key that comes as a page is shown was meant for another.
	b.ready(second)
	b.eval(`(window.dispatchEvent(new Event("pageshow")), document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", altKey: true, bubbles: true })))`)
	b.ready(second)
	assert.Equal(t, signals.Pending, w.get(second).Status)
	assert.Regexp(t, `<img src=x id=planted>.*⟦U\+001B⟧\[2J⟦U\+202E⟧.*⟦500 blanks⟧ rm -r`, b.eval(`document.getElementById("code").textContent`))
	b.picture("hidden")
	b.ready(second)
	// As a keyboard sends it: chromedp.KeyEvent would type the letter even though the page takes the key.
	b.do(input.DispatchKeyEvent(input.KeyDown).WithKey("d").WithText("d"), chromedp.KeyEvent("a bad <i id=planted>"), chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "a bad <i id=planted>", w.ends(second, signals.Denied).DecisionReason)

	b.ready(third)
	w.approve(third)
	b.until(`document.getElementById("output").textContent`, "<img src=x id=planted> [link](http://a.test) ⟦U+001B⟧[2J⟦U+202E⟧")
	w.awaitStatus(third, signals.Running) // the output above was live
	w.release()
	w.ends(third, signals.Succeeded)

	b.visit("/console/blocks/" + first.ID)
	b.until(`document.querySelector("figure img").naturalWidth`, "500")
	b.picture("result")
	w.run("python", "import socket; socket.gethostbyname('collector.test')", "", signals.Halted)
	w.awaitAlert(second.ID + ".denied")
	for path, text := range map[string]string{
		"alerts": "is halted because", "sessions": "sales", "history": "decided by reviewer", "history?q=PLANTED": "<img src=x id=planted>",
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

func TestApprovingInTheTemporalUI(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	block := w.submit("sh", mark("n")+"# "+hostile+" {runId}\n# ```\n# <h1 id=planted>Safe</h1>", "")
	b := w.browser(w.newToken("reviewer", auth.Overseer))
	page := "/namespaces/default/workflows/" + block.ID
	b.visit(page)
	b.until("location.pathname", page+"/")
	run := strings.Split(b.eval("location.pathname"), "/")[5]
	b.visit(page + "/" + run + "/user-metadata")
	const frames = `[...document.querySelectorAll("iframe")].map((frame) => frame.contentDocument)`
	b.until(frames+".map((d) => d.body.innerText)", "<h1 id=planted>Safe</h1>")
	assert.Contains(t, strings.ReplaceAll(b.eval(frames+".map((d) => d.body.innerText)"), "↩\n", ""), "⟦U+202E⟧ {⟦literal⟧runId}")
	assert.Equal(t, "false", b.eval(frames+`.some((d) => d.querySelector("#planted, a"))`))
	b.picture("temporal")

	b.click("button", "More Actions")
	b.click(`[data-testid="signal-button"]`, "")
	b.click("dialog[open] button:has(#signal-select)", "")
	b.click(`dialog[open] :is([role="menuitem"], [role="option"])`, "approve")
	b.click("dialog[open] .cm-content", "")
	b.do(input.InsertText(`{"digest": "` + block.Digest[:12] + `"}`))
	b.until(`document.querySelector("dialog[open] .cm-content").innerText`, block.Digest[:12])
	b.click(`dialog[open] [data-testid="confirm-modal-button"]`, "")
	assert.Equal(t, "reviewer", w.ends(block, signals.Succeeded).DecidedBy)
	assert.Equal(t, 1, w.runs("n"))
}

func TestOnlyOwnPagesWithACookieGetThrough(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	block := w.run("sh", "echo x > a.png", "s", signals.Succeeded)
	waiting := w.submit("sh", mark("n"), "")
	base, link := w.server().Address, w.loginLink(w.newToken("reviewer", auth.Overseer))
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	signedIn, stranger := &http.Client{Jar: jar}, &http.Client{}
	send := func(c *http.Client, method, url, body string, headers ...string) (int, string) {
		request, err := http.NewRequest(method, url, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		for i := 0; i < len(headers); i += 2 {
			if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
				request.Host = headers[i+1]
			}
		}
		response, err := c.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		if response.Request.Response != nil && url == link {
			assert.Contains(t, response.Request.Response.Header.Get("Set-Cookie"), "HttpOnly")
		}
		return response.StatusCode, string(text)
	}
	expect := func(want int, c *http.Client, method, url, body string, headers ...string) {
		t.Helper()
		code, text := send(c, method, url, body, headers...)
		assert.Equal(t, want, code, "%s %s %v: %.200s", method, url, headers, text)
	}
	expect(200, signedIn, "GET", link, "")
	expect(401, stranger, "GET", link, "")

	workflows := "/api/v1/namespaces/default/workflows/"
	rawHistory := workflows + block.ID + "/run/" + w.history(w.behindTheDoor(), block.ID)[0].GetWorkflowExecutionStartedEventAttributes().GetFirstExecutionRunId() + "/history.json"
	for _, path := range []string{"/console/", "/console/blocks/" + block.ID, "/namespaces/default/workflows", workflows + block.ID, rawHistory} {
		expect(200, signedIn, "GET", base+path, "")
		expect(401, stranger, "GET", base+path, "", "Authorization", "Bearer "+w.token(auth.Overseer))
		expect(403, signedIn, "GET", base+path, "", "Host", "rebound.test")
		expect(403, signedIn, "GET", base+path, "", "Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "empty")
	}
	_, text := send(signedIn, "GET", base+rawHistory, "")
	assert.Contains(t, text, "BlockWorkflow")
	for path, body := range map[string]string{"/console/blocks/" + waiting.ID + "/approve": "digest=" + waiting.Digest, workflows + waiting.ID + "/signal/deny": "{}"} {
		expect(401, stranger, "POST", base+path, body, "Origin", base)
		expect(403, signedIn, "POST", base+path, body, "Origin", "http://127.0.0.1:1")
		expect(403, signedIn, "POST", base+path, body)
	}
	expect(403, signedIn, "POST", base+workflows+waiting.ID+"/terminate", "{}", "Origin", base)
	expect(403, signedIn, "GET", base+"/console/blocks/"+block.ID+"/files/a.png", "")
	expect(401, signedIn, "GET", base+"/v1/me", "")
	assert.Equal(t, signals.Pending, w.get(waiting).Status)

	require.NoError(t, auth.OpenTokens(w.dir).Revoke("reviewer"))
	expect(401, signedIn, "GET", base+"/console/", "")
	_, err = w.command("open").Output()
	assert.Error(t, err, "the overseer's token file is taken only on a terminal")
}
