package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// startProvider starts npm's oidc-provider, and returns its issuer.
func startProvider(t *testing.T, groupsFile, secret string) string {
	testenv.NodeModule(t, "oidc-provider")
	cmd := exec.Command(testenv.Tool(t, "node"), "testdata/provider.js", groupsFile, secret)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if issuer, ok := strings.CutPrefix(lines.Text(), "issuer "); ok {
			return issuer
		}
	}
	require.FailNow(t, "the provider did not start")
	return ""
}

// signOn goes from a page that asks for a sign-in through the provider's.
func (b browser) signOn(name string) {
	b.t.Helper()
	b.click("#sign-on", "")
	b.until(`document.querySelector("input[name=name]") && document.readyState`, "complete")
	b.do(chromedp.SendKeys("input", name+"\r", chromedp.ByQuery))
}

func TestTwoPeopleSignInByGroupAndApprove(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const secret = "the-clients-secret"
	w := newWorld(t, "", "")
	setGroups := func(annHas string) string {
		return w.beside("groups.json", fmt.Sprintf(`{"id-ann": [%s], "id-bo": ["sre", "sales"], "id-cy": ["platform"], "id-eve": ["sales"]}`, annHas))
	}
	issuer := startProvider(t, setGroups(`"sre", "platform"`), secret)
	links := make(chan string, 10)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&message))
		links <- regexp.MustCompile(`<(.*)\|`).FindStringSubmatch(message.Text)[1]
	}))
	defer chat.Close()

	// The guide's configuration, for a server that is running.
	var settings string
	for _, example := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(manual(t)["docs/team.md"], -1)[1:] {
		settings += example[1]
	}
	settings = strings.NewReplacer("https://login.example.org", issuer, `"oidc-secret"`, fmt.Sprintf("%q", w.beside("secret", secret+"\r\n")),
		`"slack-url"`, fmt.Sprintf("%q", w.beside("url", chat.URL)), "approvals = 2", fmt.Sprintf("approvals = 2\nimage = %q", testenv.Image(t))).Replace(settings)
	w.configure(settings, "")
	assert.Equal(t, "Changed: notify, oidc, profiles.production.\n", w.cli("reload"))
	submit := func() signals.Block {
		request := one("sh", "echo deployed", "")
		request.Profile = "production"
		return w.submitAs(w.orchestrator, request)[0]
	}
	block := submit()
	link := <-links
	arrive := func(name string) browser {
		b := w.signedOutBrowser()
		b.do(chromedp.Navigate(b.atOwnHost(link)))
		b.signOn(name)
		return b
	}
	enter := func(name string) browser {
		b := arrive(name)
		b.says("for up to 12h")
		b.click("button", "Sign in as "+name)
		b.says("echo deployed")
		return b
	}
	arrive("eve").says("You are in no group")
	enter("cy")
	ann := enter("ann")
	ann.click("button", "Approve")
	ann.says("1 of 2")

	t.Log("Ann counts once, in a terminal or with a token too")
	ann.visit("/console/account")
	ann.click("button", "Show a code")
	ann.until(`document.getElementById("code")?.textContent.length`, "26")
	code, home := ann.eval(`document.getElementById("code").textContent`), t.TempDir()
	elsewhere := func(stdin string, args ...string) string {
		cmd := w.command(args...)
		cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(cmd.Env, "XDG_CONFIG_HOME="+home, "COUNTERSIGN_DATA="+home+"/none")
		output, _ := cmd.CombinedOutput()
		return string(output)
	}
	assert.Contains(t, elsewhere(" "+code+"\r\n", "login", w.server().Address), "Signed in as ann (operator, overseer)")
	assert.Contains(t, elsewhere(code, "login", w.server().Address), "used already")
	assert.Contains(t, elsewhere("", "token", "add", "Ann", "--role", "overseer"), "exists")
	assert.Regexp(t, `ann +operator,overseer .*platform,sre`, elsewhere("", "token", "list"))
	var saved struct{ Token string }
	data, err := os.ReadFile(home + "/countersign/login.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &saved))
	require.ErrorContains(t, w.dial(saved.Token).Approve(w.ctx, block.ID, signals.Decision{Digest: block.Digest}), "has approved the block already")
	require.ErrorContains(t, w.overseer.Approve(w.ctx, block.ID, signals.Decision{Digest: block.Digest}), "not one of this profile's approvers")
	bo := enter("bo")
	bo.click("button", "Approve")
	assert.Equal(t, []string{"ann", "bo"}, w.ends(block, signals.Succeeded).Approvers.ApprovedBy)

	t.Log("An operator halts an agent, and reads its usage")
	ann.visit("/console/alerts")
	ann.do(chromedp.SendKeys("#halt [name=name]", "orchestrator", chromedp.ByQuery), chromedp.SendKeys("#halt [name=reason]", "too <b>costly</b>\r", chromedp.ByQuery))
	ann.says("is halted because ann said: too <b>costly</b>")
	ann.picture("halt")
	ann.click("button", "Resume")
	ann.says("Nothing is halted")
	ann.visit("/console/usage")
	ann.says("orchestrator: 1 succeeded")
	ann.picture("usage")

	t.Log("Someone who is revoked, or has lost the group, is out")
	second := submit()
	bo.open(second)
	bo.click("button", "Approve")
	bo.says("1 of 2")
	w.cli("token", "revoke", "bo")
	testenv.Eventually(t, "the approval is withdrawn", func() bool { return len(w.get(second).Approvers.ApprovedBy) == 0 })
	arrive("bo").says("revoked your access")
	setGroups(`"sales"`)
	arrive("ann").says("You are in no group")
	assert.Contains(t, elsewhere("", "list"), "revoked or expired")
	w.cli("token", "readmit", "bo")
	enter("bo")
	third := submit()
	w.cli("deny", third.ID)
	w.ends(third, signals.Denied)

	t.Log("An export says who could have approved")
	for id, able := range map[string]string{block.ID: "ann, bo", third.ID: "bo"} {
		assert.Contains(t, w.cli("audit", "replay", w.beside("export.json", w.cli("audit", "export", id))), "Able to approve it while it waited: "+able+"\n")
	}
	var kinds []string
	for _, entry := range jsonLines[audit.Receipt](t, w.cli("audit", "events", "--json", "--person", "ann")) {
		kinds = append(kinds, entry.Event.Kind)
	}
	assert.ElementsMatch(t, []string{"signed_in", "submitter_halted", "submitter_resumed", "sign_in_refused"}, kinds)
	w.cli("audit", "verify")
	assert.False(t, strings.Contains(w.stored(), secret) || strings.Contains(w.stored(), saved.Token))
	assert.NotContains(t, w.cli("token", "list"), "\neve ")
	_, err = w.dial(w.newToken("watcher", auth.Auditor)).EditToken(w.ctx, auth.Edit{Action: auth.ActionReadmit, Name: "bo"})
	require.ErrorContains(t, err, "needs the role operator")
}
