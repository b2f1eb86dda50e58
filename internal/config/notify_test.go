package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadNotificationsAndApproversNameTheirKey(t *testing.T) {
	const slack = "[[notify]]\nurl = 'https://hooks.test/x'\nformat = 'slack'\n"
	for text, want := range map[string]string{
		"[[notify]]\nformat = 'slack'":                               "number 1, url or url_file is needed",
		slack + "[[notify]]\nurl = 'http://a.test'\nformat = 'ntfy'": "number 2, url must be an https://",
		"[[notify]]\nurl = 'https://a.test'":                         "format must be",
		"[[notify]]\nurl = 'https://a.test'\nformat = 'json'":        "secret_file is needed",
		"[[notify]]\nurl_file = 'absent'\nformat = 'ntfy'":           "url_file cannot be read",
		slack + "events = ['output']":                                `events has "output"`,
		"public_url = 'https://a.test/console'":                      "public_url must have only a host",
		"public_url = 'http://192.0.2.1:8240'":                       "public_url must be an https://",
		"allow_unsandboxed = true\npublic_url = 'https://a.test'":    "public_url must be on loopback",
		"[profiles.default]\napprovals = 0":                          "every block needs a person",
		"[profiles.default]\napprovers = []":                         "approvers is empty",
		"[profiles.default]\napprovers = ['ann', 'Ann']":             "lists Ann twice",
		"[profiles.default]\napprovers = ['ann']\napprovals = 2":     "more than the number of approvers",
	} {
		_, err := Parse(text, t.TempDir(), "")
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAURLFileAsNotepadSavesIt(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "url.txt"), []byte("\ufeffhttps://hooks.test/x \r\n"), 0o600))
	c, err := Parse("[[notify]]\nurl_file = 'url.txt'\nformat = 'Slack'\nevents = ['Alerts']", dir, "")
	require.NoError(t, err)
	assert.Equal(t, []any{"https://hooks.test/x", FormatSlack, []string{EventAlert}}, []any{c.Notify[0].URL, c.Notify[0].Format, c.Notify[0].Events})
}

func TestApproversAreNoPartOfTheDigest(t *testing.T) {
	plain, err := Parse("", "", "")
	require.NoError(t, err)
	ruled, err := Parse("[profiles.default]\napprovers = ['ann', 'bo']\napprovals = 2", "", "")
	require.NoError(t, err)
	assert.Equal(t, plain.Sandboxes(), ruled.Sandboxes())
}
