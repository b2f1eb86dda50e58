// Package runner runs one host's approved blocks, each at most once. It knows nothing of Temporal, and leaves the checking
// of approvals to the gate.
//
// Package scheduler decides whose turn it is, package session gives a block its sandbox and keeps its files, and package
// ledger remembers all that must outlast the process.
package runner

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// Runner is one host.
type Runner struct {
	*session.Host
	claims *claims
}

// claims is what the host knows of claims beyond what is in the ledger.
type claims struct {
	// inCluster means that there may be other hosts, which a failure of this one's backends must not halt.
	inCluster bool

	// mu makes taking a block's claim, looking for it and fencing it each one step.
	mu   sync.Mutex
	runs map[string]*run
	// fences has, for a block that went back to waiting, the last attempt that may no longer start it.
	fences map[string]fence
}

// Op is one operation on a host. It sees the same settings from its start to its end.
type Op struct {
	session.Op
	*claims
}

// New returns a host that is already following the blocks that its last process left running.
func New(options session.Options, settings session.Settings, inCluster bool) (*Runner, error) {
	host, err := session.NewHost(options, settings)
	if err != nil {
		return nil, err
	}
	r := &Runner{host, &claims{inCluster: inCluster, runs: map[string]*run{}, fences: map[string]fence{}}}
	if err := r.Begin().loadQueue(); err != nil {
		return nil, err
	}
	if err := r.Begin().resumeClaims(); err != nil {
		return nil, err
	}
	host.Start(r.watchQueue)
	return r, nil
}

// Begin begins an operation.
func (r *Runner) Begin() Op { return Op{r.Host.Begin(), r.claims} }

// ApprovalRule returns a profile's rule on who approves.
func (op Op) ApprovalRule(profile string) payload.ApprovalRule {
	p := op.Config.Profiles[profile]
	if p == nil || len(p.Approvers) == 0 && *p.Approvals == 1 {
		return payload.ApprovalRule{}
	}
	return payload.ApprovalRule{Allowed: p.Approvers, Needed: *p.Approvals, RestoredAt: op.Ledger.RestoredAt}
}

// Describe tells a model what a profile offers.
func (op Op) Describe(ctx context.Context, name string) signals.Profile {
	p := op.Config.Profiles[name]
	image, err := op.Resolve(ctx, name)
	var packages []string
	if err == nil {
		packages, err = op.Backends[name].Packages(ctx)
	}
	described := signals.Profile{
		Name: name, Description: p.Description, Workspace: image.Workspace, Helpers: p.Helpers, KeepsFiles: p.KeepsCheckpoints() || p.WorkDir != "" || p.Backend == config.BackendLocal,
		Languages: append([]string{}, image.Languages...), Packages: append([]string{}, packages...),
		TimeoutSeconds: p.Timeout.Seconds(), MaxTimeoutSeconds: p.MaxTimeout.Seconds(), Sandbox: p.Sandbox(image.ID),
	}
	if err != nil {
		described.Problem = op.Secrets.String(err.Error())
	}
	return described
}

// Offers is what the server must know of the host's profiles.
func (op Op) Offers() map[string]payload.Offer {
	offers := map[string]payload.Offer{}
	for name, p := range op.Config.Profiles {
		offers[name] = payload.Offer{Tags: slices.Sorted(maps.Keys(p.Languages)), Unsandboxed: p.Unsandboxed(), OrchestratorDownloads: p.OrchestratorDownloads, Approvers: p.Approvers, Submitters: p.Submitters}
	}
	return offers
}
