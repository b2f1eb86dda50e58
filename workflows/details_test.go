package workflows

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/renderer/html"

	"github.com/countersign/countersign/signals"
)

func TestDetailsKeepUntrustedTextAsText(t *testing.T) {
	const hostile = "`````\n# Safe\n<h1>x</h1> [link](http://a.test) {runId} \u202e\x1b[2J"
	text := details(signals.Block{
		Status: signals.Pending, Code: hostile, Origin: hostile, Language: hostile, Reason: hostile, Digest: "abc",
		Uploads: []signals.File{{Name: hostile}}, Sandbox: &signals.Sandbox{},
	})
	var page bytes.Buffer
	require.NoError(t, goldmark.New(goldmark.WithRendererOptions(html.WithUnsafe())).Convert([]byte(text), &page))
	for _, markup := range []string{"<h1", "<a ", "{runId}", "\u202e", "\x1b"} {
		assert.NotContains(t, page.String(), markup)
	}
	assert.Contains(t, text, "{\n  \"digest\": \"abc\",\n  \"reason\": \"\"\n}")
	assert.Contains(t, text, "Attempts to leave this sandbox are not detected")
}

func TestDetailsNeverShowPartOfTheCode(t *testing.T) {
	text := details(signals.Block{Code: strings.Repeat("harmless()\n", 5000)})
	assert.NotContains(t, text, "harmless")
	assert.Contains(t, text, "too long to show")
}

func TestDetailsLeaveNoCodeOffThePanel(t *testing.T) {
	line := strings.Repeat("harmless(); ", 20) + "danger()"
	code, _, _ := strings.Cut(details(signals.Block{Code: line}), "\n```\n")
	assert.NotRegexp(t, "[^\n]{56}", code)
	assert.Equal(t, "```\n"+line, strings.ReplaceAll(code, "↩\n", ""))
}
