package docker_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func displayNames(r backendtest.Result) (names []string) {
	for _, d := range r.Displays {
		names = append(names, d.Name)
	}
	return names
}

func TestAScriptsFiguresAreItsOutput(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	b := newBox(t, "")
	r := b.Run("python", `import os, matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
os.chdir("/tmp")
plt.bar(["销售", "うりあげ"], [3, 4]); plt.show()
plt.savefig("/workspace/after.png")
figure, _ = plt.subplots(); figure.show()
from PIL import Image
Image.new("RGB", (9, 9)).show()
from IPython.display import HTML, display as ipython_display
ipython_display(HTML("<b>8</b>"))
display([1])
print(len(Image.open("/workspace/after.png").getcolors(1 << 16)) > 2)`)
	assert.Equal(t, "<IPython.core.display.HTML object>\n[1]\nTrue\n", r.Both, "no glyph is missing, and a figure can be saved after it is shown")
	require.Equal(t, []string{"figure-1.png", "figure-2.png", "figure-3.png", "figure-4.html"}, displayNames(r))
	assert.True(t, bytes.HasPrefix(r.Displays[0].Data, []byte("\x89PNG")))
	assert.Equal(t, "<b>8</b>", string(r.Displays[3].Data))
	assert.Equal(t, []string{"after.png"}, b.Names())

	const html = "class Page:\n    def _repr_html_(self): return 'x' * %d\nfor _ in range(%d): display(Page())"
	r = b.Run("python", fmt.Sprintf(html, 1, 25))
	assert.Equal(t, []any{outcome.MaxDisplays, 5, "figure-20.html"}, []any{len(r.Displays), r.DisplaysDropped, r.Displays[19].Name})
	r = b.Run("python", fmt.Sprintf(html, 1<<20, 9))
	assert.Equal(t, []any{0, 3, 6}, []any{r.ExitCode, len(r.Displays), r.DisplaysDropped}, r.Both)
	r = b.Run("sh", `mkdir "$SANDBOX_DISPLAYS"; ln -s /etc/passwd "$SANDBOX_DISPLAYS/figure-1.html"; mkfifo "$SANDBOX_DISPLAYS/figure-2.png"`)
	assert.Empty(t, r.Displays)
}

func TestANotebooksRichDisplays(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	b := newBox(t, "notebook = true")
	r := b.Run("python", `from IPython.display import HTML, SVG, Markdown
display(HTML("<b>8</b>"), SVG('<svg xmlns="http://www.w3.org/2000/svg"/>'), Markdown("**nine**"))
import argparse
argparse.ArgumentParser().parse_args()`)
	assert.Equal(t, 0, r.ExitCode, r.Both)
	assert.Contains(t, r.Stdout, "**nine**")
	assert.Equal(t, []string{"figure-1.html", "figure-2.svg"}, displayNames(r))
	assert.Equal(t, displayNames(r), b.Names())
	r = b.Run("python", "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show()")
	assert.Equal(t, []string{"figure-3.png"}, displayNames(r))
}

func TestEverydayToolsWork(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	b := newBox(t, `languages = { javascript = ["node"] }`)
	b.Write("three.js", "module.exports = 3")
	b.Write("package.json", `{"name": "p", "version": "1.0.0", "scripts": {"test": "node -p 'require(\"./three.js\")'"}}`)
	assert.Regexp(t, `\n3\n$`, b.Must("sh", "npm test"))
	r := b.Run("sh", "npm install left-pad")
	assert.Equal(t, []any{backends.Exited, 1}, []any{r.End, r.ExitCode}, r.Both)
	assert.Equal(t, "3\n", b.Must("javascript", `console.log(require("./three.js"))`))

	b.Must("python", "from pathlib import Path\n(Path(__file__).resolve().parent / 'out.txt').write_text(open(__file__).read())")
	assert.Equal(t, "/workspace\n", b.Must("sh", `cd "$(dirname "$0")" && pwd`))
	assert.Equal(t, []string{"out.txt", "package.json", "three.js"}, b.Names(), "no script is left behind")

	b.Write("calendar.py", "MINE = 1")
	b.Write("mine.py", "X = 2")
	b.Write("tests/test_it.py", "import mine\ndef test(): assert mine.X == 2")
	assert.Contains(t, b.Must("sh", "pip list"), "pandas")
	assert.Contains(t, b.Must("sh", "pytest -q -p no:cacheprovider"), "1 passed")
	assert.Equal(t, "1\n", b.Must("python", "import calendar; print(calendar.MINE)"))

	commit := func(setup string) string {
		r := b.Await(b.Begin(backends.Run{Language: "sh", Submitter: "ann", Code: setup + " && git commit -q --allow-empty -m m && git log -1 --format=%an"}))
		return r.Both
	}
	assert.Equal(t, "ann\n", commit("git init -q -b main"))
	assert.Equal(t, "Bo\n", commit("git config user.name Bo"))

	assert.Equal(t, 1, b.Run("sh", "nohup sleep 999 >/dev/null 2>&1 &").LeftRunning)
	assert.Zero(t, b.Run("python", "import multiprocessing as m\nif __name__ == '__main__':\n    with m.get_context('spawn').Pool(1) as p: p.map(abs, [1])").LeftRunning)
	assert.Equal(t, backends.Halted, b.Run("javascript", `require("https").get("https://packages.example.test/").on("error", () => {})`).End, "a real attempt")
}

// A process has no command line for a moment as it starts a program. These do nothing else.
func TestAProcessThatIsStartingAProgramCountsAsLeftRunning(t *testing.T) {
	t.Parallel()
	b := newBox(t, "")
	b.Write("again.sh", "exec sh again.sh")
	for range 5 {
		assert.Equal(t, 8, b.Run("sh", "for i in $(seq 8); do sh again.sh & done; python3 -c pass").LeftRunning)
	}
}
