package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// audit holds each block's status against the marks that it left, and each loss against the faults.
func (c *chaos) audit() {
	t := c.t
	ctx, cancel := context.WithTimeout(c.ctx, 10*testenv.Patience)
	defer cancel()
	ended := map[string]signals.Block{}
	for _, r := range c.rounds {
		for _, b := range r.blocks {
			var err error
			ended[b.id], err = c.await(ctx, b)
			require.NoError(t, err, "%s is stuck", b.id)
		}
	}
	defer c.auditFiles(ended)
	defer c.auditLeaks(ctx)
	receipts := c.awaitReceipts(ended)
	statuses, losses := map[signals.Status]int{}, map[string]int{}
	for _, r := range c.rounds {
		order, _ := os.ReadFile(filepath.Join(c.marks, r.order))
		// Blocks that are no batch run in the order of their approvals, and a reload has some approved again.
		ran := strings.Fields(string(order))
		if ended[r.blocks[0].id].BatchSize <= 1 && slices.ContainsFunc(r.blocks, func(b *trial) bool { return len(b.shown) > 1 }) {
			decided := func(b *trial) time.Time { return *cmp.Or(ended[b.id].DecidedAt, ended[b.id].FinishedAt) }
			slices.SortStableFunc(r.blocks, func(a, b *trial) int { return decided(a).Compare(decided(b)) })
			for _, b := range r.blocks {
				if b.tampered.Load() { // after a reset, its last decision is not the one on which it ran
					ran = slices.DeleteFunc(ran, func(position string) bool { return position == fmt.Sprint(b.position) })
					t.Logf("%s was reset or terminated, and is left out of the order %q", b.mark, order)
				}
			}
		}
		turn := func(position string) int {
			return slices.IndexFunc(r.blocks, func(b *trial) bool { return fmt.Sprint(b.position) == position })
		}
		if !slices.IsSortedFunc(ran, func(a, b string) int { return turn(a) - turn(b) }) {
			t.Errorf("the blocks from %s on ran in the order %q", r.blocks[0].id, order)
			for _, b := range r.blocks {
				got := ended[b.id]
				t.Logf("%s (%s): %s %s, shown %d times, decided at %v, started at %v", b.id, b.mark, got.Status, got.Cause, len(b.shown), got.DecidedAt, got.StartedAt)
			}
		}
		for _, b := range r.blocks {
			got, runs := ended[b.id], c.runs(b.mark)
			statuses[got.Status]++
			about := fmt.Sprintf("%s (%s) at %s: %s, ran %s: %s", b.id, b.mark, got.FinishedAt.Format(time.StampMilli), got.Status, got.Ran, got.Reason)
			assert.LessOrEqual(t, runs, 1, "ran twice: %s", about)
			assert.False(t, runs > 0 && !b.approved, "ran unapproved: %s", about)
			assert.False(t, runs > 0 && got.Ran == signals.RanNo, "ran, and says that it did not: %s", about)
			if generation, err := os.ReadFile(filepath.Join(c.marks, b.mark+".generation")); err == nil && !b.tampered.Load() {
				settings, wasApproved := b.shown[got.Digest]
				assert.True(t, wasApproved && string(generation) == c.generations[settings]+"\n", "ran under settings that its approval did not show (%s): %s", generation, about)
			}
			if got.Status == signals.Succeeded || got.Status == signals.Failed {
				assert.Equal(t, []any{1, 1, b.exit, b.mark + "\n"}, []any{runs, c.runs(b.mark + ".end"), *got.ExitCode, got.Stdout}, about)
			}
			if !b.tampered.Load() { // each run of a reset has its own
				assert.Equal(t, []signals.Status{got.Status}, receipts[b.id], "receipts of %s", about)
			}
			if isLoss(b, got, ended[got.After]) {
				fault := c.explain(r, b, got)
				if fault == "" {
					t.Errorf("no fault explains %s\n%s", about, c.eventsAround(got))
				}
				losses[fmt.Sprintf("%s %s, after: %s", got.Status, got.Cause, fault)]++
			}
		}
	}
	assert.Greater(t, statuses[signals.Succeeded]+statuses[signals.Failed], len(ended)/3, "too few blocks got through for the run to show anything")
	t.Logf("faults: %v", c.faults)
	t.Logf("%d blocks: %v", len(ended), statuses)
	for _, loss := range slices.Sorted(maps.Keys(losses)) {
		t.Logf("%4d lost as %s", losses[loss], loss)
	}
}

// eventsAround lists the faults of a block's last minute, and what the hosts logged of it and of its session.
func (c *chaos) eventsAround(b signals.Block) string {
	at := func(t time.Time) int {
		i, _ := slices.BinarySearch(c.injected, t.UTC().Format(time.RFC3339Nano))
		return i
	}
	events := slices.Clone(c.injected[at(b.SubmittedAt.Add(-time.Minute)):at(*b.FinishedAt)])
	for _, host := range c.hosts {
		for line := range strings.SplitSeq(host.log(), "\n") {
			if strings.Contains(line, b.ID) || b.Session != "" && strings.Contains(line, b.Session) {
				events = append(events, line)
			}
		}
	}
	return strings.Join(events, "\n")
}

// isLoss reports whether a block's approval or result was thrown away: it ended neither by itself, nor as its people asked.
func isLoss(b *trial, got, earlier signals.Block) bool {
	switch {
	case got.Status == signals.Succeeded || got.Status == signals.Failed:
		return false
	case got.Cause == signals.CauseCancelled:
		return !b.cancelled
	case got.Cause == signals.CauseEarlierBlock:
		return earlier.Status == signals.Succeeded
	}
	return b.approved || got.Status == signals.Unknown
}

// explain names the fault that accounts for a loss, or returns "".
func (c *chaos) explain(r *round, b *trial, got signals.Block) string {
	if b.tampered.Load() && slices.Contains([]signals.Cause{signals.CauseTerminated, signals.CauseGateRefused, signals.CauseDenied}, got.Cause) {
		return "terminate or reset its workflow"
	} else if got.Cause == signals.CauseEarlierBlock && slices.ContainsFunc(r.blocks, func(other *trial) bool { return other.id == got.After && other.tampered.Load() }) {
		return "terminate or reset the block before it"
	}
	for _, d := range slices.Backward(c.damage) {
		own := d.victim == "block:"+got.ID || strings.HasPrefix(d.victim, "session:"+got.Session+":")
		// A trial sandbox serves whichever block is being prepared.
		struck := own || d.host == got.Host && (d.victim == "" || strings.HasPrefix(d.victim, "trial:"))
		since, explains := r.since, false
		switch got.Cause {
		case signals.CauseSessionClosed:
			explains = own && d.kind == "terminate a session"
		case signals.CauseSandboxLost, signals.CauseSessionRolledBack:
			// The loss may be noticed only once the server is back.
			since, explains = got.SubmittedAt.Add(-30*time.Second), struck && d.kind != "terminate a session"
		case signals.CauseBackendUnavailable:
			since, explains = got.SubmittedAt, struck
		}
		if explains && d.from.Before(*got.FinishedAt) && d.to.After(since) {
			return d.kind
		}
	}
	return ""
}

// auditFiles checks that each block found what the earlier ones in its session had written, unless their loss was reported.
func (c *chaos) auditFiles(ended map[string]signals.Block) {
	sessions := map[string][]*trial{}
	for _, r := range c.rounds {
		key := cmp.Or(r.session, r.order)
		sessions[key] = append(sessions[key], r.blocks...)
	}
	checked, lost := 0, 0
	for _, blocks := range sessions {
		var written []*trial
		// A workflow that was reset shows its second run, and so not what the first was told.
		told, tampered := "", false
		for _, b := range blocks {
			told, tampered = told+ended[b.id].Reason, tampered || b.tampered.Load() && c.runs(b.mark) > 0
			found, err := os.ReadFile(filepath.Join(c.marks, b.mark+".found"))
			if err != nil {
				continue
			}
			checked++
			written = slices.DeleteFunc(written, func(earlier *trial) bool {
				gone := !slices.Contains(strings.Fields(string(found)), earlier.mark)
				if gone {
					lost++
					reported := strings.Contains(told, earlier.id) || ended[earlier.id].Status == signals.Unknown || ended[b.id].Status == signals.Unknown
					assert.True(c.t, reported || tampered, "%s did not find what %s wrote, and nobody was told", b.id, earlier.id)
				}
				return gone
			})
			if c.runs(b.mark+".end") > 0 {
				written, tampered = append(written, b), b.tampered.Load()
			}
		}
	}
	c.t.Logf("%d blocks checked their files, and the changes of %d that had ended were lost and reported", checked, lost)
	// Those of a terminated session are kept until an operator removes them. All others must have a time to go.
	var left []string
	defer func() { assert.Empty(c.t, left) }()
	testenv.Eventually(c.t, "no closed session's files are left", func() bool {
		left = nil
		for _, host := range c.hosts {
			for _, o := range jsonLines[session.Orphan](c.t, host.cli("orphans", "--json")) {
				terminated := slices.ContainsFunc(c.damage, func(d damage) bool { return d.kind == "terminate a session" && d.victim == "session:"+o.Session+":" })
				assert.True(c.t, terminated, "the files of %s are left: %s", o.ID, o.Reason)
				host.cli("orphans", "rm", o.ID)
			}
			for _, key := range host.storeKeys() {
				if name := filepath.Base(key); strings.HasPrefix(name, "session+") && !workspace.HasExpiry(host.dir, name) {
					files, _ := os.ReadDir(key)
					left = append(left, fmt.Sprint(name, files))
				}
			}
		}
		return left == nil
	})
}

func (c *chaos) auditLeaks(ctx context.Context) {
	testenv.Eventually(c.t, "every session is closed", func() bool {
		sessions, err := c.operator.Sessions(ctx, false, 1000)
		for _, s := range sessions {
			_, _ = c.operator.CloseSession(ctx, s.Name)
		}
		return err == nil && len(sessions) == 0
	})
	for _, host := range c.hosts {
		host.awaitNoContainers()
		host.awaitNoVolumes()
		volumes, err := testenv.Docker(host.engine, "volume", "ls", "--quiet")
		require.NoError(c.t, err)
		for _, volume := range strings.Fields(volumes) {
			// An engine that is stopped while it makes a volume can leave that one, empty and with no label to find it by.
			described, _ := testenv.Docker(host.engine, "volume", "inspect", "--format", "{{len .Labels}} {{.Mountpoint}}", volume)
			folder, unlabelled := strings.CutPrefix(described, "0 ")
			files, err := os.ReadDir(folder)
			halfMade := unlabelled && err == nil && len(files) == 0 && slices.ContainsFunc(c.damage, func(d damage) bool { return d.kind == "restart the engine" })
			assert.True(c.t, halfMade || strings.HasPrefix(volume, "countersign-guest-"), "the volume %s is left: %s %v", volume, described, files)
		}
	}
}

// awaitReceipts returns the status in each of each block's receipts, once every block has one and the chain verifies.
func (c *chaos) awaitReceipts(blocks map[string]signals.Block) (statuses map[string][]signals.Status) {
	testenv.Eventually(c.t, "every block has a receipt", func() bool {
		statuses = map[string][]signals.Status{}
		for _, receipt := range jsonLines[audit.Receipt](c.t, c.cli("audit", "log", "--all", "--json", "--since", "2000-01-01")) {
			statuses[receipt.ID] = append(statuses[receipt.ID], receipt.Status)
		}
		return len(statuses) >= len(blocks)
	})
	c.cli("audit", "verify")
	return statuses
}
