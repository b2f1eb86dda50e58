package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// firstRelease is the commit of the oldest release that today's build must stay compatible with.
const firstRelease = "b4381a0"

// Release is an earlier release, built from this repository's history.
type Release struct {
	// Source is a folder that holds the release's files.
	Source     string
	Executable string
}

// FirstRelease returns the first release. It is built on first use, and kept in the user's cache folder.
func FirstRelease(t testing.TB) Release {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", firstRelease+"^{commit}").Run() != nil {
		Missing(t, "this checkout lacks the first release's commit, "+firstRelease+": use a git clone with its whole history")
	}
	source, err := buildFirstRelease()
	require.NoError(t, err)
	return Release{Source: source, Executable: filepath.Join(source, "countersign")}
}

var buildFirstRelease = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(cache, "countersign-releases", firstRelease)
	if _, err := os.Stat(source); err == nil {
		return source, nil
	}
	// It is built under another name, so that an interrupted build is never taken for a whole one.
	const script = `mkdir -p "$(dirname "$2")"
		draft=$(mktemp -d "$2.XXXXXX")
		trap 'rm -rf "$draft"' EXIT
		git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -x -C "$draft"
		(cd "$draft" && go build -buildvcs=false -ldflags='-s -w' -o countersign ./cmd/countersign)
		[ -e "$2" ] || mv "$draft" "$2"`
	if output, err := exec.Command("sh", "-ec", script, "sh", firstRelease, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the release %s: %w: %s", firstRelease, err, output)
	}
	return source, nil
})
