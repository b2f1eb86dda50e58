package workspace

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/tree"
)

// spoil changes a stored file, or removes it if change is nil. It returns a function that puts it back.
func (s *storeTest) spoil(name string, change func([]byte) []byte) (putBack func()) {
	path := s.path("k", name)
	data, err := os.ReadFile(path)
	require.NoError(s.t, err)
	require.NoError(s.t, os.Remove(path))
	if change != nil {
		changed := change(bytes.Clone(data))
		require.NotEqual(s.t, data, changed)
		require.NoError(s.t, os.WriteFile(path, changed, 0o600))
	}
	s.reopen()
	return func() { require.NoError(s.t, os.WriteFile(path, data, 0o600)) }
}

func replacing(old, with string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(with), 1) }
}

func cutShort(data []byte) []byte { return data[:len(data)-1] }

func TestAnyChangeToAListIsReportedAndCostsNoFile(t *testing.T) {
	files := map[string]string{"a": "contents"}
	for name, change := range map[string]func([]byte) []byte{
		"removed": nil, "cut short": cutShort, "a key": replacing(`"size"`, `"sizd"`), "a size": replacing(`"size":8`, `"size":7`),
		"a writer": replacing(`"block":"b"`, `"block":"c"`), "a later format": replacing(`"format":2`, `"format":9`), "an earlier format": replacing(`"format":2`, `"format":1`),
	} {
		for i, file := range manifestFiles {
			s := newStoreTest(t)
			require.NoError(t, s.save(&memory{files: files}))
			s.spoil(file, change)
			require.ErrorIs(t, s.Check("k").Err(), ErrDamaged, name)
			assert.Equal(t, files, s.restored(), name)
			require.NoError(t, s.Check("k").Err(), "waking writes it anew")

			putBack := s.spoil(file, change)
			s.spoil(manifestFiles[1-i], change)
			_, err := s.Restore(t.Context(), "k", &memory{})
			require.ErrorIs(t, err, ErrDamaged, name)
			putBack()
			assert.Equal(t, files, s.restored(), name)
		}
	}
}

func TestAListOfFormatOneOpensAndIsChecked(t *testing.T) {
	s := newStoreTest(t)
	files := map[string]string{"a": "contents"}
	require.NoError(t, s.save(&memory{files: files}))
	s.spoil(manifestFiles[1], nil)
	s.spoil(manifestFiles[0], func(data []byte) []byte {
		var file hashedManifest
		require.NoError(t, json.Unmarshal(data, &file))
		return append([]byte(`{"format":1,`), file.Manifest[1:]...)
	})
	require.NoError(t, s.Check("k").Err())
	assert.Equal(t, files, s.restored())
	for _, change := range []func([]byte) []byte{replacing(`"size"`, `"sizd"`), replacing(`"size":8`, `"size":7`)} {
		putBack := s.spoil(manifestFiles[0], change)
		require.ErrorIs(t, s.Check("k").Err(), ErrDamaged)
		putBack()
	}
}

func TestADamagedFileCostsOnlyItselfUntilItIsPutBack(t *testing.T) {
	for _, change := range []func([]byte) []byte{nil, cutShort, replacing("con", "kon"), func(data []byte) []byte { return append(data, 0) }} {
		s := newStoreTest(t)
		require.NoError(t, s.save(&memory{files: map[string]string{"bad": "contents", "good": "sound"}}))
		putBack := s.spoil(hashOf([]byte("contents")), change)
		assert.Equal(t, []string{"bad"}, s.Check("k").Files)

		source, err := s.Source("k")
		require.NoError(t, err)
		_, _, err = source.Open("bad")
		require.ErrorIs(t, err, ErrDamaged, "before any of it is sent")
		archive, err := Archive(source, ".")
		require.NoError(t, err)
		var sent []tree.Name
		err = tree.Read(archive, func(e tree.Entry, _ io.Reader) error { sent = append(sent, e.Name); return nil })
		require.ErrorIs(t, err, tree.ErrIncomplete)
		require.ErrorContains(t, err, `"bad"`)
		assert.Equal(t, []tree.Name{"good"}, sent)
		require.NoError(t, archive.Close())

		assert.Equal(t, map[string]string{"good": "sound"}, s.restored())
		require.NoError(t, s.save(&memory{files: map[string]string{"good": "sound", "new": "later"}}))
		putBack()
		assert.Equal(t, map[string]string{"bad": "contents", "good": "sound", "new": "later"}, s.restored())
	}
}

func TestADamagedFileIsStoredAgainFromTheSandbox(t *testing.T) {
	s := newStoreTest(t)
	awake := &memory{files: map[string]string{"a": "contents"}}
	require.NoError(t, s.save(awake))
	s.spoil(hashOf([]byte("contents")), cutShort)
	damage, err := s.Withhold("k")
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, damage.Files)
	require.NoError(t, s.save(awake))
	require.NoError(t, s.Check("k").Err())
	assert.Equal(t, awake.files, s.restored())
}

func TestOutputsGoOnlyWhenTheirTimeIsKnownToBeUp(t *testing.T) {
	s := newStoreTest(t)
	figure := []backends.Display{{Name: "figure-1.png", Data: []byte("x"), Size: 1, SHA256: hashOf([]byte("x"))}}
	for block, until := range map[string]time.Duration{"past": -time.Second, "future": time.Hour, "garbled": -time.Second, "missing": -time.Second} {
		require.NoError(t, s.KeepDisplays(block, figure, time.Now().Add(until)))
	}
	require.NoError(t, os.WriteFile(s.path(displaysPrefix+"garbled", expiryFile), []byte("?"), 0o600))
	require.NoError(t, os.Remove(s.path(displaysPrefix+"missing", expiryFile)))
	require.NoError(t, os.Chtimes(s.path(displaysPrefix+"missing"), time.Time{}, time.Now().Add(-48*time.Hour)))
	require.NoError(t, s.Prune(time.Hour))
	assert.ElementsMatch(t, []string{"k", displaysPrefix + "future", displaysPrefix + "garbled", displaysPrefix + "missing"}, s.Keys())
	_, known := s.Expiry(displaysPrefix + "missing")
	assert.True(t, known, "it is not kept for ever")
}

func TestARecordingGoesOnAfterARestartAndLeavesRoomForSessions(t *testing.T) {
	s := newStoreTest(t)
	var stored backends.File
	for _, piece := range []struct {
		offset int64
		text   string
	}{{0, "0123456"}, {5, "56789"}, {10, ""}} {
		s.reopen()
		r, err := s.Record("b", 0, time.Hour)
		require.NoError(t, err)
		require.Error(t, r.Write(11, []byte("gap")))
		require.NoError(t, r.Write(piece.offset, []byte(piece.text)))
		require.ErrorIs(t, r.Write(0, make([]byte, 33<<10)), ErrFull)
		if piece.offset > 0 {
			var ends []byte
			stored, ends, err = r.Finish(3)
			require.NoError(t, err)
			assert.Equal(t, "012789", string(ends))
		}
		r.Close()
	}
	contents, _, err := s.Output("b", stored.SHA256)
	require.NoError(t, err)
	defer contents.Close()
	whole, err := io.ReadAll(contents)
	require.NoError(t, err)
	assert.Equal(t, "0123456789", string(whole))
}
