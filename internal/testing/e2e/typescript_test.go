package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// packing builds in the checkout, which only one may do at a time.
var packing sync.Mutex

// nodeProject is a folder outside the checkout, with the package installed from its archive and the guide's examples compiled.
type nodeProject struct {
	w   *world
	dir string
}

func newNodeProject(t *testing.T, w *world) nodeProject {
	p := nodeProject{w, t.TempDir()}
	source, err := filepath.Abs(filepath.Join(repository, "clients", "typescript"))
	require.NoError(t, err)
	compiler := testenv.NodeModule(t, ".bin/tsc")
	require.NoError(t, os.CopyFS(p.dir, os.DirFS(filepath.Join(source, "test"))))
	require.NoError(t, os.WriteFile(filepath.Join(p.dir, "package.json"), []byte(`{"type": "module"}`), 0o600))
	func() {
		packing.Lock()
		defer packing.Unlock()
		require.NoError(t, p.run(testenv.Tool(t, "npm"), "pack", source))
	}()
	require.NoError(t, p.run("npm", "install", "--offline", "--no-audit", "./countersign-0.1.0.tgz"))
	for _, name := range []string{"ai", "@ai-sdk", "@openai", "@types"} {
		require.NoError(t, os.Symlink(testenv.NodeModule(t, name), filepath.Join(p.dir, "node_modules", name)))
	}
	compile := []string{"--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2023", "--types", "node"}
	for i, example := range regexp.MustCompile("(?s)```ts\n(.*?)```").FindAllStringSubmatch(manual(t)["docs/typescript.md"], -1) {
		compile = append(compile, fmt.Sprintf("example%d.ts", i))
		require.NoError(t, os.WriteFile(filepath.Join(p.dir, compile[len(compile)-1]), []byte(example[1]), 0o600))
	}
	require.NoError(t, p.run(compiler, compile...))
	return p
}

func (p nodeProject) output(name string, args ...string) (string, error) {
	cmd := exec.CommandContext(p.w.ctx, name, args...)
	cmd.Dir, cmd.Env = p.dir, append(p.w.command().Env, p.w.env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (p nodeProject) run(name string, args ...string) error {
	if output, err := p.output(name, args...); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// approveAfter approves each block of the default profile once it is that old, until work has ended. It calls meanwhile between looks.
func (w *world) approveAfter(age time.Duration, meanwhile func(), work func() error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for ticks := time.Tick(100 * time.Millisecond); len(done) == 0; <-ticks {
		pending, _, _ := w.overseer.List(w.ctx, client.Filter{Status: signals.Pending}, 10)
		for _, entry := range pending {
			if b, err := w.overseer.Get(w.ctx, entry.ID); err == nil && b.Profile == signals.DefaultProfile && time.Since(b.SubmittedAt) >= age {
				_ = w.overseer.Approve(w.ctx, b.ID, signals.Decision{Digest: b.Digest}) // a listing lags, so it may have ended
			}
		}
		meanwhile()
	}
	require.NoError(w.t, <-done)
}

func TestTheTypeScriptClient(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", fmt.Sprintf("[profiles.ignored]\nimage = %q", testenv.Image(t)))
	w.env = []string{"OPERATOR_TOKEN=" + w.token(auth.Operator)}
	p := newNodeProject(t, w)
	cases, err := os.ReadFile(filepath.Join(repository, "internal", "cli", "testdata", "credentials.json"))
	require.NoError(t, cmp.Or(err, os.WriteFile(filepath.Join(p.dir, "credentials.json"), cases, 0o600)))
	var printed string
	w.approveAfter(0, func() {}, func() (err error) { printed, err = p.output("node", "example0.js"); return err })
	assert.Equal(t, "succeeded 42\n\none\ntwo\n", printed)
	crash := sync.OnceFunc(func() { w.crash(); w.start(); w.release() })
	w.approveAfter(0, func() {
		if w.runs("crash") > 0 {
			crash()
		}
	}, func() error { return p.run("node", "--test", "client.test.js") })
	assert.Equal(t, 1, w.runs("crash"))
}

func TestTypeScriptAgentsOutlastASlowPerson(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", "")
	p := newNodeProject(t, w)
	w.approveAfter(3*time.Minute, func() {}, func() error { return p.run("node", "--test", "agents.test.js") })
	succeeded, _, err := w.overseer.List(w.ctx, client.Filter{}, 10)
	require.NoError(t, err)
	assert.Len(t, succeeded, 4, "no agent submitted its code twice")
}
