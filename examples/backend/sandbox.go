package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/countersign/countersign/backends"
)

// sandbox is a folder that holds the workspace, and a record of each block that was started or refused.
// Results are kept only in memory, so they are lost when the worker stops.
type sandbox struct {
	backend   *backend
	dir       string
	workspace *os.Root

	mu     sync.Mutex
	latest *process // nil until a block is started
}

// The states that are recorded for a block.
const (
	started = "started"
	refused = "refused"
)

// record stores a block's state, unless it already has one, which it then returns.
// The record is a symbolic link, because a link is created together with its text, and only once.
func (s *sandbox) record(block, state string) (earlier string, err error) {
	path := filepath.Join(s.dir, "block-"+url.PathEscape(block))
	if err := os.Symlink(state, path); errors.Is(err, fs.ErrExist) {
		return os.Readlink(path)
	} else if errors.Is(err, fs.ErrNotExist) {
		return "", backends.ErrLost
	} else if err != nil {
		return "", err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	return "", dir.Sync()
}

func (s *sandbox) Start(ctx context.Context, run backends.Run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The record comes first, so that no crash can make a block that ran look as if it had not.
	switch earlier, err := s.record(run.Block, started); {
	case err != nil:
		return err
	case earlier == refused:
		return backends.ErrNotStarted
	case earlier == started:
		return errors.New("the block was already started")
	}
	p, err := s.startProcess(ctx, run)
	if err != nil {
		return fmt.Errorf("%w: %w", backends.ErrNotStarted, err)
	}
	s.latest = p
	return nil
}

// find returns the block's process, or nil if it is not the latest one.
func (s *sandbox) find(block string) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil && s.latest.block == block {
		return s.latest
	}
	return nil
}

func (s *sandbox) Wait(ctx context.Context, block string) (backends.Outcome, error) {
	// ErrNotStarted is a promise that the block never will start, so it is recorded too.
	earlier, err := s.record(block, refused)
	p := s.find(block)
	switch {
	case err != nil:
		return backends.Outcome{}, err
	case earlier != started:
		return backends.Outcome{}, backends.ErrNotStarted
	case p == nil:
		return backends.Outcome{}, backends.ErrResultLost
	}
	select {
	case <-p.done:
		return p.outcome, p.err
	case <-ctx.Done():
		return backends.Outcome{}, ctx.Err()
	}
}

func (s *sandbox) Tail(_ context.Context, block string, from [2]int64) ([]backends.Chunk, error) {
	if p := s.find(block); p != nil {
		return p.capture.Output().Chunks(from), nil
	}
	return nil, nil
}

// Output makes the sandbox a backends.OutputSource.
func (s *sandbox) Output(ctx context.Context, block string, stream int, from int64) (offset int64, data []byte, err error) {
	p := s.find(block)
	if p == nil {
		return 0, nil, backends.ErrResultLost
	}
	offset, data = p.backlogs[stream].Next(ctx, from)
	return offset, data, nil
}

func (s *sandbox) Kill(_ context.Context, block string) error {
	if p := s.find(block); p != nil {
		p.kill()
	}
	return nil
}

// Renew only checks that the folder is there, since a folder does not expire.
func (s *sandbox) Renew(context.Context) error {
	_, err := os.Stat(s.workspace.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return backends.ErrLost
	}
	return err
}

// Close also stops a running block, which would otherwise go on with no time limit.
func (s *sandbox) Close() error {
	return errors.Join(killProcesses(context.Background(), s.dir), s.workspace.Close())
}
