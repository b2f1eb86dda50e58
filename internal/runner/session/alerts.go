package session

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// AlertUnsaved tells the operator why something could not be stored, or had back.
func (op Op) AlertUnsaved(id string, why error, alert signals.Alert) {
	alert.ID, alert.Message = "files."+id, alert.Message+": "+display.Cut(why.Error(), 600)
	if errors.Is(why, workspace.ErrFull) {
		alert.Message += op.largestIdle(alert.Session)
	}
	op.alertStorage(alert)
}

// alertStorage reports whether it could raise the alert.
func (op Op) alertStorage(alert signals.Alert) bool {
	ctx, cancel := context.WithTimeout(op.Life, 2*time.Second)
	defer cancel()
	alert.Kind, alert.Message = signals.AlertStorage, display.Line(op.Secrets.String(alert.Message))
	err := op.Cluster.RaiseAlert(ctx, alert)
	if err != nil {
		op.Log.Warn(alert.Message, zap.Error(err))
	}
	return err == nil
}

// alertDamage tells the operator of damage to a session's stored files, if there is any, and what comes of it.
func (op Op) alertDamage(s ledger.Session, damage workspace.Damage, consequence string) {
	if err := damage.Err(); err != nil {
		op.AlertUnsaved(fmt.Sprintf("%s.%s.%.4x", s.Name, s.Lineage(), sha256.Sum256([]byte(err.Error()))), err, signals.Alert{
			Session: s.Name, Submitter: s.Owner, Profile: s.Profile, Message: fmt.Sprintf("the host's disk has damaged the session %s (%s)", s.Name, consequence),
		})
	}
}
