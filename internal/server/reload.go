package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/server/notify"
	"github.com/countersign/countersign/internal/server/signon"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/worker"
)

// settings is the configuration that is in force, and the parts that a reload must reach.
type settings struct {
	*temporal.Conn
	options  Options
	address  string
	worker   *worker.Worker
	hosts    *fleet.Fleet
	tokens   *auth.Tokens
	recorder *audit.Recorder

	current atomic.Pointer[config.Config]
	// mu lets one reload run at a time, and none after the stop.
	mu           sync.Mutex
	stopNotifier func()
	isStopped    bool
}

// apply gives the server's own parts a configuration.
func (s *settings) apply(c *config.Config, by string) error {
	o, places := s.options, c.Places()
	if s.current.Store(c); c.OIDC != nil {
		o.Secrets.Add(c.OIDC.ClientSecret)
	}
	for _, place := range places {
		o.Secrets.Add(place.URL)
		o.Secrets.Add(place.Secret)
	}
	if o.Temporary { // the person is at the terminal
		places = slices.DeleteFunc(places, func(p *config.Notify) bool { return p.Format != config.FormatWebhook })
	}
	s.stopNotifier()
	notifier := &notify.Notifier{Unfinished: s.Index.Unfinished, Places: places, Base: cmp.Or(c.PublicURL, s.address), Path: o.Dir.Path("notified.json"), Log: o.Log}
	if err := cmp.Or(s.tokens.UseProvider(by, signon.Rules(c.OIDC)), notifier.Load()); err != nil {
		return err
	}
	s.stopNotifier = inBackground(notifier.Run)
	for _, warning := range s.shortfalls() {
		o.Log.Warn("no block of a profile can run", zap.String("why", warning))
	}
	return nil
}

func (s *settings) shortfalls() (warnings []string) {
	c := s.current.Load()
	for _, name := range c.ProfileNames() {
		if why := s.tokens.Shortfall(signals.Approvers{Allowed: c.Profiles[name].Approvers, Needed: *c.Profiles[name].Approvals}, ""); why != "" {
			warnings = append(warnings, "no block of the profile "+name+" can run: "+why)
		}
	}
	return warnings
}

func (s *settings) stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStopped = true
	s.stopNotifier()
	return nil
}

// Reload reads the configuration again. If that has a fault, nothing changes.
func (s *settings) Reload(ctx context.Context, by string) (done signals.Reload, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped || s.options.LoadConfig == nil {
		return done, apierror.Conflict("the server is stopping, or belongs to one `countersign run`: its next start reads the configuration")
	}
	next, done, err := s.worker.Reload(ctx, s.options.LoadConfig)
	if err != nil {
		return done, apierror.Invalid("%v", err)
	} else if s.worker.Host != nil {
		s.hosts.Update(s.worker.Registration())
	}
	event := audit.Event{ID: rand.Text(), At: time.Now().UTC(), Kind: "reloaded", By: by, Detail: display.Reload(done)}
	err = cmp.Or(s.apply(next, by), s.recorder.Note(ctx, event))
	done.Warnings = append(done.Warnings, s.shortfalls()...)
	return done, err
}

// observe returns the acts that are done elsewhere than in the server, and so must be looked for: halts, and the workers' reloads.
func (s *settings) observe(ctx context.Context) (events []audit.Event) {
	if all, err := s.Index.Unfinished(ctx); err == nil {
		for _, halt := range all.Halts {
			events = append(events, audit.HaltEvent(halt))
		}
	}
	for _, host := range s.hosts.Registrations() {
		for _, r := range host.Reloads {
			events = append(events, audit.Event{ID: "reload " + host.ID + " " + r.At.String(), At: r.At, Kind: "reloaded", Name: host.ID, Detail: display.Cut(r.Found, 4<<10)})
		}
	}
	return events
}
