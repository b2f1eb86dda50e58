// Package runner manages one host's sandboxes and sessions, and the runs in them.
// It knows nothing of Temporal, and leaves the checking of approvals to the gate.
package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// Cluster is what a host needs of the world beyond it.
type Cluster interface {
	// SessionEnded says why an opening of a session is over, or returns "" if it is not.
	SessionEnded(ctx context.Context, name, opening string) (reason string, err error)
	// SessionChanged tells a session, and the blocks that wait in it, to look again.
	SessionChanged(ctx context.Context, name string)
	// Recheck tells those blocks to look again.
	Recheck(ctx context.Context, blocks []string)
	// Halt raises a halt.
	Halt(ctx context.Context, halt signals.Halt) error
	// Halted returns the halt on a submitter or profile, or nil.
	Halted(ctx context.Context, scope signals.HaltScope, name string) (*signals.Halt, error)
	// BlockStatus returns a block's status and, if it has finished, when. A block that does not exist has finished.
	BlockStatus(ctx context.Context, id string) (signals.Status, time.Time, error)
	// ApprovedAt returns when a block was approved, if it awaits nothing but its turn on its host, and otherwise the zero time.
	ApprovedAt(ctx context.Context, id string) (time.Time, error)
	// RaiseAlert raises an alert, unless one with its ID was raised before.
	RaiseAlert(ctx context.Context, alert signals.Alert) error
}

// Options are a host's parts. All but InCluster are required.
type Options struct {
	Dir    datadir.Dir
	Config *config.Config
	// Backends has one entry for each profile in Config.
	Backends map[string]backends.Backend
	Ledger   *ledger.Ledger
	Cluster  Cluster
	Secrets  *secret.Set
	Log      *zap.Logger
	// InCluster means that there may be other hosts, which a failure of this one's backends must not halt.
	InCluster bool
}

// Runner runs blocks in sandboxes.
//
// Each session, and each block without one, has a lock. Whoever makes, runs
// in, uploads to or removes a sandbox holds it. A run holds it until its result
// is in the ledger.
type Runner struct {
	Options
	Store    *workspace.Store
	locks    locks
	capacity *capacity
	queue    queue
	// life ends when the host closes. Runs belong to it and not to any activity.
	life    context.Context
	end     context.CancelFunc
	working sync.WaitGroup

	// sessionMu makes each change to a session's entry atomic.
	sessionMu sync.Mutex

	// reportedOrphans has the IDs of those that the operator has been told of. Only the sweep uses it.
	reportedOrphans map[string]bool

	// viewMu guards views, and is held while one is made.
	viewMu sync.Mutex
	views  map[string]view
	// inherited has the blocks that were waiting when the process started, and so may have been given a view that it does not know.
	inherited map[string]bool

	mu       sync.Mutex
	attached map[string]backends.Sandbox
	runs     map[string]*run
	warm     map[string]*warm
	expected map[string]expectation
	// slotReleases gives up the slot of each sandbox in the ledger.
	slotReleases map[string]func()
	// restarting counts the restarts in progress of each session.
	restarting map[string]int
	// uploads ends the upload that holds each session.
	uploads map[string]context.CancelCauseFunc
	// fences has, for a block that went back to waiting, the last attempt that may no longer start it.
	fences map[string]fence
	// used is when each session was last used. Before that, started stands in.
	used    map[string]time.Time
	started time.Time
}

// New returns a host that is already following the blocks that its last process left running.
func New(options Options) (*Runner, error) {
	r := &Runner{Options: options, attached: map[string]backends.Sandbox{}, runs: map[string]*run{}, used: map[string]time.Time{}, started: time.Now()}
	r.life, r.end = context.WithCancel(context.Background())
	r.capacity, r.slotReleases, r.warm = newCapacity(r.Config.MaxSandboxes), map[string]func(){}, map[string]*warm{}
	r.restarting, r.fences, r.expected = map[string]int{}, map[string]fence{}, map[string]expectation{}
	r.uploads, r.reportedOrphans = map[string]context.CancelCauseFunc{}, map[string]bool{}
	if err := r.loadQueue(); err != nil {
		return nil, err
	}
	var err error
	if r.Store, err = workspace.Open(r.Dir, r.Config.CheckpointQuota.Bytes); err != nil {
		return nil, err
	}
	claims, err := r.Ledger.Unsettled()
	sandboxes, sandboxesErr := r.Ledger.Sandboxes()
	blocks, blocksErr := r.Ledger.Blocks()
	if err := errors.Join(err, sandboxesErr, blocksErr); err != nil {
		return nil, err
	}
	r.views, r.inherited = map[string]view{}, map[string]bool{}
	for _, b := range blocks {
		r.inherited[b.ID] = true
	}
	for _, s := range sandboxes {
		if session, err := r.Ledger.Session(s.Session); err != nil || !session.Asleep || !isLocal(session) {
			r.holdSlot(s)
		}
	}
	slices.SortFunc(claims, func(a, b ledger.Claim) int { return a.At.Compare(b.At) })
	previous := map[string]*run{}
	for i, claim := range claims {
		followed := slices.ContainsFunc(claims[i+1:], func(later ledger.Claim) bool { return later.Sandbox.ID == claim.Sandbox.ID })
		previous[claim.Sandbox.ID] = r.resume(claim, previous[claim.Sandbox.ID], followed)
	}
	r.working.Go(r.sweepRegularly)
	r.working.Go(r.watchQueue)
	r.working.Go(r.restRegularly)
	return r, nil
}

// ID identifies the host in digests and labels.
func (r *Runner) ID() string { return r.Ledger.HostID }

// Close detaches from running blocks and open sessions, which the next process
// takes up, and removes every other sandbox.
func (r *Runner) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	r.mu.Lock() // so that Warm starts nothing after the wait has begun
	r.end()
	r.mu.Unlock()
	r.working.Wait()
	r.sweep(ctx)
	_ = r.recordUses()     // each sweep has recorded them too
	_ = r.Dir.MoveMarker() // each start and claim has moved it too
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sandbox := range r.attached {
		sandbox.Close()
	}
}

// Unavailable is the result of a block whose backend failed before any code was sent.
func (r *Runner) Unavailable(profile string, err error) *payload.Result {
	return payload.Unrun(signals.Escalated, signals.CauseBackendUnavailable,
		"the backend of profile %[1]s is unavailable (%.700[2]s), so nothing ran: an operator must fix that and run `countersign resume --profile %[1]s`",
		profile, r.Secrets.String(err.Error()))
}

func (r *Runner) backend(profile string) (backends.Backend, error) {
	if b, ok := r.Backends[profile]; ok {
		return b, nil
	}
	return nil, fmt.Errorf("the profile %s is no longer configured: %w", profile, backends.ErrLost)
}

// Resolve pins a profile to its image, and remembers that image's contents.
func (r *Runner) Resolve(ctx context.Context, profile string) (backends.Image, error) {
	image, err := r.Backends[profile].Resolve(ctx)
	if err == nil && image.Contents != "" {
		_ = r.Ledger.AddImage(image.ID, image.Contents) // without it, the image only counts as different from all others
	}
	return image, err
}

// Describe tells a model what a profile offers.
func (r *Runner) Describe(ctx context.Context, name string) signals.Profile {
	p := r.Config.Profiles[name]
	image, err := r.Resolve(ctx, name)
	var packages []string
	if err == nil {
		packages, err = r.Backends[name].Packages(ctx)
	}
	described := signals.Profile{
		Name: name, Description: p.Description, Workspace: image.Workspace, Helpers: p.Helpers, KeepsFiles: p.KeepsCheckpoints() || p.WorkDir != "" || p.Backend == config.BackendLocal,
		Languages: append([]string{}, image.Languages...), Packages: append([]string{}, packages...),
		TimeoutSeconds: p.Timeout.Seconds(), MaxTimeoutSeconds: p.MaxTimeout.Seconds(), Sandbox: p.Sandbox(image.ID),
	}
	if err != nil {
		described.Problem = r.Secrets.String(err.Error())
	}
	return described
}

// Offers is what the server must know of the host's profiles.
func (r *Runner) Offers() map[string]payload.Offer {
	offers := map[string]payload.Offer{}
	for name, p := range r.Config.Profiles {
		offers[name] = payload.Offer{Tags: slices.Sorted(maps.Keys(p.Languages)), Unsandboxed: p.Unsandboxed(), OrchestratorDownloads: p.OrchestratorDownloads}
	}
	return offers
}
