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

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox"
)

// hostEnvironment returns the only variables that a block inherits from the worker.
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
	return cmp.Or(spec.WorkDir, Workspace(b.folder(spec.ID)))
}

// start runs a guest on a sandbox's folder.
func (b backend) start(ctx context.Context, spec backends.Spec) (*sandbox.Sandbox, error) {
	binary, err := sandbox.Guest(ctx, runtime.GOARCH, b.CacheDir)
	if err != nil {
		return nil, err
	}
	dir := b.folder(spec.ID)
	cmd := exec.Command(binary, "-lease", b.Lease.String())
	// The guest gets its own process session, so that a Ctrl-C meant for the worker does not reach it.
	cmd.SysProcAttr = ownSession()
	cmd.Dir = dir
	cmd.Env = hostEnvironment()
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("start the guest: %w", err)
	}
	// At the end of its input the guest kills whatever is running, and exits.
	stop := sync.OnceValue(func() error {
		err := errors.Join(stdin.Close(), cmd.Wait())
		if err != nil {
			killOrphans(dir)
		}
		return err
	})
	s, err := sandbox.Connect(ctx, stdio{stdout, stdin, stop}, b.Settings)
	if err != nil {
		return nil, err
	}
	venv := cmp.Or(b.Venv, filepath.Join(dir, "venv"))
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

// killOrphans kills the processes that a guest left running when it was itself killed. It recognises a sandbox's
// processes by their HOME variable.
func killOrphans(dir string) {
	mark := "HOME=" + filepath.Join(dir, "home")
	found := true
	for round := 0; found && round < 100; round++ {
		found = false
		paths, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range paths {
			env, _ := os.ReadFile(path)
			if !slices.Contains(strings.Split(string(env), "\x00"), mark) {
				continue
			}
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			if kill(pid) == nil {
				found = true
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

// reattachedSandbox is a new guest on an existing sandbox folder. It cannot know which blocks the previous guest
// started.
type reattachedSandbox struct {
	*sandbox.Sandbox
}

func (s *reattachedSandbox) Wait(ctx context.Context, block string) (outcome.Outcome, error) {
	o, err := s.Sandbox.Wait(ctx, block)
	if errors.Is(err, backends.ErrNotStarted) {
		err = fmt.Errorf("%w, because a local block ends with its worker or its guest", backends.ErrResultLost)
	}
	return o, err
}
