package backendtest

import (
	"context"
	"crypto/rand"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/testing/testenv"
)

// Box is a sandbox that is removed when its test ends.
type Box struct {
	backends.Sandbox
	Backend backends.Backend
	Spec    backends.Spec
	Image   backends.Image
	t       *testing.T
}

// NewBox makes a sandbox. An empty workDir binds no host folder.
func NewBox(t *testing.T, backend backends.Backend, workDir string) *Box {
	t.Helper()
	image, err := backend.Resolve(t.Context())
	require.NoError(t, err)
	b := &Box{Backend: backend, Image: image, t: t, Spec: backends.Spec{ID: "session:test:" + rand.Text(), Session: "test", ImageID: image.ID, WorkDir: workDir}}
	t.Cleanup(func() {
		if b.Sandbox != nil {
			b.Close()
		}
		require.NoError(t, backend.Remove(context.Background(), b.Spec.ID))
	})
	b.Sandbox, err = backend.Create(t.Context(), b.Spec)
	require.NoError(t, err)
	return b
}

// Result is an outcome with its output as text.
type Result struct {
	backends.Outcome
	Stdout, Stderr, Both string
}

// Begin starts a block and returns its ID.
func (b *Box) Begin(run backends.Run) string {
	b.t.Helper()
	if run.Block = rand.Text(); run.Timeout == 0 {
		run.Timeout = testenv.Patience
	}
	require.NoError(b.t, b.Start(b.t.Context(), run))
	return run.Block
}

// Await waits for a block.
func (b *Box) Await(block string) Result {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), testenv.Patience+time.Minute)
	defer cancel()
	o, err := b.Wait(ctx, block)
	require.NoError(b.t, err)
	r := Result{Outcome: o}
	r.Stdout, r.Stderr, r.Both = o.Output.Text()
	return r
}

// Run runs a block to its end.
func (b *Box) Run(language, code string) Result {
	b.t.Helper()
	return b.Await(b.Begin(backends.Run{Language: language, Code: code}))
}

// Must runs a block that has to succeed, and returns its stdout.
func (b *Box) Must(language, code string) string {
	b.t.Helper()
	r := b.Run(language, code)
	require.True(b.t, r.End == backends.Exited && r.ExitCode == 0, "%s with %d: %s%s", r.End, r.ExitCode, r.Attempt, r.Both)
	return r.Stdout
}

// Write uploads a file.
func (b *Box) Write(name, contents string) {
	b.t.Helper()
	require.NoError(b.t, b.Put(b.t.Context(), name, int64(len(contents)), strings.NewReader(contents)))
}

// Read downloads a file.
func (b *Box) Read(name string) (string, error) {
	contents, size, err := b.Get(b.t.Context(), name)
	if err != nil {
		return "", err
	}
	defer contents.Close()
	data, err := io.ReadAll(contents)
	require.Len(b.t, data, int(size))
	return string(data), err
}

// Names lists the workspace.
func (b *Box) Names() (names []string) {
	b.t.Helper()
	files, err := b.Files(b.t.Context())
	require.NoError(b.t, err)
	for _, f := range files {
		names = append(names, f.Name)
	}
	return names
}

// AwaitFile waits until a running block has made a file.
func (b *Box) AwaitFile(name string) {
	b.t.Helper()
	testenv.Eventually(b.t, "the block makes "+name, func() bool {
		_, err := b.Read(name)
		return err == nil
	})
}
