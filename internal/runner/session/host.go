// Package session keeps a host's sessions, with their sandboxes and their files.
//
// Each session has one owner: a goroutine that serves its requests in order. Only it makes, runs in, uploads to or removes
// the session's sandbox, and code that does so is a method of [Turn]. A block with no session has an owner of its own.
// What only reads, or only changes the session's entry in the ledger, is a method of [Op] and waits for nobody.
package session

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code/pyast"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/scheduler"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// Cluster is what a host needs of the world beyond it.
type Cluster interface {
	// SessionEnded says why an opening of a session is over, or returns "" if it is not.
	SessionEnded(ctx context.Context, name, opening string) (reason string, err error)
	// Recheck tells the blocks and sessions with those workflow IDs to look again.
	Recheck(ctx context.Context, ids []string)
	// TellTurn tells an approved block what it now waits for, or with "" that its turn has come. It reports whether the block still exists.
	TellTurn(ctx context.Context, block, reason string) (exists bool, err error)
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

// Options are a host's parts. All are required.
type Options struct {
	Dir     datadir.Dir
	Ledger  *ledger.Ledger
	Cluster Cluster
	Secrets *secret.Set
	Log     *zap.Logger
}

// Settings are the operator's configuration at one moment. They are replaced whole, and never changed.
type Settings struct {
	Config *config.Config
	// Backends has one entry for each profile in Config.
	Backends map[string]backends.Backend
}

// Host is the sessions of one host.
type Host struct {
	Options
	Store     *workspace.Store
	Scheduler *scheduler.Scheduler
	// Life ends when the host closes. What an owner does for a block belongs to it, and not to any activity.
	Life context.Context

	end      context.CancelFunc
	started  time.Time
	settings atomic.Pointer[Settings]
	// working counts the owners' goroutines and the host's own.
	working sync.WaitGroup
	// reportedOrphans has the IDs of those that the operator has been told of. Only the sweep uses it.
	reportedOrphans map[string]bool

	// parsers has a *pyast.Parser for the ID of each image, and for the path of each Python on this machine.
	parsers sync.Map

	mu     sync.Mutex
	owners map[string]*owner
}

// Op is one operation on a host. It sees the same settings from its start to its end.
type Op struct {
	*Host
	*Settings
}

// NewHost returns a host that does nothing by itself until Start is called.
func NewHost(options Options, settings Settings) (*Host, error) {
	h := &Host{Options: options, Scheduler: scheduler.New(settings.Config.MaxSandboxes), started: time.Now(), owners: map[string]*owner{}, reportedOrphans: map[string]bool{}}
	h.Apply(settings)
	var err error
	if h.Store, err = workspace.Open(h.Dir, settings.Config.CheckpointQuota.Bytes); err != nil {
		return nil, err
	}
	h.Store.OwnerOf = func(key string) string {
		s, _ := h.Ledger.Session(sessionOfKey(key)) // those that have been forgotten share one part
		return s.Owner
	}
	sandboxes, err := h.Ledger.Sandboxes()
	if err != nil {
		return nil, err
	}
	for _, s := range sandboxes {
		if session, err := h.Ledger.Session(s.Session); err != nil || !session.Asleep || !isLocal(session) {
			h.Scheduler.Occupy(s.ID, OwnerOf(s))
		}
	}
	h.Life, h.end = context.WithCancel(context.Background())
	return h, nil
}

// Apply gives the operations that begin from now on other profiles and time limits.
func (h *Host) Apply(settings Settings) {
	h.settings.Store(&settings)
	for _, key := range h.Scheduler.State().Unsaved { // its sandbox may fit its profile again
		h.Scheduler.SetUnsaved(key, false)
	}
}

// Begin begins an operation.
func (h *Host) Begin() Op { return Op{h, h.settings.Load()} }

// Start begins the host's regular work, and that of the given loops, which must return when Life ends.
func (h *Host) Start(loops ...func()) {
	for _, loop := range append(loops, h.sweepRegularly, h.restRegularly) {
		h.working.Go(loop)
	}
}

// ID identifies the host in digests and labels.
func (h *Host) ID() string { return h.Ledger.HostID }

// Close detaches from running blocks and open sessions, which the next process takes up, and removes every other sandbox.
func (h *Host) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	h.mu.Lock() // so that no owner is counted after the wait has begun
	h.end()
	h.mu.Unlock()
	h.working.Wait()
	for _, parser := range h.parsers.Range {
		parser.(*pyast.Parser).Close()
	}
	h.Begin().sweep(ctx)
	_, _ = h.recordUses(), h.Dir.MoveMarker() // each sweep, start and claim has done those too
	h.withEach(func(_ string, o *owner) {
		for _, box := range o.connections {
			box.Close()
		}
		if o.warm != nil {
			o.warm.expiry.Stop()
		}
	})
}

// Load is how much a host holds.
type Load struct {
	Sandboxes int `json:"sandboxes"`
	// Waiting counts the sandboxes that wait for room.
	Waiting  int `json:"waiting"`
	Sessions int `json:"sessions"`
	// Idle counts the sandboxes that would be given up if their room were needed.
	Idle            int   `json:"idle,omitempty"`
	CheckpointBytes int64 `json:"checkpoint_bytes,omitempty"`
	CheckpointQuota int64 `json:"checkpoint_quota,omitempty"`
}

// Load returns the host's load now.
func (op Op) Load() (Load, error) {
	open, err := op.Ledger.CountOpenSessions()
	awake, awakeErr := op.Ledger.AwakeSessions()
	state := op.Scheduler.State()
	load := Load{Sandboxes: state.Slots, Waiting: state.Short, Sessions: open, CheckpointBytes: op.Store.Used(), CheckpointQuota: op.Config.CheckpointQuota.Bytes}
	for _, s := range awake {
		if canSleep(s) && !state.Wanted[sessionKey(s.Name)] {
			load.Idle++
		}
	}
	return load, cmp.Or(err, awakeErr)
}
