package worker

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

const watchInterval = time.Second

// repeat calls step at once and then at each interval, until ctx ends.
func repeat(ctx context.Context, step func()) {
	for ticker := time.Tick(watchInterval); ctx.Err() == nil; {
		step()
		select {
		case <-ticker:
		case <-ctx.Done():
		}
	}
}

// watchTokens wakes the waiting blocks that a revocation may affect. Tokens are revoked in a file, even while the server is down.
// A block that this misses finds out before it starts.
func watchTokens(ctx context.Context, o Options, tokens *auth.Tokens) {
	var known []auth.Token
	// Two rounds, since a listing may lack a block that has only just been submitted or approved.
	due := []time.Time{time.Now(), time.Now().Add(temporal.ListingLag)}
	repeat(ctx, func() {
		if current, err := tokens.Known(); err == nil {
			for _, was := range known {
				if !slices.ContainsFunc(current, func(t auth.Token) bool {
					return t.Name == was.Name && t.CreatedAt.Equal(was.CreatedAt) && slices.Equal(t.Roles, was.Roles)
				}) {
					due = []time.Time{time.Now(), time.Now().Add(temporal.ListingLag)}
				}
			}
			known = current
		}
		if len(due) == 0 || time.Now().Before(due[0]) {
			return
		}
		err := o.Cluster.WakeWhere(ctx, func(e signals.Entry) bool {
			revoked, _ := tokens.RevokedSince(e.Submitter, false, auth.Orchestrator, e.SubmittedAt)
			return revoked || e.Status == signals.Approved || e.Approvers != nil // a listing does not say who approved
		})
		if err == nil {
			due = due[1:]
		}
	})
}

// watchDisk raises an alert each time that the data directory's disk fills up. If Temporal's database
// is on that disk, the alert can be raised only once there is room again.
func watchDisk(ctx context.Context, o Options) {
	var unraised *signals.Alert
	wasFull := false
	repeat(ctx, func() {
		err := o.Dir.CheckSpace()
		if err != nil && !wasFull {
			o.Log.Error("the disk is full", zap.Error(err))
			machine, _ := os.Hostname()
			unraised = &signals.Alert{ID: "disk." + strings.ToLower(rand.Text()[:12]), Kind: signals.AlertStorage, Message: fmt.Sprintf("on %s at %s, %v", machine, display.Time(time.Now()), err)}
		}
		wasFull = err != nil
		if unraised != nil && o.Cluster.RaiseAlert(ctx, *unraised) == nil {
			unraised = nil
		}
	})
}
