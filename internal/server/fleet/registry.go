package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

const (
	refreshInterval = 2 * time.Second
	probeTimeout    = 3 * time.Second
)

// Registry is where a server in front of a cluster finds its hosts.
type Registry struct {
	Temporal *temporal.Conn
	// Certificate proves to a host that this is the server.
	Certificate tls.Certificate
	// AllowUnsandboxed is the server's own consent. Without it, no host's local profiles are offered.
	AllowUnsandboxed bool
	Log              *zap.Logger
}

// Open returns the fleet of the hosts that are registered now. [Fleet.Watch] keeps it current.
func (r *Registry) Open(ctx context.Context) (*Fleet, error) {
	f := &Fleet{registry: r, refreshed: make(chan struct{})}
	return f, f.refresh(ctx)
}

// Watch follows the hosts until ctx ends.
func (f *Fleet) Watch(ctx context.Context) {
	for {
		select {
		case <-time.After(refreshInterval):
		case <-ctx.Done():
			return
		}
		if err := f.refresh(ctx); err != nil && ctx.Err() == nil {
			f.registry.Log.Warn("the hosts could not be listed", zap.Error(err))
		}
	}
}

// refresh lists the hosts and asks each how it is, unless another call began to after this one was made.
func (f *Fleet) refresh(ctx context.Context) error {
	asked := time.Now()
	f.refreshing.Lock()
	defer f.refreshing.Unlock()
	if f.listed.After(asked) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	began := time.Now()
	registered, err := f.registry.Temporal.Hosts(ctx)
	if err != nil {
		return err
	}
	if registered, err = f.correct(ctx, registered); err != nil {
		return err
	}
	// A listing may briefly show a renewed registration twice, with the newer first.
	slices.SortStableFunc(registered, func(a, b payload.Registration) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	registered = slices.CompactFunc(registered, func(a, b payload.Registration) bool { return a.ID == b.ID })
	members := make([]member, len(registered))
	var all sync.WaitGroup
	for i, r := range registered {
		all.Go(func() { members[i] = f.visit(ctx, r) })
	}
	if all.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.refreshed)
	f.members, f.refreshed, f.listed = members, make(chan struct{}), began
	return nil
}

// correct makes up for a listing that lags. It asks directly about each known host that is missing from the listing, or that is down or moved.
func (f *Fleet) correct(ctx context.Context, listed []payload.Registration) ([]payload.Registration, error) {
	for _, m := range f.snapshot() {
		if m.Problem == "" && slices.ContainsFunc(listed, func(r payload.Registration) bool { return r.ID == m.ID && r.Address == m.Address }) {
			continue
		}
		current, registered, err := f.registry.Temporal.Registration(ctx, m.ID)
		if err != nil {
			return nil, err
		}
		listed = slices.DeleteFunc(listed, func(r payload.Registration) bool { return r.ID == m.ID })
		if registered {
			listed = append(listed, current)
		}
	}
	return listed, nil
}

// visit returns a host as it is now.
func (f *Fleet) visit(ctx context.Context, r payload.Registration) member {
	if !f.registry.AllowUnsandboxed {
		maps.DeleteFunc(r.Profiles, func(_ string, o payload.Offer) bool { return o.Unsandboxed })
	}
	was, known := f.find(r.ID)
	m := member{Registration: r, link: was.link}
	if !known || was.Address != r.Address {
		m.link = link.Dial(r.ID, r.Address, f.registry.Certificate)
	}
	if m.Protocol == payload.HostProtocol {
		m.probe(ctx)
	} else {
		m.Status = link.Status{Problem: fmt.Sprintf("its worker is the release %.40q, which does not work with this server: run the same release on both", m.Version)}
	}
	log := f.registry.Log.With(zap.String("host", m.ID), zap.String("name", m.Name))
	if m.Problem == "" {
		if !known || m.state() != was.state() {
			log.Info("a host is " + string(m.state()))
		}
		if was.alerted {
			go func() {
				if err := f.registry.Temporal.WakeHost(context.WithoutCancel(ctx), m.ID); err != nil {
					log.Warn("the blocks of a host that is back are left to find that out by themselves", zap.Error(err))
				}
			}()
		}
		return m
	}
	if m.downSince, m.alerted = was.downSince, was.alerted; m.downSince.IsZero() {
		log.Warn("a host is down", zap.String("problem", m.Problem))
		m.downSince = time.Now()
	} else if !m.alerted && time.Since(m.downSince) > m.HostTimeout {
		err := f.registry.Temporal.RaiseAlert(ctx, signals.Alert{
			ID: fmt.Sprintf("host.%s.%d", m.ID, m.downSince.Unix()), Kind: signals.AlertHost,
			Message: fmt.Sprintf("the host %s (%s) has not answered since %s, so its blocks and sessions wait for it: start its worker, or see `countersign hosts`",
				m.ID, display.Line(display.Cut(m.Name, 100)), display.Time(m.downSince)),
		})
		m.alerted = err == nil
	}
	return m
}

func (m *member) probe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var err error
	if m.Status, err = m.link.Status(ctx); err != nil {
		m.Status = link.Status{Problem: apierror.Message(err)}
	}
}
