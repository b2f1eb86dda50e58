// Package fleet is the server's view of its hosts: which are alive, what they offer and where new work goes.
package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/signals"
)

// Fleet is the hosts of one server.
type Fleet struct {
	// registry is nil in a fleet of the server's own host alone.
	registry *Registry
	// refreshing lets one refresh run at a time.
	refreshing sync.Mutex

	mu      sync.Mutex
	members []member
	// refreshed is closed, and replaced, when members changes.
	refreshed chan struct{}
	// listed is when the last refresh that succeeded began.
	listed time.Time
}

// member is a host as it was last seen.
type member struct {
	payload.Registration
	link.Status
	link link.Host
	// downSince is zero while it answers. alerted is set once the operator has been told that it does not.
	downSince time.Time
	alerted   bool
}

func (m member) state() signals.HostState {
	switch {
	case m.Problem != "":
		return signals.HostDown
	case m.Draining:
		return signals.HostDraining
	}
	return signals.HostUp
}

// Of returns the fleet of a server whose one host is in the same process.
func Of(r payload.Registration, host link.Host) *Fleet {
	return &Fleet{members: []member{{Registration: r, link: host}}}
}

// Update replaces what the server's own host says of itself.
func (f *Fleet) Update(r payload.Registration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members[0].Registration = r
}

// Registrations returns what each host says of itself.
func (f *Fleet) Registrations() (all []payload.Registration) {
	for _, m := range f.snapshot() {
		all = append(all, m.Registration)
	}
	return all
}

func (f *Fleet) snapshot() []member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.members)
}

func (f *Fleet) find(id string) (member, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := slices.IndexFunc(f.members, func(m member) bool { return m.ID == id }); at >= 0 {
		return f.members[at], true
	}
	return member{}, false
}

// Host returns the host with that ID.
func (f *Fleet) Host(id string) (link.Host, error) {
	m, ok := f.find(id)
	if !ok {
		return nil, apierror.New(codes.Unavailable, "the session has no host yet, or one that is no longer listed: see `countersign hosts`")
	}
	return m.link, nil
}

// Recover is link.Host.Recover on the host with that ID.
func (f *Fleet) Recover(ctx context.Context, host, block, run string, submittedAt time.Time) (payload.Result, error) {
	link, err := f.Host(host)
	if err != nil {
		return payload.Result{}, err
	}
	return link.Recover(ctx, block, run, submittedAt)
}

// Offer returns what a host says of a profile. It is the zero value if either is unknown.
func (f *Fleet) Offer(host, profile string) payload.Offer {
	m, _ := f.find(host)
	return m.Profiles[profile]
}

// Hosts lists the hosts, by name.
func (f *Fleet) Hosts(ctx context.Context) []signals.Host {
	hosts := []signals.Host{}
	for _, m := range f.snapshot() {
		if f.registry == nil {
			m.probe(ctx)
		}
		hosts = append(hosts, signals.Host{
			ID: m.ID, Name: m.Name, Address: m.Address, Version: m.Version, State: m.state(), Problem: m.Problem, Profiles: slices.Sorted(maps.Keys(m.Profiles)),
			Capacity: m.Capacity, Sandboxes: m.Sandboxes, Waiting: m.Waiting, Sessions: m.Sessions,
			CheckpointBytes: m.CheckpointBytes, CheckpointQuota: m.CheckpointQuota,
		})
	}
	return hosts
}

// IdleSessions lists the sessions that have been unused for that long, on every host.
func (f *Fleet) IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error) {
	all := []signals.IdleSession{}
	for _, m := range f.snapshot() {
		sessions, err := m.link.IdleSessions(ctx, idle)
		if err != nil {
			return nil, err
		}
		all = append(all, sessions...)
	}
	return all, nil
}

func profileNames(members []member) (names []string) {
	for _, m := range members {
		names = slices.AppendSeq(names, maps.Keys(m.Profiles))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func offering(members []member, profile string) []member {
	return slices.DeleteFunc(slices.Clone(members), func(m member) bool {
		_, offered := m.Profiles[profile]
		return !offered
	})
}

// Profiles describes each profile, or only the one that is named, as the first host that can use it does.
func (f *Fleet) Profiles(ctx context.Context, only string, shown func(payload.Offer) bool) []signals.Profile {
	members, profiles := f.snapshot(), []signals.Profile{}
	for _, name := range profileNames(members) {
		if only != "" && name != only || slices.ContainsFunc(offering(members, name), func(m member) bool { return !shown(m.Profiles[name]) }) {
			continue
		}
		described := signals.Profile{Name: name, Languages: []string{}, Packages: []string{}, Problem: "no host that offers it answers: see `countersign hosts`"}
		for _, m := range offering(members, name) {
			if m.state() == signals.HostDown || described.Problem == "" {
				continue
			} else if answer, err := m.link.Describe(ctx, name); err == nil {
				described = answer
				described.OrchestratorDownloads = m.Profiles[name].OrchestratorDownloads
			}
		}
		described.Prompt = display.Profile(described)
		profiles = append(profiles, described)
	}
	return profiles
}

// Tags are the languages whose fences are meant to run in a profile. They include those that
// it cannot run, since such a block must be refused and not left out as if it were prose. JavaScript is so often only shown that
// it counts only where a host is known to run it.
func (f *Fleet) Tags(ctx context.Context, profile string) []string {
	tags := []string{"bash", "pwsh", "python", "sh"}
	for _, m := range f.snapshot() {
		tags = append(tags, m.Profiles[profile].Tags...)
	}
	for _, described := range f.Profiles(ctx, profile, func(payload.Offer) bool { return true }) {
		tags = append(tags, described.Languages...)
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}
