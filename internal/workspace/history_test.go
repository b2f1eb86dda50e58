package workspace

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/signals"
)

func (s *storeTest) history(key string) *History {
	h, err := s.History(key)
	require.NoError(s.t, err)
	return h
}

// read returns a checkpoint's workspace, with the contents that the store gives.
func (h *History) read(t *testing.T, c *Checkpoint) map[string]string {
	files := map[string]string{}
	for _, e := range c.Workspace() {
		contents, err := h.open(e)
		require.NoError(t, err, e.Name)
		data, err := io.ReadAll(contents)
		require.NoError(t, cmp.Or(err, contents.Close()))
		files[string(e.Name)] = string(data)
	}
	return files
}

func TestEveryStepThatIsListedCanBeReturnedTo(t *testing.T) {
	s, random := newStoreTest(t), rand.New(rand.NewPCG(5, 6))
	s.quota = 160 << 10
	files, before, evicted := map[string]string{}, map[int]map[string]string{}, false
	for round := range 250 {
		manifests := map[string][]byte{}
		for _, name := range manifestFiles {
			manifests[name], _ = os.ReadFile(s.path("k", name))
		}
		next, name, h := maps.Clone(files), strconv.Itoa(random.IntN(4)), s.history("k")
		steps, kind := h.Since(0), random.IntN(10)
		var err error
		switch {
		case kind < 2 && len(steps) > 0:
			target := steps[random.IntN(len(steps))].Number
			earlier, beforeErr := h.Before(target)
			require.NoError(t, beforeErr)
			_, err = h.Commit(earlier, signals.Step{Kind: signals.StepUndo})
			next = maps.Clone(before[target])
		case kind == 2:
			_, err = h.Commit(h.Head.Without(name), signals.Step{Kind: signals.StepRemoval, Path: name, Purged: true})
			for _, state := range append(slices.Collect(maps.Values(before)), files, next) {
				if contents, had := state[name]; had {
					assert.NoFileExists(t, s.path("k", hashOf([]byte(contents))))
					delete(state, name)
				}
			}
		default:
			h.Close()
			if next[name] = fmt.Sprint(round); kind == 3 {
				delete(next, name)
			}
			err = s.save(&memory{files: next})
			h = s.history("k")
		}
		h.Close()
		require.NoError(t, err)
		_, number := s.stepNumbers("k")
		before[number] = maps.Clone(files)
		if kind != 2 && random.IntN(5) == 0 { // the host is killed before the manifests are written
			for name, data := range manifests {
				require.NoError(t, os.WriteFile(s.path("k", name), data, 0o600))
			}
			next = files
			s.reopen()
			s.quota = 160 << 10
		}
		files, h = next, s.history("k")
		require.Equal(t, files, h.read(t, h.Head), "round %d", round)
		for _, step := range h.Since(0) {
			earlier, err := h.Before(step.Number)
			require.NoError(t, err)
			require.Equal(t, before[step.Number], h.read(t, earlier), "round %d, step %d", round, step.Number)
		}
		evicted = evicted || len(h.Since(0)) > 0 && h.Since(0)[0].Number > 10
		h.Close()
		require.NoError(t, s.Check("k").Err())
	}
	assert.True(t, evicted)
}

func TestAPurgeLeavesOtherFilesHistoriesAndARecoveryBringsItsOwn(t *testing.T) {
	s := newStoreTest(t)
	s.quota = 1 << 20
	require.NoError(t, s.Begin("kept"))
	require.NoError(t, s.saveIn("kept", &memory{files: map[string]string{"report": "first", "spare": "first"}}))
	require.NoError(t, s.saveIn("kept", &memory{files: map[string]string{"report": "broken", "spare": "first"}}))
	h := s.history("kept")
	_, err := h.Commit(h.Head.Without("spare"), signals.Step{Kind: signals.StepRemoval, Path: "spare", Purged: true})
	require.NoError(t, err)
	h.Close()

	require.NoError(t, s.save(&memory{files: map[string]string{"spare": "another"}}))
	h, kept := s.history("k"), s.history("kept")
	recovery, err := h.Recover(kept, signals.Step{Kind: signals.StepRecovery})
	require.NoError(t, cmp.Or(err, s.Delete("kept")))
	h.Close()
	kept.Close()
	s.Collect("k")
	h = s.history("k")
	defer h.Close()
	for number, want := range map[int]map[string]string{recovery.Number: {"spare": "another"}, recovery.Number + 2: {"report": "first"}, 100: {"report": "broken"}} {
		c, err := h.Before(number)
		require.NoError(t, err)
		assert.Equal(t, want, h.read(t, c))
	}
}

func TestAtLeastAHundredStepsAreKept(t *testing.T) {
	s := newStoreTest(t)
	s.quota = 1 << 30
	for n := range 155 {
		require.NoError(t, s.save(&memory{files: map[string]string{"a": strconv.Itoa(n)}}))
	}
	h := s.history("k")
	defer h.Close()
	assert.Len(t, h.Since(0), 104)
	assert.NoFileExists(t, s.path("k", hashOf([]byte("0"))))
}

func TestHistoryGivesWayFairlyAndAHeadNever(t *testing.T) {
	s := newStoreTest(t)
	s.quota = 400 << 10
	require.NoError(t, s.Begin("modest"))
	for n := range 3 {
		require.NoError(t, s.saveIn("modest", &memory{files: map[string]string{"a": strconv.Itoa(n)}}))
	}
	for n := range 30 {
		require.NoError(t, s.save(&memory{files: map[string]string{"a": strings.Repeat(strconv.Itoa(n+10), 20<<10)}}))
	}
	count := func(key string) int {
		h := s.history(key)
		defer h.Close()
		return len(h.Since(0))
	}
	kept := count("k")
	assert.Equal(t, 3, count("modest"), "its steps are the oldest, but it has the smaller share")
	assert.Less(t, kept, 10)
	require.ErrorIs(t, s.save(&memory{files: map[string]string{"a": strings.Repeat("x", 380<<10)}}), ErrFull)
	assert.Equal(t, kept, count("k"), "nothing gives way in vain")
}

func TestADamagedStepCostsOnlyTheHistoryBeforeIt(t *testing.T) {
	for _, change := range []func([]byte) []byte{nil, cutShort, replacing(`"size":1`, `"size":2`)} {
		s := newStoreTest(t)
		for _, contents := range []string{"1", "2", "3"} {
			require.NoError(t, s.save(&memory{files: map[string]string{"a": contents}}))
		}
		putBack := s.spoil("history/2.json", change)
		require.ErrorIs(t, s.Check("k").Err(), ErrDamaged)
		s.Collect("k")
		h := s.history("k")
		assert.Len(t, h.Since(0), 1)
		h.Close()
		assert.Equal(t, map[string]string{"a": "3"}, s.restored())
		putBack()
		require.NoError(t, s.Check("k").Err())
	}
}
