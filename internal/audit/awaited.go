package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Temporal's listings lag, so the store has its own list of the blocks that await a receipt. The door adds each before it is started.

// awaited is an entry in that list.
type awaited struct {
	block     string
	submitted time.Time
	// seen is set once its workflow has been found.
	seen     bool
	failures int
}

// checkEvery is how often a block on the list is looked at. Most have their receipt through a listing before that.
const checkEvery = 10 * time.Second

// Expect adds a block to the list. If it has a receipt already, or is never started, a later check takes it off again.
func (r *Recorder) Expect(ctx context.Context, block, submitter string) error {
	return r.Store.exec(ctx, `INSERT OR IGNORE INTO awaited (block, submitter, submitted, due) VALUES (?, ?, ?, ?)`,
		block, submitter, time.Now().UnixMilli(), time.Now().Add(checkEvery).UnixMilli())
}

// forget takes a block off the list.
func (r *Recorder) forget(ctx context.Context, block string) error {
	return r.Store.exec(ctx, `DELETE FROM awaited WHERE block = ?`, block)
}

func (s *Store) exec(ctx context.Context, query string, args ...any) error {
	_, err := s.db.ExecContext(ctx, query, args...)
	return s.explain(err)
}

func (s *Store) awaited(ctx context.Context, condition string, args ...any) (found []awaited, err error) {
	rows, err := s.db.QueryContext(ctx, `SELECT block, submitted, seen, failures FROM awaited WHERE `+condition, args...)
	if err != nil {
		return nil, s.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		var a awaited
		var submitted int64
		if err := rows.Scan(&a.block, &submitted, &a.seen, &a.failures); err != nil {
			return nil, s.explain(err)
		}
		a.submitted = time.UnixMilli(submitted)
		found = append(found, a)
	}
	return found, s.explain(rows.Err())
}

// Awaited lists the blocks that have no receipt yet.
func (s *Store) Awaited(ctx context.Context) (blocks []string, err error) {
	all, err := s.awaited(ctx, `TRUE`)
	for _, a := range all {
		blocks = append(blocks, a.block)
	}
	return blocks, err
}

// listOlderBlocks adds, once, the unfinished blocks that the first release accepted. Only a listing has them.
func (r *Recorder) listOlderBlocks(ctx context.Context) error {
	var done bool
	if err := r.Store.db.QueryRowContext(ctx, `SELECT lists_awaited FROM progress`).Scan(&done); err != nil || done {
		return r.Store.explain(err)
	}
	running, err := r.list(ctx, temporal.IsRunning)
	if err != nil {
		return err
	}
	for _, info := range running {
		if err := r.Expect(ctx, info.GetExecution().GetWorkflowId(), temporal.Attribute(info, signals.AttrSubmitter)); err != nil {
			return err
		}
	}
	return r.Store.exec(ctx, `UPDATE progress SET lists_awaited = 1`)
}

// checkAwaited asks about the blocks that are due, and records those that have finished.
func (r *Recorder) checkAwaited(ctx context.Context) error {
	const mostAsked = 200
	due, err := r.Store.awaited(ctx, `due <= ? ORDER BY due`, time.Now().UnixMilli())
	var unfinished []string
	var others []awaited
	for _, a := range due {
		if r.IsUnfinished(a.block) {
			unfinished = append(unfinished, a.block)
		} else {
			others = append(others, a)
		}
	}
	if len(unfinished) > 0 {
		err = r.Store.exec(ctx, `UPDATE awaited SET due = ?, seen = 1 WHERE block IN (SELECT value FROM json_each(?))`,
			time.Now().Add(checkEvery).UnixMilli(), string(temporal.Payload(unfinished).GetData()))
	}
	if err != nil {
		return err
	}
	for _, a := range others[:min(len(others), mostAsked)] {
		if err := r.check(ctx, a); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) check(ctx context.Context, a awaited) error {
	pause := checkEvery
	info, err := r.describe(ctx, a.block)
	switch {
	case err == nil && info == nil && a.seen:
		return r.giveUp(ctx, a.block)
	case err == nil && info == nil && time.Since(a.submitted) > longLag:
		return r.forget(ctx, a.block) // its submission failed
	case err == nil && info != nil && info.GetType().GetName() != signals.BlockWorkflow:
		return r.forget(ctx, a.block) // its submission was refused, since other work in the namespace has that ID
	case err == nil && info != nil && !temporal.Open(info):
		if err = r.recordNow(ctx, info.GetExecution()); err == nil {
			return r.forget(ctx, a.block)
		}
	}
	if errors.Is(err, ErrUnfinished) {
		pause, err = interval, nil
	}
	if err == nil {
		return r.Store.exec(ctx, `UPDATE awaited SET due = ?, seen = seen OR ?, failures = 0 WHERE block = ?`, time.Now().Add(pause).UnixMilli(), info != nil, a.block)
	}
	// The failure counts against this block only if Temporal answers about others.
	if _, generalErr := r.describe(ctx, payload.HostID("")); generalErr != nil {
		return generalErr
	}
	const quietFailures = 2
	if a.failures == quietFailures {
		message := fmt.Sprintf("the block has no receipt yet, and that will be tried again: %.300v", err)
		if err := r.Alert(ctx, signals.Alert{ID: a.block + ".receipt", Kind: signals.AlertReceipt, Block: a.block, Message: display.Line(message)}); err != nil {
			return err
		}
	}
	pause = min(interval<<min(a.failures, 20), time.Hour)
	return r.Store.exec(ctx, `UPDATE awaited SET due = ?, failures = failures + 1 WHERE block = ?`, time.Now().Add(pause).UnixMilli(), a.block)
}

// giveUp raises an alert for a block that can never have a receipt.
func (r *Recorder) giveUp(ctx context.Context, block string) error {
	alert := signals.Alert{ID: block + ".no-receipt", Kind: signals.AlertReceipt, Block: block, Message: "the block has no receipt, because Temporal no longer has its history"}
	if err := r.Alert(ctx, alert); err != nil {
		return err
	}
	return r.forget(ctx, block)
}
