package azure

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/outcome"
)

// sandbox is a session. All that must outlast this process is kept inside the session.
type sandbox struct {
	*backend
	id string

	mu     sync.Mutex
	latest *launch
}

// launch is the one request that carried a block.
type launch struct {
	block  string
	cancel context.CancelFunc
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func (s *sandbox) session() string { return s.identifier(s.id) }

// blockKey names a block in the session, in characters that suit any path.
func blockKey(block string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(block))) }

func (s *sandbox) env() map[string]string {
	env := map[string]string{
		"LANG": "C.UTF-8", "MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1",
		"PIP_QUIET": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1", "PIP_NO_INPUT": "1",
	}
	maps.Copy(env, s.profile.Env)
	return env
}

func (s *sandbox) Start(ctx context.Context, run backends.Run) error {
	if run.Language != "python" || len(run.Code) > maxCode {
		return fmt.Errorf("%w: an Azure session takes only Python, up to %d KiB", backends.ErrNotStarted, maxCode>>10)
	}
	o := order{
		Op: "start", Block: blockKey(run.Block), Code: []byte(run.Code), Filename: run.Filename,
		Timeout: max(run.Timeout.Seconds(), 0.001), Env: s.env(), Notebook: s.profile.Notebook,
	}
	// A cell's request lasts as long as the cell, which the caller must be free to kill. So it
	// is left under way, and a replaced session has to be found out beforehand.
	sent, life := make(chan struct{}), ctx
	if o.Notebook {
		if err := s.Renew(ctx); err != nil {
			return fmt.Errorf("%w: %w", backends.ErrNotStarted, err)
		}
		o.sent, life = func() { close(sent) }, context.WithoutCancel(ctx)
	}
	life, cancel := context.WithCancel(life)
	l := &launch{block: run.Block, cancel: cancel, done: make(chan struct{})}
	s.mu.Lock()
	s.latest = l
	s.mu.Unlock()
	go func() {
		defer close(l.done)
		defer cancel()
		switch _, err := s.ask(life, o); {
		case errors.Is(err, backends.ErrNotStarted) && !o.Notebook:
			l.err = err
		case errors.Is(err, errUnsent), errors.Is(err, backends.ErrLost) && !o.Notebook:
			l.err = fmt.Errorf("%w: %w", backends.ErrNotStarted, err)
		case err != nil:
			// Not wrapped: a cell can write its own request's reply, so nothing follows from that.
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

func (s *sandbox) Wait(ctx context.Context, block string) (outcome.Outcome, error) {
	s.mu.Lock()
	l := s.latest
	s.mu.Unlock()
	taken := false
	if l != nil && l.block == block {
		// Asking sooner could overtake the block, and take its claim.
		select {
		case <-l.done:
		case <-ctx.Done():
			return outcome.Outcome{}, ctx.Err()
		}
		if errors.Is(l.err, backends.ErrNotStarted) {
			return outcome.Outcome{}, l.err
		}
		taken = l.err == nil
	}
	for {
		r, err := s.ask(ctx, order{Op: "wait", Block: blockKey(block)})
		switch {
		case errors.Is(err, backends.ErrNotStarted) && taken:
			return outcome.Outcome{}, fmt.Errorf("%w: the session took the block, and has no record of it", backends.ErrResultLost)
		case err != nil:
			return outcome.Outcome{}, err
		case r.Outcome != nil:
			return checked(*r.Outcome)
		}
	}
}

// checked keeps a forged outcome within the bounds of a true one.
func checked(o outcome.Outcome) (outcome.Outcome, error) {
	ok := slices.Contains([]outcome.End{outcome.Exited, outcome.TimedOut, outcome.Killed}, o.End) &&
		o.Attempt == "" && o.Connections == nil && len(o.Files) <= outcome.MaxFiles && len(o.Output.Order) <= 4*outcome.Keep+8
	for _, s := range o.Output.Streams {
		ok = ok && len(s.SHA256) <= 64 && (s.Dropped == 0 && len(s.Data) <= 2*outcome.Keep || s.Dropped > 0 && len(s.Data) == 2*outcome.Keep)
	}
	for _, f := range o.Files {
		ok = ok && len(f.Name) <= 4096 && len(f.SHA256) <= 64
	}
	if !ok {
		return outcome.Outcome{}, fmt.Errorf("%w: the session's record of it is malformed", backends.ErrResultLost)
	}
	if len(o.Files) == 0 {
		o.Files = nil
	}
	return o, nil
}

// Tail returns nothing: the service does not stream.
func (s *sandbox) Tail(context.Context, string, [2]int64) ([]outcome.Chunk, error) { return nil, nil }

func (s *sandbox) Kill(ctx context.Context, block string) error {
	if s.profile.Notebook {
		// A running cell holds up every execution, but its supervisor looks out for this file.
		if err := s.upload(ctx, stagingPrefix+"stop-"+blockKey(block), 1, strings.NewReader("!")); err != nil {
			return fmt.Errorf("interrupt the cell: %w", err)
		}
	}
	if _, err := s.ask(ctx, order{Op: "kill", Block: blockKey(block)}); err != nil && !errors.Is(err, backends.ErrResultLost) {
		return fmt.Errorf("stop the block: %w", err)
	}
	return nil
}

// Renew asks after the session first, because an execution would allocate a missing one.
// The marker decides: a session without it was not made by Create, and the wrapper does nothing there.
func (s *sandbox) Renew(ctx context.Context) error {
	err := s.pool.call(ctx, http.MethodGet, "/session", s.session(), nil)
	if noSession(err) {
		return backends.ErrLost
	}
	// Any other failure, such as a role that may not read sessions, is left for the execution to confirm.
	_, err = s.ask(ctx, order{Op: "check"})
	return err
}

func (s *sandbox) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		s.latest.cancel()
	}
	return nil
}
