package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// browserKey sends a key with each request, as the console's script does.
type browserKey string

func (key browserKey) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(auth.KeyHeader, string(key))
	return http.DefaultTransport.RoundTrip(r)
}

// newHTTPBrowser returns a client that can sign in to the console.
func newHTTPBrowser(t *testing.T) *http.Client {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &http.Client{Jar: jar, Transport: browserKey(rand.Text())}
}

func TestOnlyOwnPagesWithACookieGetThrough(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", "")
	block := w.run("sh", "echo x > a.png", "s", signals.Succeeded)
	waiting := w.submit("sh", mark("n"), "")
	base, link := w.server().Address, w.loginLink(w.newToken("reviewer", auth.Overseer))
	signedIn, stranger := newHTTPBrowser(t), &http.Client{}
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
		if response.Request.Response != nil && strings.HasSuffix(url, auth.LoginPath) {
			assert.Contains(t, response.Request.Response.Header.Get("Set-Cookie"), "HttpOnly")
		}
		return response.StatusCode, string(text)
	}
	expect := func(want int, c *http.Client, method, url, body string, headers ...string) {
		t.Helper()
		code, text := send(c, method, url, body, headers...)
		assert.Equal(t, want, code, "%s %s %v: %.200s", method, url, headers, text)
	}
	// A chat's preview fetches the link, and the server restarts, before its person presses the button.
	expect(200, stranger, "GET", link, "")
	w.crash()
	w.flags = []string{"--listen", strings.TrimPrefix(base, "http://")}
	w.start()
	address, code, _ := strings.Cut(link, "?")
	expect(403, stranger, "POST", address, code, "Origin", "http://elsewhere.test")
	expect(400, stranger, "POST", address, code, "Origin", base)
	// The answer to the first press is lost. Only the same browser may press again.
	noCookies := &http.Client{Transport: signedIn.Transport}
	expect(401, noCookies, "POST", address, code, "Origin", base)
	expect(401, newHTTPBrowser(t), "POST", address, code, "Origin", base)
	expect(200, signedIn, "POST", address, code, "Origin", base)
	w.crash()
	w.start()
	expect(401, stranger, "GET", link, "")
	expect(401, stranger, "POST", address, code, "Origin", base)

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

	// Signing out ends a copy of the cookie too, and no other browser's.
	own, err := url.Parse(base)
	require.NoError(t, err)
	copied := signedIn.Jar.Cookies(own)[0].String()
	expect(200, noCookies, "GET", base+"/console/", "", "Cookie", copied)
	name, _, _ := strings.Cut(copied, "=")
	expect(200, noCookies, "GET", base+"/console/", "", "Cookie", name+"=set-by-another-port; "+copied)
	_, text = send(signedIn, "POST", base+"/console/account", "", "Origin", base)
	code = regexp.MustCompile(`code=\w+`).FindString(text)
	expect(200, signedIn, "POST", address, code, "Origin", base)
	expect(401, noCookies, "POST", base+"/console/logout", "", "Origin", base, "Cookie", copied)
	expect(401, noCookies, "GET", address+"?"+code, "")
	w.crash()
	w.start()
	expect(401, noCookies, "GET", base+"/console/", "", "Cookie", copied)
	expect(200, signedIn, "GET", base+"/console/", "")

	w.cli("token", "revoke", "reviewer")
	expect(401, signedIn, "GET", base+"/console/", "")
	_, err = w.command("open").Output()
	assert.Error(t, err, "the overseer's token file is taken only on a terminal")
}

// The commands are those of docs/overseeing.md, with a name that the browser maps to loopback.
func TestAPhoneSignsInOverTLS(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	doc, err := os.ReadFile(filepath.Join(repository, "docs", "overseeing.md"))
	require.NoError(t, err)
	folder := t.TempDir()
	openssl := exec.Command("sh", "-ec", strings.ReplaceAll(regexp.MustCompile(`(?s)openssl req .*?[^\\]\n`).FindString(string(doc)), "laptop.local", "laptop.test"))
	openssl.Dir = folder
	output, err := openssl.CombinedOutput()
	require.NoError(t, err, "%s", output)

	address := testenv.FreeAddress(t)
	_, port, _ := strings.Cut(address, ":")
	public := "https://laptop.test:" + port
	w := prepareWorld(t, "", fmt.Sprintf("public_url = %q", public), "")
	certificate := filepath.Join(folder, "cert.pem")
	w.launch("serve", "--listen", address, "--temporal-listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", filepath.Join(folder, "key.pem"))
	testenv.Eventually(t, "the server is up", func() bool { return strings.Contains(w.log(), `"ready"`) })
	trusting := func(token string, args ...string) string {
		cmd := w.command(args...)
		cmd.Env, cmd.Stdin = append(cmd.Env, "COUNTERSIGN_CA="+certificate, "COUNTERSIGN_TOKEN="+token), strings.NewReader(mark("n"))
		output, err := cmd.Output()
		require.NoError(t, err)
		return strings.TrimSpace(string(output))
	}
	var block signals.Block
	require.NoError(t, json.Unmarshal([]byte(trusting("", "submit", "-", "--lang", "sh", "--json")), &block))

	// Each browser trusts that one certificate, as a phone does once it is installed.
	pair, err := tls.LoadX509KeyPair(certificate, filepath.Join(folder, "key.pem"))
	require.NoError(t, err)
	key := sha256.Sum256(pair.Leaf.RawSubjectPublicKeyInfo)
	trust := chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:]))
	laptop, phone := w.signedOutBrowser(trust), w.signedOutBrowser(trust)
	phone.do(chromedp.EmulateViewport(phoneWidth, 800), chromedp.Navigate(public+"/console/blocks/"+block.ID))
	phone.says("You are not signed in")
	laptop.signIn(trusting(w.token(auth.Overseer), "open"))
	laptop.click(".who", "")
	laptop.click("button", "Show a QR code")
	laptop.says(public + auth.LoginPath)
	phone.signIn(laptop.eval(`document.getElementById("link").textContent`))
	phone.ready(block)
	phone.click(".approve", "")
	w.awaitRun("n")
}
