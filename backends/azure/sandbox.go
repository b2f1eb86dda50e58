package azure

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/sandbox/support"
)

// session is one Azure session. Any state that must outlast this process is kept inside the session.
type session struct {
	*backend
	id string

	mu     sync.Mutex
	latest *startRequest
	// ended is the block whose outcome Wait last returned.
	ended string
}

// startRequest tracks the single HTTP request that sent a block to the session.
type startRequest struct {
	block  string
	cancel context.CancelFunc
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func (s *session) name() string { return s.identifier(s.id) }

// blockKey names a block in the session, in characters that suit any path.
func blockKey(block string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(block))) }

func (s *session) Start(ctx context.Context, run backends.Run) error {
	if run.Language != "python" || len(run.Code) > maxCode {
		return fmt.Errorf("%w: an Azure session takes only Python, up to %d KiB", backends.ErrNotStarted, maxCode>>10)
	}
	o := wrapperRequest{
		Op: "start", Block: blockKey(run.Block), Code: []byte(run.Code), Filename: run.Filename,
		Timeout: max(run.Timeout.Seconds(), 0.001), Notebook: s.settings.Notebook, MaxOutput: run.MaxOutput,
		Env:     support.Environment(workspaceDir, supportDir, s.settings.Env),
		Support: support.BlockFiles(run.Submitter), InWorkspace: !s.settings.Notebook && code.UsesOwnLocation(run.Language, run.Code),
	}
	// A notebook cell's request lasts as long as the cell runs, and the caller must be able to kill the cell
	// meanwhile. So Start returns while that request is still in flight, and must check first that Azure has not
	// replaced the session.
	sent := make(chan struct{})
	requestCtx := ctx
	if o.Notebook {
		if err := s.Renew(ctx); err != nil {
			return fmt.Errorf("%w: %w", backends.ErrNotStarted, err)
		}
		o.sent = func() { close(sent) }
		requestCtx = context.WithoutCancel(ctx)
	}
	requestCtx, cancel := context.WithCancel(requestCtx)
	l := &startRequest{block: run.Block, cancel: cancel, done: make(chan struct{})}
	s.mu.Lock()
	s.latest = l
	s.mu.Unlock()
	go func() {
		defer close(l.done)
		defer cancel()
		_, err := s.callWrapper(requestCtx, o)
		switch {
		case errors.Is(err, backends.ErrNotStarted) && !o.Notebook:
			l.err = err
		case errors.Is(err, errUnsent), errors.Is(err, backends.ErrLost) && !o.Notebook:
			l.err = fmt.Errorf("%w: %w", backends.ErrNotStarted, err)
		case err != nil:
			// The error is not wrapped: a cell can forge the reply to its own request, so callers must not act on the
			// error's kind.
			l.err = fmt.Errorf("start the block: %s", err.Error())
		}
	}()
	select {
	case <-sent:
		return nil
	case <-ctx.Done():
		cancel()
		<-l.done
	case <-l.done:
	}
	return l.err
}

func (s *session) Wait(ctx context.Context, block string) (outcome.Outcome, error) {
	s.mu.Lock()
	l := s.latest
	s.mu.Unlock()
	accepted := false
	if l != nil && l.block == block {
		// Wait for the start request first. A "wait" that arrived before it would mark the block as never to run.
		select {
		case <-l.done:
		case <-ctx.Done():
			return outcome.Outcome{}, ctx.Err()
		}
		if errors.Is(l.err, backends.ErrNotStarted) {
			return outcome.Outcome{}, l.err
		}
		accepted = l.err == nil
	}
	for {
		r, err := s.callWrapper(ctx, wrapperRequest{Op: "wait", Block: blockKey(block)})
		switch {
		case errors.Is(err, backends.ErrNotStarted) && accepted:
			return outcome.Outcome{}, fmt.Errorf("%w: the session accepted the block, but has no record of it", backends.ErrResultLost)
		case err != nil && l != nil && l.block == block && l.err != nil: // a cell's Start returns before its request has failed
			return outcome.Outcome{}, fmt.Errorf("%w (%s)", err, l.err.Error())
		case err != nil:
			return outcome.Outcome{}, err
		case r.Outcome != nil:
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ended = block
			return validateOutcome(*r.Outcome)
		}
	}
}

// validateOutcome refuses an outcome that exceeds the limits of a real one, since a block could have forged it.
func validateOutcome(o outcome.Outcome) (outcome.Outcome, error) {
	ok := slices.Contains([]outcome.End{outcome.Exited, outcome.TimedOut, outcome.Killed}, o.End) &&
		o.Attempt == "" && o.Connections == nil && len(o.Files) <= outcome.MaxFiles && len(o.Output.Order) <= 4*outcome.Keep+8
	for _, s := range o.Output.Streams {
		ok = ok && len(s.SHA256) <= 64 && (s.Dropped == 0 && len(s.Data) <= 2*outcome.Keep || s.Dropped > 0 && len(s.Data) == 2*outcome.Keep)
	}
	for _, f := range slices.Concat(o.Files, o.Deleted) {
		ok = ok && len(f.Name) <= 4096 && len(f.SHA256) <= 64
	}
	if !ok {
		return outcome.Outcome{}, fmt.Errorf("%w: the session's record of it is malformed", backends.ErrResultLost)
	}
	return o, nil
}

// Tail returns nothing: the service does not stream.
func (s *session) Tail(context.Context, string, [2]int64) ([]outcome.Chunk, error) { return nil, nil }

// Output implements backends.OutputSource. The session keeps each stream in a file, which is fetched once the block has ended.
func (s *session) Output(ctx context.Context, block string, stream int, from int64) (offset int64, data []byte, err error) {
	s.mu.Lock()
	ended := s.ended == block
	s.mu.Unlock()
	if !ended {
		return from, nil, nil
	}
	piece, _, err := s.fetchStaged(ctx, wrapperRequest{Op: "output", Block: blockKey(block), Stream: stream, Skip: from, MaxOutput: pieceSize})
	if err != nil {
		return from, nil, err
	}
	defer piece.Close()
	data, err = io.ReadAll(io.LimitReader(piece, pieceSize))
	return from, data, err
}

func (s *session) Kill(ctx context.Context, block string) error {
	if s.settings.Notebook {
		// A running cell blocks every other execution, so upload a stop file, for which the cell's supervisor polls.
		if err := s.upload(ctx, stagingPrefix+"stop-"+blockKey(block), 1, strings.NewReader("!")); err != nil {
			return fmt.Errorf("interrupt the cell: %w", err)
		}
	}
	if _, err := s.callWrapper(ctx, wrapperRequest{Op: "kill", Block: blockKey(block)}); err != nil && !errors.Is(err, backends.ErrResultLost) {
		return fmt.Errorf("stop the block: %w", err)
	}
	return nil
}

// Renew looks the session up first, because an execution would allocate a new session in place of a missing one. The
// marker that Create leaves in the session is the final check: without it, the wrapper does nothing and reports the
// session as lost.
func (s *session) Renew(ctx context.Context) error {
	err := s.pool.call(ctx, http.MethodGet, "/session", s.name(), nil)
	if isNoSession(err) {
		return backends.ErrLost
	}
	// Any other failure, such as a role that may not read sessions, is left for the execution to confirm.
	r, err := s.callWrapper(ctx, wrapperRequest{Op: "check"})
	if err == nil && r.Version != wrapperVersion {
		return sandbox.ErrOtherRelease
	}
	return err
}

func (s *session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		s.latest.cancel()
	}
	return nil
}
