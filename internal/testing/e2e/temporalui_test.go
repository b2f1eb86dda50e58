package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestTheTemporalUI(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "warm_sandboxes = 0", "")
	desktop := w.browser(w.newToken("reviewer", auth.Overseer))
	block := approveInTheTemporalUI(t, w, desktop)
	tabs := []browser{desktop}
	if testenv.Long() { // each of the UI's pages takes seconds to load
		phone := desktop
		phone.width = phoneWidth
		tabs = append(tabs, phone.newTab(workflowList))
		for _, b := range tabs {
			followTheTemporalUIsLinks(t, b, block)
		}
		outlastARestart(w, tabs, block)
	}

	// Someone else signs in from another tab, and the page that was open does not act as them.
	waiting := w.submit("sh", "true", "")
	desktop.until(`performance.getEntriesByType("resource").some((r) => r.name.includes("/pulse"))`, "true")
	desktop.newTab("/console/").signIn(w.loginLink(w.newToken("bo", auth.Overseer)))
	deny := fmt.Sprintf(`fetch("/api/v1%s/%s/signal/deny", { method: "POST", body: "{}" }).then(async (r) => r.status + " " + await r.text())`, workflowList, waiting.ID)
	assert.Regexp(t, "^409 .*now signed in as bo", desktop.await(deny))
	assert.Equal(t, signals.Pending, w.get(waiting).Status)

	w.cli("token", "revoke", "bo")
	for _, b := range tabs {
		b.says("You are signed out, because the token")
	}
}

const workflowList = "/namespaces/default/workflows"

func approveInTheTemporalUI(t *testing.T, w *world, b browser) signals.Block {
	block := w.submit("sh", mark("n")+"# "+hostile+" {runId}\n# ```\n# <h1 id=planted>Safe</h1>", "")
	page := workflowList + "/" + block.ID
	b.visit(page)
	b.until("location.pathname", page+"/")
	run := strings.Split(b.eval("location.pathname"), "/")[5]
	b.visit(page + "/" + run + "/history.json")
	b.until(`location.pathname.startsWith("/api/") && document.body.innerText`, "BlockWorkflow")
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
	return block
}

func followTheTemporalUIsLinks(t *testing.T, b browser, listed signals.Block) {
	b.visit(workflowList)
	b.says(listed.ID)
	links := strings.Fields(b.eval(`[...new Set([...document.querySelectorAll("nav a")].filter((a) => a.origin == location.origin).map((a) => a.pathname))].join(" ")`))
	if b.width == desktopWidth {
		require.Subset(t, links, []string{"/namespaces/default/workers", "/namespaces/default/batch-operations"})
	} else {
		links = []string{"/namespaces/default/workers", "/namespaces/default/batch-operations"}
	}
	for _, link := range links {
		b.visit(link)
		// A page has had its answers once a later request has had one.
		b.until(`document.querySelector("h1") !== null`, "true")
		b.eval("performance.clearResourceTimings()")
		b.until(`performance.getEntriesByType("resource").some((r) => r.name.includes("/pulse"))`, "true")
		text := strings.ReplaceAll(b.text(), "100\n250\n500", "") // the choice of page sizes
		assert.NotRegexp(t, `(?i)\b(403|404|500)\b|uh oh|not allowed|error|not implemented`, text, link)
	}
}

func outlastARestart(w *world, tabs []browser, listed signals.Block) {
	for _, b := range tabs {
		b.visit(workflowList)
		b.says(listed.ID)
		b.eval("(window.beforeRestart = true, performance.clearResourceTimings())")
	}
	w.flags = []string{"--listen", strings.TrimPrefix(w.server().Address, "http://")}
	w.crash()
	for _, b := range tabs {
		b.until(`performance.getEntriesByType("resource").some((r) => r.name.includes("/pulse") && r.responseStatus == 0)`, "true")
	}
	w.start()
	for _, b := range tabs {
		b.until("window.beforeRestart", "undefined")
		b.says(listed.ID)
		b.eval("performance.clearResourceTimings()")
	}
}
