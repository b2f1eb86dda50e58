package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/signals"
)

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

func TestTheTemporalUIHasNoDeadEnds(t *testing.T) {
	onEachScreen(t, "", "", func(t *testing.T, w *world, b browser) {
		block := w.submit("sh", "true", "")
		const list = "/namespaces/default/workflows"
		b.visit(list)
		b.says(block.ID)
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

		b.visit(list)
		b.says(block.ID)
		b.eval("(window.beforeRestart = true, performance.clearResourceTimings())")
		w.flags = []string{"--listen", strings.TrimPrefix(w.server().Address, "http://")}
		w.crash()
		b.until(`performance.getEntriesByType("resource").some((r) => r.name.includes("/pulse") && r.responseStatus == 0)`, "true")
		w.start()
		b.until("window.beforeRestart", "undefined")
		b.says(block.ID)
		require.NoError(t, auth.OpenTokens(w.dir).Revoke("reviewer"))
		b.says("You are not signed in")
	})
}
