package datadir

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestOnlyACopyChangesTheWitness(t *testing.T) {
	// Each script gets the directory, and a copy of it from before the last claim.
	for script, isCopy := range map[string]bool{
		`true`: false, `chmod -R g+r "$1"`: false, `chown -R "$(id -u)" "$1"`: false,
		`touch -t 200001010000 "$1/format"`: true, `cp -pR "$2/." "$1"`: true, `cp -R "$2/." "$1"`: true,
		`rm -r "$1/marker"; cp -pR "$2/." "$1"`: true, `rm -r "$1"; mv "$2" "$1"`: true,
	} {
		dir, saved := Dir(filepath.Join(t.TempDir(), "data")), filepath.Join(t.TempDir(), "saved")
		require.NoError(t, dir.Create())
		require.NoError(t, WriteFile(dir.Path("ledger"), nil))
		before, olderForm, err := dir.Witness("ledger")
		require.NoError(t, err)
		if before == olderForm {
			testenv.Skip(t, "this file system records no birth times, so a change of owner counts as a restore")
		}
		require.NoError(t, exec.Command("cp", "-pR", string(dir), saved).Run())
		require.NoError(t, dir.MoveMarker())
		// File times advance in steps of some milliseconds.
		testenv.Eventually(t, "the clock has moved", func() bool {
			probe := filepath.Join(t.TempDir(), "probe")
			require.NoError(t, WriteFile(probe, nil))
			now, _ := birthTime(probe)
			copied, _ := birthTime(saved)
			return now > copied
		})
		require.NoError(t, exec.Command("sh", "-ec", script, "sh", string(dir), saved).Run())
		after, _, err := dir.Witness("ledger")
		require.NoError(t, err)
		assert.Equal(t, isCopy, after != before, script)
	}
}
