// Package testenv finds what tests need outside Go: an engine, an image and tools.
// What is missing skips the test and says why. In CI it fails the test.
package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait for a condition. It is generous, since it only ever ends a failing test.
const Patience = 2 * time.Minute

// Missing ends a test that lacks something.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	Skip(t, why)
}

// Skip ends a test that cannot run here, even in CI, and has "make test" report it.
func Skip(t testing.TB, why string) {
	t.Helper()
	// The Python tests append to the same file.
	if path := os.Getenv("COUNTERSIGN_TEST_SKIPS"); path != "" {
		file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = fmt.Fprintf(file, "%s: %s\n", t.Name(), why)
		require.NoError(t, errors.Join(err, file.Close()))
	}
	t.Skip(why)
}

// Tool returns the path of a command.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" is not on PATH: .ci/run installs it")
	}
	return path
}

// Slow leaves a test to "make test-all".
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow: `make test-all` runs it")
	}
}

// Long reports whether the long versions of the tests were asked for.
func Long() bool { return os.Getenv("COUNTERSIGN_LONG") != "" }

// NodeModule returns the path of a file in the checkout's node_modules, for a test in a package of internal/testing.
func NodeModule(t testing.TB, name string) string {
	t.Helper()
	path, _ := filepath.Abs("../../../node_modules/" + name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, name+" is not installed: run `npm ci`")
	}
	return path
}

// image is the one that scripts/image builds.
var image = cmp.Or(os.Getenv("COUNTERSIGN_TEST_IMAGE"), "countersign-test:3")

// NoImage says why sandboxes cannot be made here, or is empty.
var NoImage = sync.OnceValue(func() string {
	if _, err := Docker("", "version"); err != nil {
		return "no Docker engine answers: start one, or run `make test`"
	} else if _, err := Docker("", "image", "inspect", image); err != nil {
		return "the image " + image + " is missing: `make test` builds it"
	}
	return ""
})

// Image returns the test image, which the engine has.
func Image(t testing.TB) string {
	t.Helper()
	if why := NoImage(); why != "" {
		Missing(t, why)
	}
	return image
}

// Docker runs the docker command, on the user's engine if host is empty.
func Docker(host string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if host != "" {
		args = append([]string{"--host", host}, args...)
	}
	output, err := exec.CommandContext(ctx, "docker", args...).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline, pause := time.Now().Add(Patience), 10*time.Millisecond; !condition(); pause = min(2*pause, 250*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}
