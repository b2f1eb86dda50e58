package tree

import (
	"math"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAttributesPassThroughHTTPExactly(t *testing.T) {
	for _, want := range []Attributes{{}, {1, true}, {1_700_000_000_999_999_999, false}, {-500_000_001, true}, {math.MaxInt64, false}} {
		header := http.Header{}
		AttributesOf(want.Attach(http.NoBody)).Encode(header, HeaderPrefix)
		got, err := DecodeAttributes(header, HeaderPrefix)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, query := range []string{"modified=2024-01-02", "modified=1m5", "modified=1,5", "modified=1700000000000", "executable=yes"} {
		values, err := url.ParseQuery(query)
		require.NoError(t, err)
		_, err = DecodeAttributes(values, "")
		assert.ErrorContains(t, err, "must be", query)
	}
}

func TestPlacedFilesAndFoldersKeepTheirTimes(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	entries := []Entry{{Name: "d", Kind: Folder, Modified: 2e18}, Attributes{1e18, true}.File("d/f", 0)}
	placer := Placer{Root: root}
	for _, entry := range entries {
		require.NoError(t, placer.Place(entry, strings.NewReader("")))
	}
	require.NoError(t, placer.Finish())
	for _, entry := range entries {
		info, err := root.Stat(string(entry.Name))
		require.NoError(t, err)
		assert.Equal(t, entry.Modified, info.ModTime().UnixNano(), entry.Name)
	}
}
