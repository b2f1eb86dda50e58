package ledger

import "database/sql"

// Block is a block that was prepared on this host, and is not known to have ended.
type Block struct {
	ID      string `json:"id"`
	Session string `json:"session"`
	// Approved is the time of its approval in Unix nanoseconds, once it has had to wait for its turn. Until then it is zero.
	Approved int64 `json:"approved"`
	// Profile is set with Approved.
	Profile string `json:"profile"`
}

const selectBlocks = `SELECT json_object('id', id, 'session', session, 'approved', approved, 'profile', profile) FROM blocks `

// AddBlocks records blocks. One that is recorded already keeps its approval's time, unless another is given.
func (l *Ledger) AddBlocks(blocks ...Block) error {
	return l.exec(`INSERT INTO blocks (id, session, approved, profile)
		SELECT value ->> 'id', value ->> 'session', value ->> 'approved', value ->> 'profile' FROM json_each(?) WHERE type = 'object'
		ON CONFLICT DO UPDATE SET approved = excluded.approved, profile = excluded.profile WHERE excluded.approved > 0`, asJSON(blocks))
}

// Unqueue forgets a block's approval.
func (l *Ledger) Unqueue(id string) error {
	return l.exec(`UPDATE blocks SET approved = 0 WHERE id = ?`, id)
}

// SessionBlocks returns a session's blocks.
func (l *Ledger) SessionBlocks(session string) ([]Block, error) {
	return all[Block](l, selectBlocks+`WHERE session = ?`, session)
}

// Blocks returns every block.
func (l *Ledger) Blocks() ([]Block, error) { return all[Block](l, selectBlocks) }

// QueuedBlocks returns the blocks that wait for their turn.
func (l *Ledger) QueuedBlocks() ([]Block, error) {
	return all[Block](l, selectBlocks+`WHERE approved > 0`)
}

// BlocksToCheck returns up to limit blocks, first those that were checked longest ago.
func (l *Ledger) BlocksToCheck(limit int) ([]Block, error) {
	return all[Block](l, selectBlocks+`ORDER BY checked LIMIT ?`, limit)
}

// CheckedBlocks drops the blocks that were found to have ended, and notes that the others were checked.
func (l *Ledger) CheckedBlocks(ended, unfinished []string) error {
	if len(ended)+len(unfinished) == 0 {
		return nil
	}
	return l.transact(func(tx *sql.Tx) error {
		_, err := tx.Exec(`DELETE FROM blocks WHERE id IN (SELECT value FROM json_each(?1));
			UPDATE blocks SET checked = unixepoch() WHERE id IN (SELECT value FROM json_each(?2))`, asJSON(ended), asJSON(unfinished))
		return err
	})
}

// ListsBlocks reports whether the blocks that the first release prepared, which it did not record, have been added.
func (l *Ledger) ListsBlocks() (bool, error) {
	listed, err := one[int](l, `SELECT lists_blocks FROM host`)
	return listed != 0, err
}

// SetListsBlocks records that they have.
func (l *Ledger) SetListsBlocks() error { return l.exec(`UPDATE host SET lists_blocks = 1`) }
