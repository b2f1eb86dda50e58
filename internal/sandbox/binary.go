package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"github.com/countersign/countersign/internal"
	"github.com/countersign/countersign/internal/datadir"
)

// goMod names the toolchain that built this program. If the go on PATH is older, it fetched that one for "go install", and still has it.
func goMod() []byte {
	text := "module github.com/countersign/countersign\n\ngo 1.26\n"
	if toolchain := regexp.MustCompile(`^go1\.\d+\.\d+`).FindString(runtime.Version()); toolchain != "" {
		text += "toolchain " + toolchain + "\n"
	}
	return []byte(text)
}

var building sync.Mutex

// Guest returns the path of the guest for Linux on arch. No binary is committed: a release has it beside the executable,
// and after "go install" it is built once, offline, under cacheDir.
func Guest(ctx context.Context, arch, cacheDir string) (string, error) {
	if arch != "amd64" && arch != "arm64" {
		return "", fmt.Errorf("the image is for %.20q: use one for amd64 or arm64", arch)
	}
	name := "countersign-guest-linux-" + arch
	if self, err := os.Executable(); err == nil {
		if self, err = filepath.EvalSymlinks(self); err == nil && exists(filepath.Join(filepath.Dir(self), name)) {
			return filepath.Join(filepath.Dir(self), name), nil
		}
	}
	building.Lock()
	defer building.Unlock()
	path := filepath.Join(cacheDir, name+"-"+sourceHash())
	if exists(path) {
		return path, nil
	}
	if _, err := exec.LookPath("go"); err != nil {
		return "", fmt.Errorf("%s is not beside countersign, and there is no Go to build it with: keep a release's files together, or put go on PATH", name)
	}
	if err := build(ctx, arch, path); err != nil {
		return "", fmt.Errorf("build the guest: %w", err)
	}
	return path, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var sourceHash = sync.OnceValue(func() string {
	h := sha256.New()
	_ = fs.WalkDir(internal.GuestSource, ".", func(name string, _ fs.DirEntry, _ error) error {
		if data, err := internal.GuestSource.ReadFile(name); err == nil && !strings.HasSuffix(name, "_test.go") {
			fmt.Fprintf(h, "%s %d\n%s", name, len(data), data)
		}
		return nil
	})
	return fmt.Sprintf("%.8x", h.Sum(nil))
})

func build(ctx context.Context, arch, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(filepath.Join(dir, "internal"), internal.GuestSource); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), goMod(), 0o600); err != nil {
		return err
	}
	// With the go on PATH if that will do, since it may be new enough without being the very one.
	var output []byte
	for _, toolchain := range []string{"local", "auto"} {
		cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "guest", "./internal/guest/main")
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOFLAGS=-mod=mod", "GOWORK=off", "GOPROXY=off", "GOTOOLCHAIN="+toolchain)
		if output, err = cmd.CombinedOutput(); err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(output)))
	}
	return datadir.Rename(filepath.Join(dir, "guest"), path)
}
