package ledger

import (
	"database/sql"
	"errors"
	"time"

	"github.com/countersign/countersign/internal/payload"
)

// ErrClaimed means that the block was claimed before, and must not be started.
var ErrClaimed = errors.New("the block was claimed before")

// Claim is the right, taken once and never given back, to start a block.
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
		_, err = tx.Exec(`INSERT INTO unsettled VALUES (?)`, c.Block)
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

// Settle stores a claimed block's result. The first one stands.
func (l *Ledger) Settle(block string, result payload.Result) error {
	return l.transact(func(tx *sql.Tx) error {
		if _, err := tx.Exec(`INSERT OR IGNORE INTO results VALUES (?, ?, ?)`, block, time.Now().Unix(), asJSON(result)); err != nil {
			return err
		}
		_, err := tx.Exec(`DELETE FROM unsettled WHERE block = ?`, block)
		return err
	})
}

// Result returns a block's stored result.
func (l *Ledger) Result(block string) (payload.Result, error) {
	return one[payload.Result](l, `SELECT result FROM results WHERE block = ?`, block)
}

// ForgetResults drops the results stored before a time. Their claims stay.
func (l *Ledger) ForgetResults(before time.Time) error {
	_, err := l.db.Exec(`DELETE FROM results WHERE stored < ?`, before.Unix())
	return err
}
