//go:build linux

package agent

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/tree"
)

func openIndex(t *testing.T, dir string, useEvents bool) *index {
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return newIndex(root, tree.Workspace, useEvents)
}

// scanInto applies an index's next report to what the worker would know.
func scanInto(t *testing.T, x *index, known map[tree.Name]tree.Entry) {
	x.current = false
	require.NoError(t, x.hashAll(1<<30))
	var changes tree.Changes
	x.report(&changes)
	for _, name := range changes.Removed {
		delete(known, name)
	}
	for _, e := range changes.Changed {
		known[e.Name] = e
	}
}

func TestEventsFindWhatAWalkFinds(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	followed, known := openIndex(t, dir, true), map[tree.Name]tree.Entry{}
	require.NotNil(t, followed.events)
	name := func() string {
		parts := []string{dir}
		for range 1 + random.IntN(3) {
			parts = append(parts, string(rune('a'+random.IntN(3))))
		}
		return filepath.Join(parts...)
	}
	for round := range 150 {
		for range 1 + random.IntN(8) { // many of these fail, which changes nothing
			switch random.IntN(12) {
			case 0, 1:
				_ = os.MkdirAll(name(), 0o755)
			case 2, 3, 4:
				_ = os.WriteFile(name(), fmt.Append(nil, random.Int()), 0o644)
			case 5:
				_ = os.RemoveAll(name())
			case 6, 7:
				_ = syscall.Rename(name(), name())
			case 8:
				_ = os.Symlink("a", name())
			case 9:
				_ = os.Chmod(name(), fs.FileMode(0o700+random.IntN(0o100)))
			case 10:
				_ = os.Truncate(name(), random.Int64N(20000))
			default:
				if os.Link(name(), name()) == nil {
					followed.changed["."] = true // as the watcher has it
				}
			}
		}
		scanInto(t, followed, known)
		want := map[tree.Name]tree.Entry{}
		scanInto(t, openIndex(t, dir, false), want)
		require.Equal(t, want, known, "round %d", round)
	}
}

func TestALookVisitsOnlyWhatChanged(t *testing.T) {
	dir := t.TempDir()
	for n := range 100 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(n)), []byte("x"), 0o644))
	}
	x := openIndex(t, dir, true)
	scanInto(t, x, map[tree.Name]tree.Entry{})
	for n := range 100 {
		_, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(n)))
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "7"), []byte("y"), 0o644))
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "new", "inner"), 0o755))
	scanInto(t, x, map[tree.Name]tree.Entry{})
	var visited []string
	for name, n := range x.nodes {
		if n.seenIn == x.looks {
			visited = append(visited, name)
		}
	}
	assert.ElementsMatch(t, []string{"7", "new", "new/inner"}, visited)
}
