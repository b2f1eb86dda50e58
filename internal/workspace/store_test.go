package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// memory is a sandbox whose workspace is a map. It lists everything in each scan.
type memory struct {
	files map[string]string
	// sent, if it is set, is what Pack gives in place of the files.
	sent     *string
	unpacked map[string]string
}

func (m *memory) Scan(context.Context, string) (tree.Changes, error) {
	changes := tree.Changes{Whole: true}
	for name, contents := range m.files {
		changes.Changed = append(changes.Changed, tree.Entry{
			Name: tree.Name(tree.Workspace + name), Kind: tree.File, Size: int64(len(contents)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(contents))),
		})
	}
	return changes, nil
}

func (m *memory) Pack(_ context.Context, names []tree.Name) (io.ReadCloser, error) {
	var all string
	for _, name := range names {
		all += m.files[strings.TrimPrefix(string(name), tree.Workspace)]
	}
	return io.NopCloser(strings.NewReader(*cmp.Or(m.sent, &all))), nil
}

func (m *memory) Unpack(_ context.Context, _ bool, write func(io.Writer) error) error {
	var archive bytes.Buffer
	if err := write(&archive); err != nil {
		return err
	}
	m.unpacked = map[string]string{}
	return tree.Read(&archive, func(e tree.Entry, contents io.Reader) error {
		data, err := io.ReadAll(contents)
		m.unpacked[strings.TrimPrefix(string(e.Name), tree.Workspace)] = string(data)
		return err
	})
}

type storeTest struct {
	*Store
	t    *testing.T
	data datadir.Dir
}

func newStoreTest(t *testing.T) *storeTest {
	s := &storeTest{t: t, data: datadir.Dir(t.TempDir())}
	s.reopen()
	require.NoError(t, s.Begin("k"))
	return s
}

func (s *storeTest) reopen() {
	var err error
	s.Store, err = Open(s.data, 64<<10)
	require.NoError(s.t, err)
}

func (s *storeTest) save(m *memory) error { return s.saveIn("k", m) }

func (s *storeTest) saveIn(key string, m *memory) error {
	last, err := s.Load(key)
	require.NoError(s.t, err)
	next, err := last.Next(s.t.Context(), m, signals.Writer{Block: "b"})
	if err != nil {
		return err
	}
	return s.Save(s.t.Context(), key, m, last, next, signals.Step{Kind: signals.StepBlock})
}

func (s *storeTest) restored() map[string]string {
	s.reopen()
	var m memory
	_, err := s.Restore(s.t.Context(), "k", &m)
	require.NoError(s.t, err)
	return m.unpacked
}

func TestAFailedSaveLeavesTheLastCheckpointWhole(t *testing.T) {
	s := newStoreTest(t)
	kept := map[string]string{"a": "one", "same": "one", "\xff\n%": ""}
	require.NoError(t, s.save(&memory{files: kept}))
	used := s.Used()
	for problem, sandbox := range map[string]*memory{
		"changed while it was read":    {files: map[string]string{"a": "two", "b": "three"}, sent: new("twothre!")},
		"the checkpoint store is full": {files: map[string]string{"a": strings.Repeat("x", 64<<10)}},
		"cannot be kept":               {files: map[string]string{"../../escape": ""}},
	} {
		require.ErrorContains(t, s.save(sandbox), problem)
		assert.Equal(t, used, s.Used(), problem)
		assert.Equal(t, kept, s.restored(), problem)
	}
}

func TestContentsGoOnceNothingNamesOrReadsThem(t *testing.T) {
	s := newStoreTest(t)
	require.NoError(t, s.save(&memory{files: map[string]string{"a": "old"}}))
	reading, err := s.Source("k")
	require.NoError(t, err)
	require.NoError(t, s.save(&memory{files: map[string]string{"a": "new"}}))
	assert.False(t, s.shorten("k", 0))
	old, _, err := reading.Open("a")
	require.NoError(t, err)
	require.NoError(t, iotest.TestReader(old, []byte("old")))
	old.Close()
	reading.Close()
	require.NoError(t, s.save(&memory{files: map[string]string{"a": "newer"}}))
	assert.True(t, s.shorten("k", 0))
	left, err := os.ReadDir(s.path("k"))
	require.NoError(t, err)
	assert.Len(t, left, 4, "the two manifests, the history's folder, and one file")
	require.NoError(t, s.Delete("k"))
	assert.Zero(t, s.Used())
}
