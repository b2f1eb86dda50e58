// Package scheduler hands out a host's sandboxes, in the order in which they were asked for.
//
// A request is an approved block or an upload. It names its owner: a session, or a block that has none. An owner serves one
// request at a time, and needs one of the host's slots for as long as it serves one or has a sandbox.
package scheduler

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Obstacle is what a request waits for.
type Obstacle int

// The values of [Obstacle].
const (
	None Obstacle = iota
	// EarlierRequest is one of the same owner that is being served, or that comes first.
	EarlierRequest
	// Finishing is an earlier one whose result is out, and whose files are being saved.
	Finishing
	NoSlot
	// Halted is a halt on its profile, or on that of the request before it.
	Halted
	// Unsaved is its owner's sandbox, which must be replaced and has changes that cannot be saved yet.
	Unsaved
	// unknown is what a request is taken to have been told, if it may have been told nothing.
	unknown
)

// Request asks for a turn.
type Request struct {
	ID, Owner string
	IsUpload  bool
	// Profile is the one whose halt holds the request. Empty means none.
	Profile string
	// At gives its place. For a block it is the time of the approval.
	At time.Time
}

// Waiting is a request that is not being served.
type Waiting struct {
	Request
	Obstacle Obstacle
}

type entry struct {
	Waiting
	served, finishing bool
	// told is the obstacle that whoever made the request last heard of.
	told Obstacle
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	mu    sync.Mutex
	limit int
	// queue is in the order of At.
	queue []*entry
	// sandboxes has the owner of each that exists.
	sandboxes map[string]string
	// halted has profiles, and unsaved has owners.
	halted, unsaved map[string]bool
	// slots counts the owners that have one, and short those that need one and cannot have it.
	slots, short int
	changed      chan struct{}
}

// New returns a scheduler for a host with that many slots.
func New(limit int) *Scheduler {
	return &Scheduler{limit: limit, sandboxes: map[string]string{}, halted: map[string]bool{}, unsaved: map[string]bool{}, changed: make(chan struct{})}
}

// change applies a change, and then calls update.
func (s *Scheduler) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	s.update()
}

// update works out anew what each request waits for. The caller holds mu.
func (s *Scheduler) update() {
	hasSlot := map[string]bool{}
	for _, owner := range s.sandboxes {
		hasSlot[owner] = true
	}
	// behind is what the next request of each owner would wait for.
	behind := map[string]Obstacle{}
	for _, e := range s.queue {
		if e.served {
			if hasSlot[e.Owner] = true; !e.finishing || behind[e.Owner] == EarlierRequest {
				behind[e.Owner] = EarlierRequest
			} else {
				behind[e.Owner] = Finishing
			}
		}
	}
	s.slots, s.short = len(hasSlot), 0
	free := s.limit - s.slots
	for _, e := range s.queue {
		switch {
		case e.served:
			e.Obstacle = Finishing // for whoever asks again meanwhile
			continue
		case s.halted[e.Profile]:
			e.Obstacle = Halted
		case s.unsaved[e.Owner]:
			e.Obstacle = Unsaved
		case behind[e.Owner] != None:
			e.Obstacle = behind[e.Owner]
		case hasSlot[e.Owner]:
			e.Obstacle = None
		case free > 0:
			e.Obstacle, free = None, free-1
		default:
			e.Obstacle, s.short = NoSlot, s.short+1
		}
		if behind[e.Owner] = EarlierRequest; e.Obstacle == Halted {
			behind[e.Owner] = Halted
		}
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Scheduler) find(id string) *entry {
	if at := slices.IndexFunc(s.queue, func(e *entry) bool { return e.ID == id }); at >= 0 {
		return s.queue[at]
	}
	return nil
}

func (s *Scheduler) add(r Request) *entry {
	e := s.find(r.ID)
	if e == nil {
		e = &entry{}
		s.queue = append(s.queue, e)
	}
	e.Request = r
	slices.SortStableFunc(s.queue, func(a, b *entry) int { return a.At.Compare(b.At) })
	return e
}

// Add queues a request, in place of any with its ID, and returns what it waits for.
func (s *Scheduler) Add(r Request) Obstacle {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.add(r)
	s.update()
	e.told = e.Obstacle
	return e.Obstacle
}

// Has reports whether a request is queued or being served.
func (s *Scheduler) Has(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(id) != nil
}

// News returns the requests whose obstacle is not the one that they last heard of, and takes them to be told now.
// A change between EarlierRequest and Finishing is no news.
func (s *Scheduler) News() (news []Waiting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.queue {
		behind := func(o Obstacle) bool { return o == EarlierRequest || o == Finishing }
		if !e.served && e.told != e.Obstacle && (!behind(e.told) || !behind(e.Obstacle)) {
			news, e.told = append(news, e.Waiting), e.Obstacle
		}
	}
	return news
}

// Retell has the next call to News include a request.
func (s *Scheduler) Retell(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.find(id); e != nil {
		e.told = unknown
	}
}

// Resume adds a request that an earlier process had begun to serve.
func (s *Scheduler) Resume(r Request) { s.change(func() { s.add(r).served = true }) }

// Begin starts to serve a queued request, and returns None. It waits for that while patient accepts the obstacle and ctx lasts,
// and otherwise returns the obstacle. A request that is being served, or is not queued, waits as if behind one that is Finishing.
func (s *Scheduler) Begin(ctx context.Context, id string, patient func(Obstacle) bool) Obstacle {
	for {
		s.mu.Lock()
		e, obstacle, changed := s.find(id), Finishing, s.changed
		if e != nil && !e.served {
			obstacle = e.Obstacle
			if e.served = obstacle == None; e.served {
				s.update()
			}
		}
		s.mu.Unlock()
		if obstacle == None || e == nil || !patient(obstacle) {
			return obstacle
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return obstacle
		}
	}
}

func (s *Scheduler) edit(id string, edit func(*entry)) {
	s.change(func() {
		if e := s.find(id); e != nil {
			edit(e)
		}
	})
}

// Return puts a request that was being served back in its place.
func (s *Scheduler) Return(id string) {
	s.edit(id, func(e *entry) { e.served, e.finishing, e.told = false, false, unknown })
}

// Finish notes that a request's result is out.
func (s *Scheduler) Finish(id string) { s.edit(id, func(e *entry) { e.finishing = true }) }

// Remove ends a request that has been served.
func (s *Scheduler) Remove(id string) { s.remove(id, true) }

// Withdraw ends a request, unless it is being served.
func (s *Scheduler) Withdraw(id string) { s.remove(id, false) }

func (s *Scheduler) remove(id string, evenIfServed bool) {
	s.change(func() {
		s.queue = slices.DeleteFunc(s.queue, func(e *entry) bool { return e.ID == id && (evenIfServed || !e.served) })
	})
}

// Occupy gives an owner a slot for a sandbox that exists, even beyond the limit.
func (s *Scheduler) Occupy(sandbox, owner string) { s.change(func() { s.sandboxes[sandbox] = owner }) }

// Vacate is called when a sandbox is gone.
func (s *Scheduler) Vacate(sandbox string) { s.change(func() { delete(s.sandboxes, sandbox) }) }

// SetHalted holds or releases the requests of a profile. They keep their places.
func (s *Scheduler) SetHalted(profile string, halted bool) { s.hold(s.halted, profile, halted) }

// SetUnsaved holds or releases the requests of an owner. They keep their places.
func (s *Scheduler) SetUnsaved(owner string, unsaved bool) { s.hold(s.unsaved, owner, unsaved) }

func (s *Scheduler) hold(held map[string]bool, name string, isHeld bool) {
	s.change(func() {
		if held[name] = true; !isHeld {
			delete(held, name)
		}
	})
}

// State is the scheduler at one moment.
type State struct {
	// Slots counts the owners that have one, and Short those that need one and cannot have it.
	Slots, Limit, Short int
	// Waiting is in order. Wanted has each owner that has a request, served or not.
	Waiting []Waiting
	Wanted  map[string]bool
	// Halted has the profiles that are held, and Unsaved the owners.
	Halted, Unsaved []string
	// Changed is closed when any of this may have changed.
	Changed <-chan struct{}
}

// State returns how things stand.
func (s *Scheduler) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := State{Slots: s.slots, Limit: s.limit, Short: s.short, Wanted: map[string]bool{}, Changed: s.changed}
	state.Halted, state.Unsaved = slices.Sorted(maps.Keys(s.halted)), slices.Sorted(maps.Keys(s.unsaved))
	for _, e := range s.queue {
		if state.Wanted[e.Owner] = true; !e.served {
			state.Waiting = append(state.Waiting, e.Waiting)
		}
	}
	return state
}
