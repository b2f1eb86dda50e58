package session

import (
	"context"
	"errors"
	"fmt"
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

func (h *Host) sweepRegularly() {
	ticker := time.NewTicker(min(h.Begin().Config.Lease.Duration/3, time.Minute))
	defer ticker.Stop()
	for {
		op := h.Begin()
		op.sweep(op.Life)
		if err := op.forgetOld(); err != nil && op.Life.Err() == nil {
			op.Log.Warn("old entries could not be dropped from the ledger", zap.Error(err))
			op.AlertIfDamaged(op.Life, err)
		}
		select {
		case <-ticker.C:
		case <-op.Life.Done():
			return
		}
	}
}

// forgetOld drops what is no longer needed of blocks and sessions that have ended. Claims stay for good.
func (op Op) forgetOld() error {
	op.forgetOwners()
	// Bounded, since leases wait for it.
	ctx, cancel := context.WithTimeout(op.Life, min(op.Config.Lease.Duration/3, 2*time.Second))
	defer cancel()
	_, err := op.CheckBlocks(ctx, 100)
	if !errors.Is(err, ledger.ErrStorage) {
		err = nil // Temporal is away, and the next sweep asks again
	}
	return errors.Join(err, op.pruneStore(), op.recordUses(), op.Ledger.ForgetResults(time.Now().Add(-resultsKept)), op.Ledger.ForgetSessions(time.Now().Add(-time.Hour)))
}

// AlertIfDamaged tells the operator if an error comes from a damaged ledger.
func (op Op) AlertIfDamaged(ctx context.Context, err error) {
	if errors.Is(err, sqlitedb.ErrDamaged) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		alert := signals.Alert{ID: fmt.Sprintf("ledger.%s.%d", op.ID(), op.started.Unix()), Kind: signals.AlertStorage, Message: err.Error()}
		_ = op.Cluster.RaiseAlert(ctx, alert) // the next failure raises it again
	}
}

// sweep renews the sandboxes that are still wanted and removes all others. It
// is what cleans up after a crash, and after a workflow that was terminated or reset.
func (op Op) sweep(ctx context.Context) {
	op.closeEnded(ctx)
	// The backends are listed before the ledger is read. A sandbox is recorded
	// before it is made, so one that is listed and not recorded is a stray.
	found := map[string]backends.Backend{}
	for name, backend := range op.Backends {
		ids, err := backend.List(ctx)
		if err != nil {
			op.Log.Debug("sandboxes could not be listed", zap.String("profile", name), zap.Error(err))
		}
		for _, id := range ids {
			if !op.holdsOnlyCopy(name, id) {
				found[id] = backend
			}
		}
	}
	recorded, err := op.Ledger.Sandboxes()
	claims, claimsErr := op.Ledger.Unsettled()
	if err := errors.Join(err, claimsErr); err != nil {
		op.Log.Error("the sweep cannot read the ledger", zap.Error(err))
		return
	}
	// Together, so that one slow sandbox does not cost the others their leases.
	var all sync.WaitGroup
	each := func(id string, do func() error) {
		all.Go(func() {
			if err := do(); err != nil && ctx.Err() == nil {
				op.Log.Warn("a sandbox is left for the next sweep", zap.String("sandbox", id), zap.Error(err))
			}
		})
	}
	for _, s := range recorded {
		delete(found, s.ID)
		// A running block has a lease of its own, and its result is still to be had.
		if !slices.ContainsFunc(claims, func(c ledger.Claim) bool { return c.Sandbox.ID == s.ID }) {
			each(s.ID, func() error { return op.renewOrRemove(ctx, s) })
		}
	}
	for id, backend := range found {
		each(id, func() error { return backend.Remove(ctx, id) })
	}
	all.Wait()
}

// renewOrRemove renews one sandbox, or removes it.
func (op Op) renewOrRemove(ctx context.Context, s ledger.Sandbox) error {
	if keep, err := op.keepAlive(ctx, s); keep || err != nil {
		return err
	}
	return op.doIfIdle(OwnerOf(s), func(t Turn) error { return t.removeUnlessNeeded(ctx, s) })
}

// holds reports whether s is the sandbox of an open session, and is still needed.
func holds(session ledger.Session, s ledger.Sandbox) bool {
	return session.Status == signals.SessionOpen && session.Made != nil && sessionSandbox(session).ID == s.ID && (!session.Asleep || isLocal(session))
}

// keepAlive renews the sandbox of an open session, and reports whether s is one.
func (op Op) keepAlive(ctx context.Context, s ledger.Sandbox) (bool, error) {
	session, err := op.Ledger.Session(s.Session)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && !holds(session, s) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if session.Asleep || op.Backends[s.Profile] == nil && !canRecover(session) { // its profile may be put back
		return true, nil
	}
	if _, err := op.Reach(ctx, s); errors.Is(err, backends.ErrLost) {
		return false, op.lose(session, false)
	} else if err != nil {
		return false, err
	}
	return true, nil
}

// closeEnded closes the sessions whose workflows ended without telling this host. While Temporal is away it closes none.
func (op Op) closeEnded(ctx context.Context) {
	sessions, err := op.Ledger.OpenSessions()
	if err != nil {
		op.Log.Error("the sweep cannot read the ledger", zap.Error(err))
	}
	// Bounded as a whole, since leases wait for it. The order varies, so that each has its turn.
	ctx, cancel := context.WithTimeout(ctx, min(op.Config.Lease.Duration/3, 2*time.Second))
	defer cancel()
	for _, i := range rand.Perm(len(sessions)) {
		s := sessions[i]
		reason, err := op.Cluster.SessionEnded(ctx, s.Name, s.Opening)
		if err != nil {
			return
		} else if reason == "" {
			continue
		}
		if err := op.endSession(s, signals.SessionClosed, reason); err != nil {
			op.Log.Warn("a session is left for the next sweep", zap.String("session", s.Name), zap.Error(err))
		}
	}
}
