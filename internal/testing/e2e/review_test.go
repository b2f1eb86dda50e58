package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// download clicks on a link, and returns the file that the browser saves.
func (b browser) download(name string) string {
	b.t.Helper()
	folder := b.t.TempDir()
	b.do(cdpbrowser.SetDownloadBehavior(cdpbrowser.SetDownloadBehaviorBehaviorAllow).WithDownloadPath(folder), chromedp.MouseClickXY(b.aimAt("a[download]", name)))
	var data []byte
	testenv.Eventually(b.t, name+" is saved", func() bool {
		data, _ = os.ReadFile(filepath.Join(folder, name))
		return len(data) > 0
	})
	b.eval("window.isBeingLeft = false")
	return string(data)
}

func TestAPersonSeesARiskTakesItAndTakesItBack(t *testing.T) {
	onEachScreen(t, "", "", func(t *testing.T, w *world, b browser) {
		b = b.slowTab(t)
		const sales = "region,amount\nnorth,120\nsouth,\nnorth,120\neast,95\n"
		local := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(local, "sales.csv"), []byte(sales), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(local, "cleaning.py"), []byte("def tidy(df):\n    return df.dropna()\n"), 0o600))
		w.openSession("q3", "")
		b.visit("/console/sessions/q3")
		b.do(chromedp.SetUploadFiles(".upload input", []string{filepath.Join(local, "sales.csv"), filepath.Join(local, "cleaning.py")}, chromedp.ByQuery))
		b.says("Upload of cleaning.py, by reviewer")
		w.run("sh", "sed -i 's/dropna()/dropna().drop_duplicates()/' cleaning.py", "q3", signals.Succeeded)

		request := one("python", "import pandas as pd\nfrom cleaning import tidy\n\ndf = tidy(pd.read_csv(\"sales.csv\"))\ndf.to_csv(\"sales.csv\", index=False)\n"+
			"df.groupby(\"region\").sum().to_csv(\"totals.csv\")\nprint(len(df), \"rows kept\")\n", "q3")
		request.Origin = "Clean the sales data, and total it by region"
		block := w.submitAs(w.orchestrator, request)[0]
		b.open(block)
		assert.Equal(t, "Overwrites sales.csv, which you uploaded line 5", b.eval(`document.querySelector(".effects li").innerText`))
		b.says("can be undone")
		b.picture("effects")
		b.click(".effects a", "line 5")
		assert.Equal(t, `df.to_csv("sales.csv", index=False)`, b.eval("document.activeElement.textContent"))
		b.click("summary", "changed since it was uploaded")
		b.says("+    return df.dropna().drop_duplicates()")
		b.picture("used")
		b.click("button", "Approve")
		b.says("was approved by you. It succeeded.")
		b.click("#outcome a", block.ID)
		b.says("-south,")
		assert.NotContains(t, b.text(), "not foretold")
		b.aimAt("button", "Undo")
		b.picture("diff")
		assert.Contains(t, b.download("totals.csv"), "north,120")
		b.click("button", "Undo")
		b.says("It was undone by reviewer")
		b.click(".brief a", "q3")
		b.says("Undo to before step")
		assert.Equal(t, sales, b.download("sales.csv"))
		assert.NotContains(t, b.eval(`document.getElementById("files").innerText`), "totals.csv")
		b.picture("files")
	})
}

func TestWhatTheConsoleShows(t *testing.T) {
	image := "\nimage = \"" + testenv.Image(t) + "\"\n"
	onEachScreen(t, "", "[profiles.two]\napprovals = 2"+image+"[profiles.nobody]\napprovers = [\"ghost\"]"+image, func(t *testing.T, w *world, b browser) {
		inProfile := func(profile, code string) signals.Block {
			request := one("sh", code, "")
			request.Profile = profile
			return w.submitAs(w.orchestrator, request)[0]
		}
		w.openSession("s", "")
		w.put("s", "data.csv", "1\n")
		first := w.run("sh", `mkdir -p a/b; for n in $(seq 250); do echo $n > a/b/$n.txt; done; echo '<svg onload="alert(1)"/>' > a/x.svg; rm "$(echo ZGF0YS5jc3Y= | base64 -d)"`, "s", signals.Succeeded)

		t.Log("A change that was not foretold is marked")
		b.visit("/console/")
		b.until(`document.getElementById("unforeseen").innerText`, "Not foretold: it changed or deleted data.csv")
		b.picture("unforeseen")
		b.visit("/console/blocks/" + first.ID)
		b.until(`document.querySelector(".file").innerText`, "data.csv not foretold")

		t.Log("An undo that would take back more than its page said is refused")
		w.put("s", "late.txt", "x")
		b.click("button", "Undo")
		b.says("Nothing was undone")
		b.visit("/console/blocks/" + first.ID)
		b.says("That also takes back: upload of late.txt")

		t.Log("Folders can be browsed, and what a block made is never a page")
		b.visit("/console/sessions/s")
		b.click("#files a", "a/")
		assert.Equal(t, fmt.Sprint(http.StatusOK, " application/octet-stream attachment; filename=x.svg sandbox"), b.await(`fetch(document.querySelector("#files li a[download]").href)
			.then((r) => [r.status, r.headers.get("Content-Type"), r.headers.get("Content-Disposition"), r.headers.get("Content-Security-Policy").split(";")[0]].join(" "))`))
		b.click("#files a", "b/")
		b.click("#files a", "More")
		assert.Equal(t, "99\n", b.download("99.txt"))

		t.Log("A closed session is recovered, and an old block leads to the session that it ran in")
		w.cli("session", "close", "s")
		b.visit("/console/sessions/s")
		b.click("button", "Recover")
		b.says("Recovery of the files")
		b.says("late.txt")
		w.cli("session", "restart", "s")
		b.says("The session was restarted")
		b.visit("/console/blocks/" + first.ID)
		b.click(".brief a", "s")
		b.says("opened again")
		assert.NotContains(t, b.text(), "Restart or close")

		t.Log("Every decision is shown, and History has a field for each thing")
		ann, joanna := w.dial(w.newToken("ann", auth.Overseer)), w.dial(w.newToken("joanna", auth.Overseer))
		both := inProfile("two", "#!/bin/sh\necho '1    2'; echo '3    "+fmt.Sprintf("%0200d", 4)+"'; sleep 600")
		require.NoError(t, ann.Approve(w.ctx, both.ID, signals.Decision{Digest: both.Digest, Reason: "looks fine"}))
		w.approve(both)
		w.awaitStatus(both, signals.Running)
		require.NoError(t, joanna.Deny(w.ctx, both.ID, "too slow"))
		denied := w.submit("sh", "echo other", "")
		require.NoError(t, joanna.Deny(w.ctx, denied.ID, ""))
		w.ends(both, signals.Cancelled)
		b.visit("/console/blocks/" + both.ID)
		assert.Regexp(t, `(?s)approved by ann at .*: looks fine.*approved by \S+ at.*stopped by joanna at .*: too slow`, b.text())
		assert.Equal(t, "true", b.eval(`document.querySelector(".output").scrollWidth > document.querySelector(".output").clientWidth`), "a table scrolls")
		today := time.Now().UTC().Format(time.DateOnly)
		for query, rows := range map[string]string{"person=ann": "1", "q=ann": "1", "person=joanna": "2", "agent=ann": "0", "file=data.csv": "1", "file=ata.csv": "0", "file=x.svg": "1", "until=" + today: "3"} {
			b.visit("/console/history?" + query)
			assert.Equal(t, rows, b.eval(`document.querySelectorAll("a.row").length`), query)
		}
		b.visit("/console/history?person=ann")
		assert.Regexp(t, `(?s)echo '1 .*approved by ann: looks fine · approved by \S+ · stopped by joanna: too slow`, b.text())
		b.picture("history-fields")

		t.Log("A failure is reported to whoever approved it")
		failing := w.submit("sh", "exit 3", "")
		b.open(failing)
		b.click("button", "Approve")
		b.says("It ended as failed. The block exited with code 3.")

		t.Log("A filter survives a key, Back and a reply's links")
		reply := w.submitAs(w.orchestrator, client.Request{Session: "f", Blocks: batch("echo 1", "echo 2").Blocks})
		b.visit("/console/")
		b.do(chromedp.Focus("#filter-agent", chromedp.ByQuery), chromedp.KeyEvent(kb.ArrowDown))
		b.until("location.search + document.activeElement.id + document.body.ariaBusy", "agent=orchestrator&session=&profile=filter-agentnull")
		b.click("a.row", reply[0].ID)
		b.click(".steps a", "2")
		assert.Equal(t, "?agent=orchestrator", b.eval("location.search"))
		b.eval("history.go(-3)")
		b.until(`"[" + location.search + document.getElementById("filter-agent").value + "]"`, "[]")

		t.Log("The page says why nobody can approve, why an auditor cannot, and why a sign-in has ended")
		b.visit("/console/blocks/" + inProfile("nobody", "true").ID)
		b.says("no overseer's token for ghost")
		link := w.loginLink(w.newToken("aud", auth.Auditor))
		auditor := w.signedOutBrowser()
		auditor.signIn(link)
		auditor.says("Nothing waits for you, because only an overseer")
		auditor.visit("/console/blocks/" + reply[0].ID)
		auditor.says("You cannot decide it")
		b.do(chromedp.Navigate(link))
		b.says("still signed in as reviewer")
		w.cli("token", "revoke", "aud")
		auditor.says("the token that you signed in with was revoked")
		auditor.says("Ask the operator for a new token")
	})
}
