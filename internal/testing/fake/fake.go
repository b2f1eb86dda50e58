// Package fake has a backend, a cluster and a Temporal server that live in memory, for tests that need no engine.
package fake

import (
	"context"
	"slices"
	"sync"

	"github.com/countersign/countersign/backends"
)

// Backend makes sandboxes in which a block does nothing, until it is released if its code is "hold".
type Backend struct {
	// OnCreate, if set, is called as each sandbox is made, and may refuse.
	OnCreate func(backends.Spec) error
	// OnStart, if set, is called before a block reaches its sandbox. An error keeps it from getting there.
	OnStart func(context.Context) error

	mu      sync.Mutex
	image   backends.Image
	made    map[string]*sandbox
	started []string
}

// SetImage sets what Resolve returns.
func (b *Backend) SetImage(id, contents string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.image = backends.Image{ID: id, Contents: contents, Languages: []string{"sh"}}
}

// Started lists the blocks that have started, in order.
func (b *Backend) Started() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.started)
}

// Release ends every block that is held.
func (b *Backend) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.made {
		s.end(backends.Exited)
	}
}

// Resolve implements backends.Backend.
func (b *Backend) Resolve(context.Context) (backends.Image, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.image, nil
}

// Packages implements backends.Backend.
func (b *Backend) Packages(context.Context) ([]string, error) { return nil, nil }

// List implements backends.Backend.
func (b *Backend) List(context.Context) ([]string, error) { return nil, nil }

// Create implements backends.Backend.
func (b *Backend) Create(_ context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if b.OnCreate != nil {
		if err := b.OnCreate(spec); err != nil {
			return nil, err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if spec.ImageID != b.image.ID {
		return nil, backends.ErrImageGone
	} else if b.made == nil {
		b.made = map[string]*sandbox{}
	}
	b.made[spec.ID] = &sandbox{backend: b, refused: map[string]bool{}}
	return b.made[spec.ID], nil
}

// Attach implements backends.Backend.
func (b *Backend) Attach(_ context.Context, spec backends.Spec) (backends.Sandbox, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.made[spec.ID]; s != nil {
		return s, nil
	}
	return nil, backends.ErrLost
}

// Remove implements backends.Backend.
func (b *Backend) Remove(_ context.Context, id string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.made, id)
	return nil
}

// sandbox moves no files. Its backend's mutex guards it.
type sandbox struct {
	backends.Sandbox
	backend *Backend
	refused map[string]bool
	latest  string
	outcome backends.Outcome
	done    chan struct{}
}

func (s *sandbox) end(how backends.End) {
	if s.done != nil && s.outcome.End == "" {
		s.outcome.End = how
		close(s.done)
	}
}

func (s *sandbox) Start(ctx context.Context, run backends.Run) error {
	if s.backend.OnStart != nil {
		if err := s.backend.OnStart(ctx); err != nil {
			return err
		}
	}
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	if s.refused[run.Block] {
		return backends.ErrNotStarted
	}
	s.backend.started = append(s.backend.started, run.Block)
	s.latest, s.outcome, s.done = run.Block, backends.Outcome{}, make(chan struct{})
	if run.Code != "hold" {
		s.end(backends.Exited)
	}
	return nil
}

func (s *sandbox) Wait(ctx context.Context, block string) (backends.Outcome, error) {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	if ctx.Err() == nil && s.latest != block {
		s.refused[block] = true
		return backends.Outcome{}, backends.ErrNotStarted
	}
	done := s.done
	s.backend.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
	s.backend.mu.Lock()
	return s.outcome, ctx.Err()
}

func (s *sandbox) Kill(context.Context, string) error {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	s.end(backends.Killed)
	return nil
}

func (s *sandbox) Renew(context.Context) error { return nil }
func (s *sandbox) Close() error                { return nil }
