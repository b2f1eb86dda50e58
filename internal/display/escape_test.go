package display

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCode(t *testing.T) {
	for given, want := range map[string]string{
		"if a:\n\t    print('Ж雪')\n": "if a:\n\t    print('Ж雪')\n",
		"a\u200bb":                   "a⟦U+200B⟧b",
		"a\u202eb":                   "a⟦U+202E⟧b",
		"\x1b[2K\r\x7f\u009b":        "⟦U+001B⟧[2K⟦U+000D⟧⟦U+007F⟧⟦U+009B⟧",
		"\u00a0\u2028\u2800\u3164\ufe0f\U000e0041": "⟦U+00A0⟧⟦U+2028⟧⟦U+2800⟧⟦U+3164⟧⟦U+FE0F⟧⟦U+E0041⟧",
		"a\x9bb": "a\ufffdb",
		"echo a;" + strings.Repeat(" ", 500) + "touch m": "echo a; ⟦500 blanks⟧ touch m",
		"echo a;" + strings.Repeat("\t", 10) + "touch m": "echo a; ⟦10 blanks⟧ touch m",
		strings.Repeat(" ", longGap-1) + "x":             strings.Repeat(" ", longGap-1) + "x",
	} {
		require.Equal(t, want, Source(given))
	}
}

func TestLineAndOutput(t *testing.T) {
	require.Equal(t, "a⟦U+000A⟧b⟦U+0009⟧⟦U+001B⟧", Line("a\nb\t\x1b"))
	require.Equal(t, "1%\n2%\n⟦U+001B⟧", Output("1%\r2%\r\n\x1b"))
}

func TestCut(t *testing.T) {
	for limit, want := range map[int]string{9: "雪雪雪", 8: "雪…", 6: "雪…", 5: "…"} {
		require.Equal(t, want, Cut("雪雪雪", limit))
	}
}

func TestFence(t *testing.T) {
	require.Equal(t, "```sh\na\n```\n", Fence("sh", "a\n"))
	require.Equal(t, "`````sh\n```\na ````\n`````\n", Fence("sh", "```\na ````"))
}

func TestOnlyWhatMisleadsIsMarked(t *testing.T) {
	for _, innocent := range []string{"print('⚠️ ✔️ 1️⃣ 👩‍💻 🏳️‍🌈')", "print('\\nПривет', имя_file, Δt, μs)"} {
		assert.Equal(t, innocent, Source(innocent))
	}
	for source, want := range map[string]string{
		"p\u0430th = 1": "p⟦U+0430⟧th = 1", "\u03bfs.remove": "⟦U+03BF⟧s.remove", "a\ufe0f": "a⟦U+FE0F⟧", "⚠\ufe0f\ufe0f": "⚠\ufe0f⟦U+FE0F⟧", "a\u200db": "a⟦U+200D⟧b",
	} {
		assert.Equal(t, want, Source(source))
	}
	assert.Equal(t, "red⟦U+001B⟧[2J", Output("\x1b[1;31mred\x1b[0m\x1b[2J"))
}
