package ledger

import (
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
)

// ErrClaimed means that the block was claimed before, and must not be started.
var ErrClaimed = errors.New("the block was claimed before")

// Claim is the right to start a block. It is taken once, and passed on only if its sandbox proves that the code never reached it.
type Claim struct {
	Block string `json:"block"`
	// Run is the workflow run that took the claim. No other is given the result.
	Run string `json:"run"`
	// ApprovedAt tells its approval from one given again, after Temporal was restored from a backup.
	ApprovedAt time.Time     `json:"approved_at,omitzero"`
	Submitter  string        `json:"submitter,omitempty"`
	Sandbox    Sandbox       `json:"sandbox,omitzero"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	At         time.Time     `json:"at"`
	// ApprovedBy and Hints go with the files that the block writes.
	ApprovedBy string   `json:"approved_by,omitempty"`
	Hints      []string `json:"hints,omitempty"`
	// Undelivered counts the earlier claims on the block whose code never reached their sandbox.
	Undelivered int `json:"undelivered,omitempty"`
}

// Delivery is the name by which the sandbox knows this claim's run. A sandbox refuses for good a name that it has called not started.
func (c Claim) Delivery() string {
	if c.Undelivered == 0 {
		return c.Block
	}
	return c.Block + "+" + strconv.Itoa(c.Undelivered) // no block's ID has a plus
}

// Claim takes the claim on a block, durably, or returns [ErrClaimed].
func (l *Ledger) Claim(c Claim) error {
	return l.transact(func(tx *sql.Tx) error {
		result, err := tx.Exec(`INSERT OR IGNORE INTO claims VALUES (?, ?)`, c.Block, asJSON(c))
		if err != nil {
			return err
		}
		if added, err := result.RowsAffected(); err != nil {
			return err
		} else if added == 0 {
			return ErrClaimed
		}
		_, err = tx.Exec(`INSERT INTO unsettled (block) VALUES (?1); UPDATE blocks SET approved = 0 WHERE id = ?1`, c.Block)
		return err
	})
}

// Undelivered counts the claims on a block that were released.
func (l *Ledger) Undelivered(block string) (int, error) {
	return one[int](l, `SELECT coalesce(max(count), 0) FROM undelivered WHERE block = ?`, block)
}

// Release gives up a claim that has no result, and puts its block back in the queue.
// Only a sandbox's own proof that it never got the code, and will now refuse it, allows that.
func (l *Ledger) Release(c Claim) error {
	return l.transact(func(tx *sql.Tx) error {
		_, err := tx.Exec(`DELETE FROM claims WHERE block = ?1 AND block IN (SELECT block FROM unsettled); DELETE FROM unsettled WHERE block = ?1;
			INSERT OR REPLACE INTO undelivered VALUES (?1, ?2); INSERT OR REPLACE INTO blocks VALUES (?1, ?3, ?4, 0, ?5)`,
			c.Block, c.Undelivered+1, c.Sandbox.Session, c.ApprovedAt.UnixNano(), c.Sandbox.Profile)
		return err
	})
}

// Claimed returns the claim on a block.
func (l *Ledger) Claimed(block string) (Claim, error) {
	return one[Claim](l, `SELECT claim FROM claims WHERE block = ?`, block)
}

// Unsettled returns the claims whose result has not been stored.
func (l *Ledger) Unsettled() ([]Claim, error) {
	return all[Claim](l, `SELECT claim FROM unsettled JOIN claims USING (block)`)
}

// SaveTraffic stores what a block has sent beyond its sandbox so far, until its result is stored.
func (l *Ledger) SaveTraffic(block string, traffic outcome.Traffic) error {
	return l.exec(`UPDATE unsettled SET traffic = ? WHERE block = ?`, asJSON(traffic), block)
}

// Traffic returns what SaveTraffic stored.
func (l *Ledger) Traffic(block string) (outcome.Traffic, error) {
	return one[outcome.Traffic](l, `SELECT traffic FROM unsettled WHERE block = ?`, block)
}

// Settle stores a claimed block's result. The first one stands.
func (l *Ledger) Settle(block string, result payload.Result) error {
	return l.transact(func(tx *sql.Tx) error {
		if _, err := tx.Exec(`INSERT OR IGNORE INTO results VALUES (?, ?, ?)`, block, time.Now().Unix(), asJSON(result)); err != nil {
			return err
		}
		_, err := tx.Exec(`DELETE FROM unsettled WHERE block = ?1; DELETE FROM blocks WHERE id = ?1`, block)
		return err
	})
}

// Result returns a block's stored result.
func (l *Ledger) Result(block string) (payload.Result, error) {
	return one[payload.Result](l, `SELECT result FROM results WHERE block = ?`, block)
}

// ForgetResults drops the results stored before a time. Their claims stay.
func (l *Ledger) ForgetResults(before time.Time) error {
	return l.exec(`DELETE FROM results WHERE stored < ?`, before.Unix())
}
