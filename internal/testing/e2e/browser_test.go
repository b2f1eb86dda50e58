package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	cdpruntime "github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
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
	tab   context.Context
	width int64
	// host replaces 127.0.0.1 in the server's address. The browser keeps a sign-in for each host.
	host string
}

func (w *world) browser(token string) browser {
	b := w.signedOutBrowser()
	b.signIn(w.loginLink(token))
	return b
}

func (b browser) atOwnHost(url string) string {
	return strings.Replace(url, "127.0.0.1", cmp.Or(b.host, "127.0.0.1"), 1)
}

func (b browser) signIn(link string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.atOwnHost(link)))
	b.click("button", "Sign in as")
	b.until(`document.querySelector("nav") && document.readyState`, "complete")
}

// onEachScreen runs a test in a desktop's browser, signed in as an overseer who is also an operator.
// The long version runs it in a phone's too.
func onEachScreen(t *testing.T, settings, profile string, test func(t *testing.T, w *world, b browser)) {
	t.Parallel()
	screens := map[string]int64{"desktop": desktopWidth}
	if testenv.Long() || *screenshots != "" {
		screens["phone"] = phoneWidth
	}
	for name, width := range screens {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "warm_sandboxes = 0\n"+settings, profile)
			b := w.signedOutBrowser()
			b.width = width
			b.do(chromedp.EmulateViewport(width, 800))
			b.signIn(w.loginLink(w.newToken("reviewer", auth.Overseer, auth.Operator)))
			test(t, w, b)
		})
	}
}

const desktopWidth, phoneWidth = 1280, 390

// newTab opens another tab, which counts as being in view.
func (b browser) newTab(path string) browser {
	tab, closeTab := chromedp.NewContext(b.tab)
	b.t.Cleanup(closeTab)
	b.tab = tab
	b.prepareTab()
	b.do(chromedp.EmulateViewport(b.width, 800))
	b.visit(path)
	return b
}

// slowTab opens an empty tab for a subtest, in which every request takes 100 ms longer.
func (b browser) slowTab(t *testing.T) browser {
	w := *b.world
	w.t = t
	tab, closeTab := chromedp.NewContext(b.tab)
	t.Cleanup(closeTab)
	b.world, b.tab = &w, tab
	b.prepareTab()
	b.do(chromedp.EmulateViewport(b.width, 800), network.EmulateNetworkConditions(false, 100, -1, -1))
	b.describeOnFailure()
	return b
}

// together runs subtests at the same time. They mostly wait, so they share their parent's place among the parallel tests.
func together(t *testing.T, subtests map[string]func(*testing.T)) {
	var group sync.WaitGroup
	for name, subtest := range subtests {
		group.Go(func() { t.Run(name, subtest) })
	}
	group.Wait()
}

// prepareTab starts the tab and gives it what every test relies on.
func (b browser) prepareTab() {
	require.NoError(b.t, chromedp.Run(b.tab))
	// A headless page otherwise gains focus only with its first key, which the console rightly drops.
	b.do(markPagesBeingLeft, emulation.SetFocusEmulationEnabled(true))
}

func (w *world) signedOutBrowser(more ...chromedp.ExecAllocatorOption) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Tool(w.t, "chromium")), chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(testenv.Patience), chromedp.Flag("host-resolver-rules", "MAP laptop.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.DisableGPU, chromedp.Flag("process-per-site", true),
		chromedp.Flag("force-prefers-reduced-motion", true))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	w.t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))
	w.t.Cleanup(closeTab)
	b := browser{world: w, tab: tab, width: desktopWidth}
	b.prepareTab()
	b.describeOnFailure()
	return b
}

func (b browser) describeOnFailure() {
	b.t.Cleanup(func() {
		if b.t.Failed() {
			b.t.Logf("the browser is at %s, which says: %.3000s", b.eval("location"), b.text())
		}
	})
}

func (b browser) do(actions ...chromedp.Action) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, testenv.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Run(ctx, actions...))
}

// markPagesBeingLeft sets window.isBeingLeft as soon as the browser sets out for another document.
// Until the next page arrives, nothing else tells the two apart, and they may have the same address.
var markPagesBeingLeft = chromedp.ActionFunc(func(ctx context.Context) error {
	_, err := page.AddScriptToEvaluateOnNewDocument(`navigation.addEventListener("navigate", (event) => (window.isBeingLeft ||= !event.destination.sameDocument));`).Do(ctx)
	return err
})

// loaded waits until the page has loaded and no other is on its way.
func (b browser) loaded() {
	b.t.Helper()
	b.until(`!window.isBeingLeft && !document.body.ariaBusy && document.readyState`, "complete")
}

func (b browser) visit(path string) {
	b.t.Helper()
	b.loaded() // Chromium would abort this visit for a page that is still on its way
	b.do(chromedp.Navigate(b.atOwnHost(b.server().Address + path)))
	b.loaded()
}

// eval returns an expression's value as text, or nothing while a page is loading.
func (b browser) eval(expression string) (value string) {
	ctx, cancel := context.WithTimeout(b.tab, 10*time.Second)
	defer cancel()
	_ = chromedp.Run(ctx, chromedp.Evaluate("String("+expression+")", &value))
	return value
}

// await returns the text that a promise gives.
func (b browser) await(promise string) (value string) {
	b.t.Helper()
	b.do(chromedp.Evaluate(promise, &value, func(p *cdpruntime.EvaluateParams) *cdpruntime.EvaluateParams { return p.WithAwaitPromise(true) }))
	return value
}

func (b browser) until(expression, text string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression+" holds "+text, func() bool { return strings.Contains(b.eval(expression), text) })
}

// click clicks, with the mouse, on the first element in view that matches and holds the text, and waits for any page that this leads to.
func (b browser) click(selector, text string) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(b.aimAt(selector, text)))
	b.loaded()
}

// aimAt waits until such an element can be clicked, and returns where.
func (b browser) aimAt(selector, text string) (x, y float64) {
	b.t.Helper()
	testenv.Eventually(b.t, selector+" "+text+" can be clicked", func() bool {
		_, err := fmt.Sscan(b.eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.textContent.includes(%q) && !e.disabled).map((e) => {
			e.scrollIntoView({ block: "nearest" });
			const box = e.getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;
			return document.readyState == "complete" && e.contains(document.elementFromPoint(x, y)) && !document.getAnimations().some((a) => a instanceof CSSTransition) && x + " " + y;
		}).find(Boolean)`, selector, text)), &x, &y)
		return err == nil
	})
	return x, y
}

func (b browser) says(text string) {
	b.t.Helper()
	b.until("document.body.innerText", text)
}

func (b browser) text() string { return b.eval("document.body.innerText") }

// open shows a block's page, and waits until that takes a decision.
func (b browser) open(block signals.Block) {
	b.t.Helper()
	b.visit("/console/blocks/" + block.ID)
	b.ready(block)
}

// ready waits until a block's page takes a decision.
func (b browser) ready(block signals.Block) {
	b.t.Helper()
	b.until(`!window.isBeingLeft && document.querySelector("[data-armed] .block.current").dataset.id`, block.ID)
}

// checkAccessibility runs axe-core's rules for WCAG 2.1, levels A and AA.
func (b browser) checkAccessibility(name string) {
	b.t.Helper()
	axe, err := os.ReadFile(testenv.NodeModule(b.t, "axe-core/axe.min.js"))
	require.NoError(b.t, err)
	b.do(chromedp.Evaluate(string(axe)+";0", nil))
	assert.Empty(b.t, b.await(`axe.run({ runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"], preload: false })
		.then((r) => r.violations.map((v) => v.id + ": " + v.nodes.map((n) => n.html + " " + n.failureSummary).slice(0, 2)).join("\n"))`), name)
}

// picture checks that a page is accessible, and fits its screen and, on a phone, a finger. With -screenshots it also saves the page, light and dark.
func (b browser) picture(name string) {
	b.t.Helper()
	if name != "temporal" {
		assert.Equal(b.t, "true", b.eval("document.documentElement.scrollWidth <= innerWidth"), "%s is wider than the screen", name)
	}
	if b.width == phoneWidth {
		assert.Empty(b.t, b.eval(`[...document.querySelectorAll("button, select, summary, nav a, a.row, .skip, .who, .steps a, .pages a")]
			.filter((e) => e.checkVisibility() && Math.min(e.offsetHeight, e.offsetWidth) < 44).map((e) => e.outerHTML)`), "%s has small touch targets", name)
	}
	if name != "temporal" {
		b.checkAccessibility(name)
	}
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		var png []byte
		b.do(page.BringToFront(), emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}), chromedp.CaptureScreenshot(&png))
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, b.width, scheme)), png, 0o644))
	}
}

// Enter and Alt+Enter as a keyboard sends them. chromedp.KeyEvent would submit a form even when the page takes the key.
var (
	enterKey   = input.DispatchKeyEvent(input.KeyDown).WithKey("Enter").WithText("\r").WithWindowsVirtualKeyCode(13)
	approveKey = enterKey.WithModifiers(input.ModifierAlt)
)
