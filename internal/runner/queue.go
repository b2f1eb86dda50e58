package runner

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/scheduler"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// Approved blocks start in the order of their approvals. One that must wait is entered in the ledger, so that the order
// outlasts a restart. Nothing then runs on its behalf: its workflow is sent a signal when its turn comes.

// What an approved block can wait for.
const (
	waitsForBlock = "it waits for an earlier block in its session, or for an upload"
	waitsForSlot  = "it waits for a free sandbox, since its host is at max_sandboxes"
	waitsForSave  = "it needs a new sandbox, since its profile has changed, and waits until the session's latest changes can be saved: see `countersign alerts`"
	waitsForHost  = "it waits for its host, which was interrupted before it started the block"
)

func waitsForResume(profile string) string {
	return "it waits because its profile is halted, until an operator runs `countersign resume --profile " + profile + "`"
}

// reasonFor words an obstacle. It is empty if there is none.
func reasonFor(obstacle scheduler.Obstacle, profile string) string {
	switch obstacle {
	case scheduler.None:
		return ""
	case scheduler.NoSlot:
		return waitsForSlot
	case scheduler.Unsaved:
		return waitsForSave
	case scheduler.Halted:
		return waitsForResume(profile)
	default:
		return waitsForBlock
	}
}

func queued(block, sessionName, profile string, approvedAt time.Time) ledger.Block {
	return ledger.Block{ID: block, Session: sessionName, Profile: profile, Approved: approvedAt.UnixNano()}
}

func requestFor(b ledger.Block) scheduler.Request {
	return scheduler.Request{ID: b.ID, Owner: session.OwnerFor(b.ID, b.Session), Profile: b.Profile, At: time.Unix(0, b.Approved)}
}

func (op Op) loadQueue() error {
	blocks, err := op.Ledger.QueuedBlocks()
	for _, b := range blocks {
		op.Scheduler.Add(requestFor(b))
		op.Scheduler.Retell(b.ID)
	}
	return err
}

// enqueue gives a block its place, and also those of its session that were approved and have not asked for their turn yet,
// as happens after a restart. If that fails the block keeps its place, so that no later one overtakes it.
func (op Op) enqueue(ctx context.Context, block ledger.Block) error {
	// Each costs a call to Temporal, so in a session with more undecided blocks than this, order may go by who asks first.
	const mostAsked = 64
	if op.Scheduler.Add(requestFor(block)); block.Session == "" {
		return nil
	}
	others, err := op.Ledger.SessionBlocks(block.Session)
	if err != nil {
		return err
	}
	others = slices.DeleteFunc(others, func(b ledger.Block) bool { return b.Approved > 0 || op.Scheduler.Has(b.ID) })
	for _, b := range others[:min(len(others), mostAsked)] {
		if op.isClaimed(b.ID) {
			continue
		}
		approvedAt, err := op.Cluster.ApprovedAt(ctx, b.ID)
		if err != nil {
			return err
		} else if !approvedAt.IsZero() && !op.Scheduler.Has(b.ID) {
			op.Scheduler.Add(requestFor(queued(b.ID, b.Session, block.Profile, approvedAt)))
		}
	}
	return nil
}

// keepPlace records that a block waits, and returns the answer for its workflow.
func (op Op) keepPlace(block ledger.Block) (payload.Result, error) {
	if err := op.Ledger.AddBlocks(block); err != nil {
		return payload.Result{}, err
	}
	obstacle := op.Scheduler.Add(requestFor(block))
	answer := payload.Waiting(reasonFor(obstacle, block.Profile))
	answer.Queued = obstacle != scheduler.None
	return answer, nil
}

// Queue gives an approved block its place, and says what it waits for. It starts nothing, so it can be repeated at will.
func (op Op) Queue(ctx context.Context, block string, in payload.TurnInput) (payload.Result, error) {
	if op.isClaimed(block) || op.RestoredAfter(in.ApprovedAt) {
		return payload.Waiting(""), nil // Execute will say how it ends
	}
	entry := queued(block, in.Session, in.Profile, in.ApprovedAt)
	if err := op.enqueue(ctx, entry); err != nil {
		return payload.Result{}, err
	}
	return op.keepPlace(entry)
}

// dequeue takes a block out of the queue, unless it is being served.
func (op Op) dequeue(block string) {
	op.Scheduler.Withdraw(block)
	_, _ = op.Ledger.Unqueue(block), op.Dir.MoveMarker() // if either fails, the next start finds that the block has left
}

// checkInterval is how soon the host notices a halt that was lifted, a session that was saved, or a block that will not take its turn.
const checkInterval = 500 * time.Millisecond

// watchQueue tells the blocks that wait of each change. It sleeps unless a turn is on offer, requests are held or a signal failed.
func (r *Runner) watchQueue() {
	var offered []string
	for checked := time.Now(); ; {
		op, state := r.Begin(), r.Scheduler.State()
		allTold := op.tellNews()
		free := slices.DeleteFunc(state.Waiting, func(w scheduler.Waiting) bool { return w.Obstacle != scheduler.None || w.IsUpload })
		if time.Since(checked) >= checkInterval {
			op.releaseResumed(state.Halted)
			op.ReleaseSaved(state)
			offered, checked = op.dropAbsent(free, offered), time.Now()
		}
		changed, due := state.Changed, (<-chan time.Time)(nil)
		if !allTold || len(free)+len(state.Halted)+len(state.Unsaved) > 0 {
			due = time.After(checkInterval)
		}
		if !allTold {
			changed = nil // Temporal is away, so it is not asked at each change
		}
		select {
		case <-changed:
		case <-due:
		case <-r.Life.Done():
			return
		}
	}
}

// tellNews reports whether it reached every block that has news.
func (op Op) tellNews() bool {
	var telling errgroup.Group
	telling.SetLimit(8)
	for _, w := range op.Scheduler.News() {
		if w.IsUpload {
			continue
		}
		telling.Go(func() error {
			exists, err := op.Cluster.TellTurn(op.Life, w.ID, reasonFor(w.Obstacle, w.Profile))
			if err != nil {
				op.Scheduler.Retell(w.ID)
			} else if !exists {
				op.dequeue(w.ID)
			}
			return err
		})
	}
	return telling.Wait() == nil
}

// dropAbsent takes out of the queue the blocks that have ended or lost their approval, among those whose turn had come at the
// last check too. It returns those whose turn has come now.
func (op Op) dropAbsent(free []scheduler.Waiting, offeredBefore []string) (offered []string) {
	for _, w := range free {
		if offered = append(offered, w.ID); !slices.Contains(offeredBefore, w.ID) {
			continue
		}
		status, _, err := op.Cluster.BlockStatus(op.Life, w.ID)
		if err == nil && status != signals.Approved && status != signals.Running || op.isClaimed(w.ID) {
			op.dequeue(w.ID)
		}
	}
	return offered
}
