package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// freeSlots is how many more sandboxes a host could make now.
func (m member) freeSlots() int { return m.Capacity - m.Sandboxes + m.Idle - m.Waiting }

// Unknown returns the result of a block whose profile no host offers, or nil.
func (f *Fleet) Unknown(ctx context.Context, profile string) *payload.Result {
	if len(offering(f.snapshot(), profile)) > 0 {
		return nil
	}
	_ = f.refresh(ctx) // its host may have only just started
	switch members := f.snapshot(); {
	case len(members) == 0:
		return noHost("no worker has joined this cluster")
	case len(offering(members, profile)) == 0:
		return payload.NoProfile(profile, profileNames(members))
	}
	return nil
}

// OtherRelease returns the result of a block whose session is on a host that cannot work with this server, or nil.
func (f *Fleet) OtherRelease(host string) *payload.Result {
	if m, known := f.find(host); known && m.Protocol != payload.HostProtocol {
		return noHost("the session's host runs another release than the server")
	}
	return nil
}

func noHost(why string) *payload.Result {
	return payload.Unrun(signals.Escalated, signals.CauseHostUnavailable, "%s, so nothing ran: an operator must start `countersign worker`, or see `countersign hosts`", why)
}

// PlaceBlock chooses a host for a block with no session. Such a block takes no room
// until it is approved, so the choice is by chance, in proportion to the room that each host has.
func (f *Fleet) PlaceBlock(ctx context.Context, profile string) (payload.Route, *payload.Result, error) {
	return f.place(ctx, profile, func(free []*member) *member {
		total := 0
		for _, m := range free {
			total += m.freeSlots()
		}
		draw := rand.IntN(total)
		for ; draw >= free[0].freeSlots(); free = free[1:] {
			draw -= free[0].freeSlots()
		}
		return free[0]
	})
}

// PlaceSession chooses the preferred host if that has room, and otherwise the one that has the fewest sessions for its size.
func (f *Fleet) PlaceSession(ctx context.Context, profile, preferredHost string) (payload.Route, *payload.Result, error) {
	return f.place(ctx, profile, func(free []*member) *member {
		m := slices.MinFunc(free, func(a, b *member) int {
			return cmp.Or(cmp.Compare(a.Sessions*b.Capacity, b.Sessions*a.Capacity), cmp.Compare(b.freeSlots(), a.freeSlots()))
		})
		if at := slices.IndexFunc(free, func(m *member) bool { return m.ID == preferredHost }); at >= 0 {
			m = free[at]
		}
		m.Sessions++ // until the host's next word
		return m
	})
}

// place waits for a live host that offers the profile, has room, and on which the profile is not halted. It waits
// without limit while live ones are full, and for their host_timeout while all are down or draining.
func (f *Fleet) place(ctx context.Context, profile string, choose func(free []*member) *member) (payload.Route, *payload.Result, error) {
	for alive := time.Now(); ; {
		if stop := f.Unknown(ctx, profile); stop != nil {
			return payload.Route{}, stop, context.Cause(ctx)
		}
		halt, err := f.registry.Temporal.Halted(ctx, signals.HaltProfile, profile)
		if err != nil {
			return payload.Route{}, nil, err
		}
		// If it is halted on all the live ones, any will do: that host refuses the block.
		if !slices.ContainsFunc(offering(f.snapshot(), profile), func(m member) bool { return halt != nil && m.state() == signals.HostUp && !halt.Covers(m.ID) }) {
			halt = nil
		}
		var free []*member
		var timeout time.Duration
		f.mu.Lock()
		for i, m := range f.members {
			if _, offered := m.Profiles[profile]; !offered {
				continue
			} else if timeout = max(timeout, m.HostTimeout); m.state() != signals.HostUp || halt != nil && halt.Covers(m.ID) {
				continue
			} else if alive = time.Now(); m.freeSlots() > 0 {
				free = append(free, &f.members[i])
			}
		}
		if len(free) > 0 {
			defer f.mu.Unlock()
			return choose(free).Route, nil, nil
		}
		refreshed := f.refreshed
		f.mu.Unlock()

		if time.Since(alive) > timeout {
			return payload.Route{}, noHost("every host that offers the profile " + profile + " is down or draining"), nil
		}
		select {
		case <-refreshed:
		case <-ctx.Done():
			return payload.Route{}, nil, context.Cause(ctx)
		}
	}
}
