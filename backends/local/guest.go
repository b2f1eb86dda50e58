package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/guest/remote"
)

// hostEnvironment is all that a block inherits of the worker's.
func hostEnvironment() []string {
	env := []string{}
	for _, name := range []string{"PATH", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func (b backend) workspace(spec backends.Spec) string {
	return cmp.Or(spec.WorkDir, filepath.Join(b.folder(spec.ID), "workspace"))
}

// start runs a guest on a sandbox's folder.
func (b backend) start(ctx context.Context, spec backends.Spec) (*remote.Sandbox, error) {
	binary, err := guest.Binary(ctx, runtime.GOARCH, b.CacheDir)
	if err != nil {
		return nil, err
	}
	dir := b.folder(spec.ID)
	cmd := exec.Command(binary, "-lease", b.Lease.String())
	// A session of its own, so that a Ctrl-C meant for the worker does not reach it.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, hostEnvironment(), &syscall.SysProcAttr{Setsid: true}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("start the guest: %w", err)
	}
	// At the end of its input the guest kills whatever is running, and exits.
	stop := sync.OnceValue(func() error {
		err := errors.Join(stdin.Close(), cmd.Wait())
		if err != nil {
			killStrays(dir)
		}
		return err
	})
	s, err := remote.Connect(ctx, stdio{stdout, stdin, stop}, b.Profile)
	if err != nil {
		return nil, err
	}
	venv := cmp.Or(b.Profile.Venv, filepath.Join(dir, "venv"))
	_, err = s.SetUp(ctx, protocol.Setup{
		Workspace: b.workspace(spec), Scripts: filepath.Join(dir, "run"), Shared: true,
		Env: map[string]string{"HOME": filepath.Join(dir, "home"), "TMPDIR": filepath.Join(dir, "tmp"), "VIRTUAL_ENV": venv, "PATH": filepath.Join(venv, "bin") + ":$PATH"},
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// killStrays ends what a guest left running when it was killed itself. A sandbox's processes are known by their home.
func killStrays(dir string) {
	mark := "HOME=" + filepath.Join(dir, "home")
	for round, found := 0, true; found && round < 100; round++ {
		found = false
		paths, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range paths {
			if env, _ := os.ReadFile(path); slices.Contains(strings.Split(string(env), "\x00"), mark) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
			}
		}
	}
}

type stdio struct {
	io.Reader
	io.Writer
	stop func() error
}

func (s stdio) Close() error { return s.stop() }

// successor is a new guest on an old folder. It cannot know what its predecessor started.
type successor struct {
	*remote.Sandbox
}

func (s *successor) Wait(ctx context.Context, block string) (outcome.Outcome, error) {
	o, err := s.Sandbox.Wait(ctx, block)
	if errors.Is(err, backends.ErrNotStarted) {
		err = fmt.Errorf("%w, because a local block ends with its worker or its guest", backends.ErrResultLost)
	}
	return o, err
}
