package temporal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Index is all that is unfinished: blocks, open alerts and halts. It serves the inbox, the notifier, the metrics and the limit on
// pending blocks, and costs no listing.
//
// Each entry is read from its own workflow, which unlike a listing never lags. Every change to a workflow is made by this
// process, so the index knows which entries to read again, and it does that when it is next asked. What an administrator of the
// cluster does behind its back, such as terminating a workflow, is found by reading a few entries again each second.
type Index struct {
	conn *Conn
	// reading lets one caller at a time bring the entries up to date. It guards listed, which is set once a listing has been read.
	reading sync.Mutex
	listed  bool

	mu sync.Mutex
	// entries is nil until Enable is called. It and changed are by workflow ID.
	entries map[string]indexEntry
	// changed has those to be read. For one that is false, a listing will do for now.
	changed   map[string]bool
	beingRead int
	// unfinished is made from entries, and is nil when those have changed.
	unfinished *Unfinished
}

// indexEntry has one of a block, an alert and a halt.
type indexEntry struct {
	block *Block
	alert *signals.Alert
	halt  *signals.Halt
	// readAt is zero for an entry that only a listing has given.
	readAt time.Time
}

// Block is an unfinished block, and the run of its workflow.
type Block struct {
	signals.Entry
	Run string
}

// Unfinished is the index at one moment. It must not be changed. Blocks has the oldest first, and the others the newest.
type Unfinished struct {
	Blocks []Block
	Alerts []signals.Alert
	Halts  []signals.Halt
}

func newIndex(c *Conn) *Index { return &Index{conn: c, changed: map[string]bool{}} }

// Touch notes that a workflow may have changed.
func (x *Index) Touch(id string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.entries != nil && (signals.CheckName("", id) == nil || payload.IsAlertOrHalt(id)) {
		x.changed[id] = true
	}
}

func entryOf(info *workflowpb.WorkflowExecutionInfo) (e indexEntry, unfinished bool) {
	switch kind := info.GetType().GetName(); {
	case IsOpenAlert(info):
		e.alert = new(Memo[signals.Alert](info))
	case kind == payload.HaltWorkflow && Open(info):
		e.halt = new(Memo[signals.Halt](info))
	case kind == signals.BlockWorkflow && Open(info): // if its status is a final one, it is about to close
		e.block = &Block{Entry(info), info.GetExecution().GetRunId()}
	}
	return e, e != indexEntry{}
}

// Enable is called before any workflow is run. blocks names all that may be unfinished.
func (x *Index) Enable(blocks []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.entries = map[string]indexEntry{}
	for _, id := range blocks {
		x.changed[id] = false
	}
}

// load gives the index a quick start from a listing, which also finds the alerts and halts. Verify then reads each of those.
func (x *Index) load(ctx context.Context) error {
	listed, err := x.list(ctx)
	x.mu.Lock()
	defer x.mu.Unlock()
	for id, e := range listed {
		if _, known := x.entries[id]; !known && !x.changed[id] {
			x.entries[id], x.unfinished = e, nil
			delete(x.changed, id)
		}
	}
	x.listed = err == nil
	return err
}

func (x *Index) list(ctx context.Context) (map[string]indexEntry, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	listed, acknowledged := map[string]indexEntry{}, map[string]bool{}
	query := Query(payload.AlertWorkflow) + " OR (" + Query(signals.BlockWorkflow, IsRunning) + ") OR (" + Query(payload.HaltWorkflow, IsRunning) + ")"
	err := x.conn.list(ctx, query, func(info *workflowpb.WorkflowExecutionInfo) error {
		if e, unfinished := entryOf(info); unfinished {
			listed[info.GetExecution().GetWorkflowId()] = e
		} else {
			acknowledged[info.GetExecution().GetWorkflowId()] = true // it may be a denial's second run
		}
		return nil
	})
	maps.DeleteFunc(listed, func(id string, _ indexEntry) bool { return acknowledged[id] })
	return listed, err
}

const (
	// Each second, so many entries that only a listing has given are read, or else so many that were last read long ago.
	firstReads, laterReads = 200, 3
	// An entry is not read again for no reason until it is this old.
	freshFor = 5 * time.Second
	// ListingLag is how long after a start a listing may still lack what happened just before the last process ended.
	ListingLag = 10 * time.Second
)

// Verify reads the entries again in turn, until ctx ends.
func (x *Index) Verify(ctx context.Context) {
	listAgain := time.After(ListingLag)
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
			x.touchOldest()
		case <-listAgain:
			listed, err := x.list(ctx)
			if err != nil {
				listAgain = time.After(ListingLag)
			}
			for id := range listed {
				if !x.Has(id) {
					x.Touch(id)
				}
			}
		case <-ctx.Done():
			return
		}
		if err := x.update(ctx); err != nil && ctx.Err() == nil {
			x.conn.Log.Debug("the index is behind", zap.Error(err))
		}
	}
}

func (x *Index) touchOldest() {
	x.mu.Lock()
	defer x.mu.Unlock()
	var due []string
	for id, e := range x.entries {
		if e.readAt.IsZero() && len(x.changed) < firstReads {
			x.changed[id] = true
		} else if time.Since(e.readAt) > freshFor {
			// Only the few oldest are kept, in order.
			at, _ := slices.BinarySearchFunc(due, e.readAt, func(other string, t time.Time) int { return x.entries[other].readAt.Compare(t) })
			due = slices.Insert(due, at, id)[:min(len(due)+1, laterReads)]
		}
	}
	for _, id := range due {
		x.changed[id] = true
	}
}

// update reads the entries that may have changed.
func (x *Index) update(ctx context.Context) error {
	x.reading.Lock()
	defer x.reading.Unlock()
	if !x.listed {
		_ = x.load(ctx) // the blocks are read without it, and it is tried again
	}
	x.mu.Lock()
	changed := x.changed
	x.changed, x.beingRead = map[string]bool{}, len(changed)
	x.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(8)
	for id := range changed {
		group.Go(func() error {
			info, err := x.conn.describe(ctx, id)
			x.mu.Lock()
			defer x.mu.Unlock()
			x.beingRead--
			if e, unfinished := entryOf(info); err != nil {
				x.changed[id] = true
			} else if e.readAt, x.unfinished = time.Now(), nil; unfinished {
				x.entries[id] = e
			} else {
				delete(x.entries, id)
			}
			return err
		})
	}
	return group.Wait()
}

// Has reports whether a workflow was unfinished when it was last read.
func (x *Index) Has(id string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	_, ok := x.entries[id]
	return ok
}

// AtMost bounds the number of unfinished blocks, at no cost.
func (x *Index) AtMost() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.entries) + len(x.changed) + x.beingRead
}

// Unfinished returns how things stand now.
func (x *Index) Unfinished(ctx context.Context) (*Unfinished, error) {
	// One workflow that cannot be read must not hide the others.
	if err := x.update(ctx); err != nil && x.conn.Check(ctx) != nil {
		return nil, status.Errorf(codes.Unavailable, "Temporal or its database does not answer (%v): try again, and see `countersign doctor` if that goes on", err)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unfinished != nil {
		return x.unfinished, nil
	}
	u := &Unfinished{}
	for _, e := range x.entries {
		switch {
		case e.alert != nil:
			u.Alerts = append(u.Alerts, *e.alert)
		case e.halt != nil:
			u.Halts = append(u.Halts, *e.halt)
		case !e.block.Status.Finished():
			u.Blocks = append(u.Blocks, *e.block)
		}
	}
	slices.SortFunc(u.Blocks, func(a, b Block) int { return cmp.Or(a.SubmittedAt.Compare(b.SubmittedAt), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(u.Alerts, NewestFirst)
	slices.SortFunc(u.Halts, func(a, b signals.Halt) int { return cmp.Or(b.Since.Compare(a.Since), cmp.Compare(a.Name, b.Name)) })
	x.unfinished = u
	return u, nil
}

// NewestFirst is the order of [Unfinished.Alerts].
func NewestFirst(a, b signals.Alert) int {
	return cmp.Or(b.RaisedAt.Compare(a.RaisedAt), cmp.Compare(a.ID, b.ID))
}
