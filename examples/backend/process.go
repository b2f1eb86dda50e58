package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/countersign/countersign/backends"
)

// marker starts an environment variable that every process of a sandbox inherits. The sandbox's folder follows it.
// A process that clears its environment is not found.
const marker = "FOLDER_SANDBOX="

// process is one run of a block.
type process struct {
	block   string
	capture backends.Capture
	// backlogs hold each stream until the worker has stored it.
	backlogs [2]*backends.Backlog
	kill     context.CancelFunc
	// done is closed once outcome and err are set.
	done    chan struct{}
	outcome backends.Outcome
	err     error
}

// stream writes to one of a Capture's two streams.
type stream struct {
	capture *backends.Capture
	index   int
}

func (s stream) Write(data []byte) (int, error) {
	s.capture.Write(s.index, data)
	return len(data), nil
}

// startProcess starts a block. If it returns an error, no code has run.
func (s *sandbox) startProcess(ctx context.Context, run backends.Run) (*process, error) {
	before, err := s.Files(ctx)
	if err != nil {
		return nil, err
	}
	script, err := s.saveCode(ctx, run)
	if err != nil {
		return nil, err
	}
	// The block outlasts the call that starts it, so it does not use that call's context.
	limit, kill := context.WithTimeout(context.Background(), run.Timeout)
	p := &process{block: run.Block, kill: kill, done: make(chan struct{})}
	cmd := exec.CommandContext(limit, s.backend.python, "-u", "-B", "-X", "utf8", script)
	cmd.Dir, cmd.Env = s.workspace.Name(), s.environment()
	for i, output := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		p.backlogs[i] = backends.NewBacklog(run.MaxOutput, 64<<20)
		*output = io.MultiWriter(stream{&p.capture, i}, p.backlogs[i])
		context.AfterFunc(limit, p.backlogs[i].End)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C on the worker must not reach the block
	cmd.WaitDelay = time.Second                          // a leftover process may hold the output pipes open
	p.outcome.StartedAt = time.Now()
	if err := cmd.Start(); err != nil {
		kill()
		return nil, err
	}
	go func() {
		defer close(p.done)
		defer kill()
		err := cmd.Wait()
		if cmd.ProcessState != nil {
			p.outcome.End, p.outcome.ExitCode = ending(cmd.ProcessState, limit.Err())
			err = killProcesses(context.Background(), s.dir)
		}
		if err != nil {
			p.err = fmt.Errorf("%w: %w", backends.ErrResultLost, err)
		}
		p.outcome.FinishedAt, p.outcome.Output = time.Now(), p.capture.Output()
		s.listChanges(&p.outcome, before)
	}()
	return p, nil
}

// saveCode returns the path of the block's file, which is in the workspace only if the block names it.
func (s *sandbox) saveCode(ctx context.Context, run backends.Run) (string, error) {
	if run.Filename != "" {
		return filepath.Join(s.workspace.Name(), run.Filename), s.Put(ctx, run.Filename, int64(len(run.Code)), strings.NewReader(run.Code))
	}
	path := filepath.Join(s.dir, "block.py")
	return path, os.WriteFile(path, []byte(run.Code), 0o600)
}

// environment has only PATH from the worker's own, which may hold credentials.
func (s *sandbox) environment() []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "PYTHONPATH=."}
	for name, value := range s.backend.settings.Env {
		env = append(env, name+"="+value)
	}
	return append(env, marker+s.dir)
}

// ending says how a process ended. stopped is the error of the context that limits it.
func ending(state *os.ProcessState, stopped error) (end backends.End, exitCode int) {
	switch status := state.Sys().(syscall.WaitStatus); {
	case status.Exited():
		return backends.Exited, status.ExitStatus()
	case errors.Is(stopped, context.DeadlineExceeded):
		return backends.TimedOut, 0
	case stopped != nil:
		return backends.Killed, 0
	default:
		return backends.Exited, 128 + int(status.Signal())
	}
}

// killProcesses kills the processes of the sandbox in dir. It looks until it finds none, since they may start others.
func killProcesses(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		found := false
		paths, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
		for _, path := range paths {
			environ, _ := os.ReadFile(path) // it fails if the process has ended, or is another user's
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			if err == nil && slices.Contains(strings.Split(string(environ), "\x00"), marker+dir) {
				found = true
				_ = syscall.Kill(pid, syscall.SIGKILL) // the next pass checks
			}
		}
		if !found {
			return nil
		}
	}
	return fmt.Errorf("kill the sandbox's processes: %w", ctx.Err())
}
