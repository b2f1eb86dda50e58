// Package service is all that a caller can do, each operation once. The HTTP API and the console only translate to it.
//
// Each method acts as the caller in its context. What concerns a workflow goes through the door, which checks the caller's
// roles and signs for them. For the rest, the method checks the roles itself.
package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// Fleet is the server's hosts.
type Fleet interface {
	Host(id string) (link.Host, error)
	// Offer returns what a host says of a profile. It is the zero value if either is unknown.
	Offer(host, profile string) payload.Offer
	Hosts(ctx context.Context) []signals.Host
	// Profiles describes each profile, or only the one that is named.
	Profiles(ctx context.Context, only string, shown func(payload.Offer) bool) []signals.Profile
	// Tags are the languages whose fences are meant to run in a profile.
	Tags(ctx context.Context, profile string) []string
	IdleSessions(ctx context.Context, idle time.Duration) ([]signals.IdleSession, error)
}

// Service has the operations. Those that an orchestrator's own client has are that client's.
type Service struct {
	*starter.Client
	temporal temporal.Caller
	index    *temporal.Index
	fleet    Fleet
	server   Server
	secrets  *secret.Set
	tokens   *auth.Tokens
	recorder *audit.Recorder
	log      *zap.Logger
}

// New returns a service that reaches Temporal through a door in this process.
func New(door grpc.ClientConnInterface, index *temporal.Index, fleet Fleet, server Server, tokens *auth.Tokens, recorder *audit.Recorder, secrets *secret.Set, log *zap.Logger) *Service {
	return &Service{starter.NewClient(door), temporal.Through(door), index, fleet, server, secrets, tokens, recorder, log}
}

func callerOf(ctx context.Context) auth.Caller {
	caller, _ := auth.CallerOf(ctx) // nobody has no role
	return caller
}

// need refuses a caller with none of the roles.
func need(ctx context.Context, action string, roles ...auth.Role) error {
	return auth.Need(callerOf(ctx), action, roles...)
}

// Hosts lists the worker hosts.
func (s *Service) Hosts(ctx context.Context) ([]signals.Host, error) {
	if err := need(ctx, "list hosts", auth.Readers...); err != nil {
		return nil, err
	}
	return s.fleet.Hosts(ctx), nil
}

// Profiles describes each profile, or only the one that is named. An agent sees only those that it may use.
func (s *Service) Profiles(ctx context.Context, only string) []signals.Profile {
	caller := callerOf(ctx)
	return s.fleet.Profiles(ctx, only, func(offer payload.Offer) bool {
		return caller.SeesAll() || len(offer.Submitters) == 0 || slices.ContainsFunc(offer.Submitters, caller.IsNamed)
	})
}

// Tags are the languages whose fences are meant to run in a profile or, if none is named, in a session.
func (s *Service) Tags(ctx context.Context, session, profile string) []string {
	if profile == "" && session != "" {
		if found, err := s.Session(ctx, session); err == nil {
			profile = found.Profile
		}
	}
	return s.fleet.Tags(ctx, cmp.Or(profile, signals.DefaultProfile))
}
