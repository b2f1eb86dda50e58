package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// A shell example in the manual is run here, unless it says "# Not tried", or a comment before it names the test or
// script that runs it.
var shellExample = regexp.MustCompile("(?s)(?:<!-- Run by (\\S+) -->\n)?```sh\n(.*?)```")

// manual returns the text of each page, by its path in the repository.
func manual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	pages := map[string]string{}
	for _, path := range append(paths, filepath.Join(repository, "README.md")) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[strings.TrimPrefix(path, repository+"/")] = string(text)
	}
	return pages
}

func examplesToRun(page string) (scripts []string) {
	for _, example := range shellExample.FindAllStringSubmatch(page, -1) {
		if example[1] == "" && !strings.HasPrefix(example[2], "# Not tried") {
			scripts = append(scripts, example[2])
		}
	}
	return scripts
}

// TestTheManualsExamples does what a reader would, page after page, in one folder and on a terminal.
func TestTheManualsExamples(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	pages := manual(t)
	production := regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(pages["docs/team.md"])[1]
	w := newWorld(t, "", production+"image = \""+testenv.Image(t)+"\"")
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(folder, "examples"), os.DirFS(filepath.Join(repository, "examples"))))
	w.approveAllOf(signals.DefaultProfile)

	// A word in capitals stands for what an earlier example printed.
	printed := map[string]*regexp.Regexp{
		"ID":     regexp.MustCompile(`\b([0-9a-f]{12}) +(?:pending|\d{4}-)`),
		"DIGEST": regexp.MustCompile(`pending +([0-9a-f]{12})`),
		"HEAD":   regexp.MustCompile(`--head: (\S+)`),
	}
	var screen string
	for _, page := range []struct{ path, prints string }{
		{"docs/first-run.md", `(?s)42.*42.*remembered.*78,498 primes`},
		{"docs/auditing.md", `(?s)sales.txt.*Verified`},
		{"docs/agents.md", `(?s)/login.*Work out the answer.*42`},
		{"docs/team.md", `(?s)1 of 2 \(ann\).*2 of 2 \(ann, bo\).*\sdeployed\r`},
		{"docs/sessions.md", `Closed the session analysis`},
		{"docs/overseeing.md", `/login`},
		{"docs/operating.md", `visitor`},
	} {
		before := len(screen)
		for _, script := range examplesToRun(pages[page.path]) {
			for word, pattern := range printed {
				if found := pattern.FindAllStringSubmatch(screen, -1); found != nil {
					script = regexp.MustCompile(`\b`+word+`\b`).ReplaceAllLiteralString(script, found[len(found)-1][1])
				}
			}
			if strings.Contains(script, "audit") {
				w.awaitEveryReceipt()
			}
			screen += w.typeIn(folder, script)
		}
		assert.Regexp(t, page.prints, screen[before:], page.path)
		delete(pages, page.path)
	}
	for path, text := range pages {
		assert.Empty(t, examplesToRun(text), "nothing runs these examples in %s", path)
	}
}

// approveAllOf plays an overseer who approves each block of a profile, until the test ends.
func (w *world) approveAllOf(profile string) {
	ctx, cancel := context.WithCancel(w.ctx)
	var overseer sync.WaitGroup
	w.t.Cleanup(func() { cancel(); overseer.Wait() })
	overseer.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-ticks {
			pending, _, _ := w.overseer.List(ctx, client.Filter{Status: signals.Pending}, 10)
			for _, entry := range pending {
				if b, err := w.overseer.Get(ctx, entry.ID); err == nil && b.Profile == profile {
					_ = w.overseer.Approve(ctx, b.ID, signals.Decision{Digest: b.Digest}) // a listing lags, so it may have ended
				}
			}
		}
	})
}

func (w *world) awaitEveryReceipt() {
	testenv.Eventually(w.t, "each block has a receipt", func() bool {
		return strings.Count(w.cli("audit", "log", "--json"), "\n") >= strings.Count(w.log(), `"block executed"`)
	})
}

// typeIn runs shell commands on a terminal. They must succeed, and it returns what they showed.
func (w *world) typeIn(folder, script string) string {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, testenv.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env = folder, append(w.command().Env, "NO_COLOR=1")
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 200, Cols: 160})
	require.NoError(w.t, err)
	defer tty.Close()
	var shown strings.Builder
	_, _ = tty.WriteTo(&shown) // it ends with an error when the shell does
	require.NoError(w.t, cmd.Wait(), "%s\n%s", script, &shown)
	return shown.String()
}

func TestTheManualNamesOnlyWhatExists(t *testing.T) {
	t.Parallel()
	sources, _ := filepath.Glob("*_test.go")
	var tests string
	for _, path := range sources {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		tests += string(text)
	}
	help := map[string]string{}
	pages := manual(t)
	for path, text := range pages {
		for _, example := range shellExample.FindAllStringSubmatch(text, -1) {
			if runner := example[1]; strings.HasPrefix(runner, "Test") {
				assert.True(t, strings.Contains(tests, "func "+runner+"("), "%s names %s", path, runner)
			} else if runner != "" {
				assert.FileExists(t, filepath.Join(repository, runner), path)
			}
		}
		for _, use := range regexp.MustCompile("(?m)(?:^|`)countersign((?: [a-z]+){1,2})([^`\n]*)").FindAllStringSubmatch(text, -1) {
			words := strings.Fields(use[1])
			if help[use[1]] == "" {
				output, _ := exec.Command("countersign", append(words, "--help")...).CombinedOutput() // a failure has no usage
				help[use[1]] = string(output)
			}
			for _, part := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(use[2], -1), "countersign "+words[0]) {
				assert.True(t, strings.Contains(help[use[1]], part), "%s has %q", path, use[0])
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			assert.FileExists(t, filepath.Join(repository, target), path)
			if link[2] != "" {
				heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(link[2], "-", `[ -]`) + `$`)
				assert.True(t, heading.MatchString(regexp.MustCompile("[',.?`]").ReplaceAllString(pages[target], "")), "%s links to %s", path, link[0])
			}
		}
	}
}
