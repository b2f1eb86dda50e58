package cli

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCredentialsAreUploadedOnlyByName(t *testing.T) {
	data, err := os.ReadFile("testdata/credentials.json")
	require.NoError(t, err)
	var cases map[string]map[string]string
	require.NoError(t, json.Unmarshal(data, &cases))
	all := maps.Clone(cases["uploaded"])
	maps.Copy(all, cases["left_out"])
	dir := localFolder(t, all)
	names := func(local string, named ...string) []string {
		u, err := findUpload(local, ".", named...)
		require.NoError(t, err)
		return slices.Collect(maps.Keys(u.fileNames()))
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(cases["uploaded"])), names(dir))
	assert.Equal(t, []string{".env"}, names(filepath.Join(dir, ".env")))
	assert.Contains(t, names(dir, filepath.Join(dir, "api", ".env.production")), "api/.env.production")

	t.Chdir(filepath.Join(dir, ".aws"))
	_, err = findUpload(".", "aws")
	assert.ErrorContains(t, err, "no file to upload")
}
