package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// resultsKept is how long the ledger holds a result for Collect. The lasting record is the workflow's history.
const resultsKept = 7 * 24 * time.Hour

func (r *Runner) sweepRegularly() {
	ticker := time.NewTicker(min(r.Config.Lease.Duration/3, time.Minute))
	defer ticker.Stop()
	for {
		r.sweep(r.life)
		if err := r.forgetOld(); err != nil && r.life.Err() == nil {
			r.Log.Warn("old entries could not be dropped from the ledger", zap.Error(err))
			r.alertIfDamaged(r.life, err)
		}
		select {
		case <-ticker.C:
		case <-r.life.Done():
			return
		}
	}
}

// forgetOld drops what is no longer needed of blocks and sessions that have ended. Claims stay for good.
func (r *Runner) forgetOld() error {
	r.mu.Lock()
	maps.DeleteFunc(r.fences, func(_ string, f fence) bool { return time.Since(f.setAt) > resultsKept })
	r.mu.Unlock()
	// Bounded, since leases wait for it.
	ctx, cancel := context.WithTimeout(r.life, min(r.Config.Lease.Duration/3, 2*time.Second))
	defer cancel()
	_, err := r.CheckBlocks(ctx, 100)
	if !errors.Is(err, ledger.ErrStorage) {
		err = nil // Temporal is away, and the next sweep asks again
	}
	return errors.Join(err, r.pruneStore(), r.recordUses(), r.Ledger.ForgetResults(time.Now().Add(-resultsKept)), r.Ledger.ForgetSessions(time.Now().Add(-time.Hour)))
}

func (r *Runner) alertIfDamaged(ctx context.Context, err error) {
	if errors.Is(err, sqlitedb.ErrDamaged) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		alert := signals.Alert{ID: fmt.Sprintf("ledger.%s.%d", r.ID(), r.started.Unix()), Kind: signals.AlertStorage, Message: err.Error()}
		_ = r.Cluster.RaiseAlert(ctx, alert) // the next failure raises it again
	}
}

// sweep renews the sandboxes that are still wanted and removes all others. It
// is what cleans up after a crash, and after a workflow that was terminated or reset.
func (r *Runner) sweep(ctx context.Context) {
	r.closeEnded(ctx)
	// The backends are listed before the ledger is read. A sandbox is recorded
	// before it is made, so one that is listed and not recorded is a stray.
	found := map[string]backends.Backend{}
	for name, backend := range r.Backends {
		ids, err := backend.List(ctx)
		if err != nil {
			r.Log.Debug("sandboxes could not be listed", zap.String("profile", name), zap.Error(err))
		}
		for _, id := range ids {
			if !r.holdsOnlyCopy(name, id) {
				found[id] = backend
			}
		}
	}
	recorded, err := r.Ledger.Sandboxes()
	claims, claimsErr := r.Ledger.Unsettled()
	if err := errors.Join(err, claimsErr); err != nil {
		r.Log.Error("the sweep cannot read the ledger", zap.Error(err))
		return
	}
	// Together, so that one slow sandbox does not cost the others their leases.
	var all sync.WaitGroup
	each := func(id string, do func() error) {
		all.Go(func() {
			if err := do(); err != nil && ctx.Err() == nil {
				r.Log.Warn("a sandbox is left for the next sweep", zap.String("sandbox", id), zap.Error(err))
			}
		})
	}
	for _, s := range recorded {
		delete(found, s.ID)
		// A running block has a lease of its own, and its result is still to be had.
		if !slices.ContainsFunc(claims, func(c ledger.Claim) bool { return c.Sandbox.ID == s.ID }) {
			each(s.ID, func() error { return r.renewOrRemove(ctx, s) })
		}
	}
	for id, backend := range found {
		each(id, func() error { return backend.Remove(ctx, id) })
	}
	all.Wait()
}

// renewOrRemove renews one sandbox, or removes it.
func (r *Runner) renewOrRemove(ctx context.Context, s ledger.Sandbox) error {
	if keep, err := r.keepAlive(ctx, s); keep || err != nil {
		return err
	}
	unlock, free := r.locks.try(lockKey(s))
	if !free {
		return nil
	}
	defer unlock()
	// It may have been made just before the lock came free.
	if session, err := r.Ledger.Session(s.Session); err == nil && holds(session, s) || r.isWarm(s.ID) {
		return nil
	}
	return r.removeUnused(ctx, s)
}

// holds reports whether s is the sandbox of an open session, and is still needed.
func holds(session ledger.Session, s ledger.Sandbox) bool {
	return session.Status == signals.SessionOpen && session.Made != nil && sessionSandbox(session).ID == s.ID && (!session.Asleep || isLocal(session))
}

// keepAlive renews the sandbox of an open session, and reports whether s is one.
func (r *Runner) keepAlive(ctx context.Context, s ledger.Sandbox) (bool, error) {
	session, err := r.Ledger.Session(s.Session)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && !holds(session, s) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if session.Asleep || r.Backends[s.Profile] == nil && !canRecover(session) { // its profile may be put back
		return true, nil
	}
	if _, err := r.reach(ctx, s); errors.Is(err, backends.ErrLost) {
		return false, r.lose(session, false)
	} else if err != nil {
		return false, err
	}
	return true, nil
}

// closeEnded closes the sessions whose workflows ended without telling this host. While Temporal is away it closes none.
func (r *Runner) closeEnded(ctx context.Context) {
	sessions, err := r.Ledger.OpenSessions()
	if err != nil {
		r.Log.Error("the sweep cannot read the ledger", zap.Error(err))
	}
	// Bounded as a whole, since leases wait for it. The order varies, so that each has its turn.
	ctx, cancel := context.WithTimeout(ctx, min(r.Config.Lease.Duration/3, 2*time.Second))
	defer cancel()
	for _, i := range rand.Perm(len(sessions)) {
		s := sessions[i]
		reason, err := r.Cluster.SessionEnded(ctx, s.Name, s.Opening)
		if err != nil {
			return
		} else if reason == "" {
			continue
		}
		if err := r.endSession(s, signals.SessionClosed, reason); err != nil {
			r.Log.Warn("a session is left for the next sweep", zap.String("session", s.Name), zap.Error(err))
		}
	}
}
