package session

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// contents are files by their names, which start with tree.Workspace or tree.Home.
type contents map[tree.Name]string

// savedSandbox is a sandbox that can only be saved.
type savedSandbox struct {
	sandbox.Checkpointer
	files contents
}

func (s savedSandbox) Scan(context.Context, string) (tree.Changes, error) {
	changes := tree.Changes{Whole: true}
	for name, text := range s.files {
		changes.Changed = append(changes.Changed, tree.Entry{Name: name, Kind: tree.File, Size: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(text)))})
	}
	return changes, nil
}

func (s savedSandbox) Pack(_ context.Context, names []tree.Name) (io.ReadCloser, error) {
	var all string
	for _, name := range names {
		all += s.files[name]
	}
	return io.NopCloser(strings.NewReader(all)), nil
}

// store starts a key's history, with a block's step for each state of its files.
func (h testHost) store(t *testing.T, key string, states ...contents) {
	require.NoError(t, h.Store.Begin(key))
	for i, files := range states {
		block, box := fmt.Sprint("b", i), savedSandbox{files: files}
		last, err := h.Store.Load(key)
		require.NoError(t, err)
		next, err := last.Next(t.Context(), box, signals.Writer{Block: block})
		require.NoError(t, err)
		require.NoError(t, h.Store.Save(t.Context(), key, box, last, next, signals.Step{Kind: signals.StepBlock, Block: block}))
	}
}

// asleepWith makes "s" a sleeping session with that history, and returns its key.
func (h testHost) asleepWith(t *testing.T, states ...contents) string {
	s, err := h.Ledger.Session("s")
	require.NoError(t, err)
	h.store(t, storeKey(s), states...)
	require.NoError(t, h.updateSession(s, func(s *ledger.Session) {
		s.Made, s.Asleep, s.Checkpointed = new(h.Config.Profiles[s.Profile].Sandbox("")), true, true
	}))
	return storeKey(s)
}

// keep stores files as if they were from before a restart of "s", and returns their key.
func (h testHost) keep(t *testing.T, files contents) string {
	key := sessionPrefix + "s+earlier"
	h.store(t, key, files)
	require.NoError(t, h.Store.KeepUntil(key, time.Now().Add(time.Hour)))
	return key
}

func (h testHost) count(t *testing.T, key string) int {
	c, err := h.Store.Load(key)
	require.NoError(t, err)
	return len(c.Entries)
}

// blockStep keeps steps from being written under a key, until unblock is called.
func (h testHost) blockStep(t *testing.T, key string) (unblock func()) {
	history := h.Dir.Path(workspace.Folder, key, "history")
	require.NoError(t, os.Rename(history, history+".aside"))
	require.NoError(t, os.WriteFile(history, nil, 0o600))
	return func() {
		require.NoError(t, os.Remove(history))
		require.NoError(t, os.Rename(history+".aside", history))
	}
}

func TestAPurgeChangesNothingWhileItIsPlanned(t *testing.T) {
	mistake := contents{"workspace/mistake": "text"}
	purge := Edit{Session: "s", Kind: signals.StepRemoval, Path: "mistake", Purge: true}
	dryRun := purge
	dryRun.DryRun = true

	h := newHost(t, "")
	kept := h.keep(t, mistake)
	_, err := h.Edit(t.Context(), dryRun)
	require.NoError(t, err)
	assert.Equal(t, 1, h.count(t, kept), "a dry run in a session with only kept files")

	present := h.asleepWith(t, mistake)
	_, err = h.Edit(t.Context(), dryRun)
	require.NoError(t, err)
	assert.Equal(t, 1, h.count(t, kept), "a dry run")

	unblock := h.blockStep(t, present)
	_, err = h.Edit(t.Context(), purge)
	require.Error(t, err)
	unblock()
	assert.Equal(t, []int{1, 1}, []int{h.count(t, present), h.count(t, kept)}, "a purge that fails at its first write")
	s, err := h.Ledger.Session("s")
	require.NoError(t, err)
	assert.Empty(t, s.Notice, "the agent is not told of an edit that did not happen")

	unblock = h.blockStep(t, kept)
	_, err = h.Edit(t.Context(), purge)
	require.ErrorContains(t, err, "run it again")
	unblock()
	_, err = h.Edit(t.Context(), purge)
	require.NoError(t, err)
	assert.Equal(t, []int{0, 0}, []int{h.count(t, present), h.count(t, kept)}, "a second purge completes one that failed part-way")
}

func TestAnEditMustFitTheSandbox(t *testing.T) {
	const limits = "[profiles.default]\nworkspace_size = \"1MiB\"\nmax_files = 100\n"
	large, many := strings.Repeat("x", 2<<20), contents{}
	for n := range 101 {
		many[tree.Name(fmt.Sprint(tree.Workspace, n))] = ""
	}
	for name, c := range map[string]struct {
		earlier, now      contents
		settings, refusal string
	}{
		"too large":                      {earlier: contents{"workspace/a": large}, refusal: "would take 2 MiB, and the profile's workspace_size is 1 MiB"},
		"too many":                       {earlier: many, refusal: "would be 101 files and folders, and the profile's max_files is 100"},
		"a home that shares the limit":   {earlier: contents{"home/a": large}, refusal: "workspace_size"},
		"a home with a limit of its own": {earlier: contents{"home/a": large}, settings: `home_size = "4MiB"`},
		"less than it has now":           {earlier: contents{"workspace/a": large}, now: contents{"workspace/a": large, "workspace/b": large}},
	} {
		for _, e := range []Edit{{Kind: signals.StepUndo, Block: "b1", DryRun: true}, {Kind: signals.StepUndo, Block: "b1"}, {Kind: signals.StepRecovery}} {
			h := newHost(t, limits+c.settings)
			h.keep(t, c.earlier)
			key := h.asleepWith(t, c.earlier, c.now)
			e.Session = "s"
			_, err := h.Edit(t.Context(), e)
			if c.refusal == "" {
				require.NoError(t, err, name)
				continue
			}
			require.ErrorIs(t, err, backends.ErrNoSpace, name)
			require.ErrorContains(t, err, c.refusal, name)
			assert.Len(t, c.now, h.count(t, key), name)
		}
	}
}

func TestAnUploadIsRefusedIfTheFilesDoNotFitTheChangedProfile(t *testing.T) {
	h := newHost(t, "")
	h.asleepWith(t, contents{"workspace/a": strings.Repeat("x", 2<<20)})
	h.Apply(*newHost(t, `profiles.default.workspace_size = "1MiB"`).Settings)
	_, err := h.Begin().Put(t.Context(), Upload{Session: "s", Name: "f", Size: 1}, strings.NewReader("x"))
	require.ErrorIs(t, err, ErrSessionUnusable)
	require.ErrorContains(t, err, "workspace_size is 1 MiB")
}
