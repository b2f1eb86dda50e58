package ledger

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/countersign/countersign/signals"
)

// Session is a session as its host knows it.
type Session struct {
	Name    string `json:"name"`
	Owner   string `json:"owner"`
	Profile string `json:"profile"`
	// Opening tells one opening of the name from another.
	Opening string `json:"opening"`
	// Generation changes at each opening, restart and return to an earlier checkpoint. Each has a sandbox of its own.
	Generation string                `json:"generation"`
	Status     signals.SessionStatus `json:"status"`
	Reason     string                `json:"reason,omitempty"`
	// ClosedAt is zero in a session that the first release closed.
	ClosedAt time.Time `json:"closed_at,omitzero"`
	// UsedAt is when the session was last used, to within a minute or so.
	UsedAt time.Time `json:"used_at,omitzero"`
	// Restarting is set while a restart is in progress. Only the first release stored it, and its stored value is ignored.
	Restarting bool `json:"restarting,omitempty"`
	// Made is the profile from which this generation's sandbox was made. Nil means that it has none yet.
	Made    *signals.Sandbox `json:"made,omitempty"`
	Uploads []signals.File   `json:"uploads,omitempty"`
	Files
}

// Files is how a session's files stand. A restart clears it.
type Files struct {
	// Checkpointed means that the host's store has the session's files.
	Checkpointed bool `json:"checkpointed,omitempty"`
	// Asleep means that the session has given up or lost its sandbox, and Wakes counts the sandboxes that it has had.
	Asleep bool `json:"asleep,omitempty"`
	Wakes  int  `json:"wakes,omitempty"`
	// Unsaved are those whose changes are in the sandbox and in no checkpoint. A block with an unsettled claim is one too.
	Unsaved []signals.Writer `json:"unsaved,omitempty"`
	// FirstGeneration and RolledBack are set once the session has lost changes. The latter says whose.
	FirstGeneration string `json:"first_generation,omitempty"`
	RolledBack      string `json:"rolled_back,omitempty"`
	// Notice is for the next block's overseer, and for its result.
	Notice string `json:"notice,omitempty"`
	// LeftTemporary means that the sandbox has files in /tmp, which no checkpoint has.
	LeftTemporary bool `json:"left_temporary,omitempty"`
	// UploadCount goes up at the start and at the end of each upload, removal, undo and recovery.
	UploadCount int `json:"upload_count,omitempty"`
	// Overwritten are the uploads that blocks have written to, where no checkpoint tells.
	Overwritten []signals.Use `json:"overwritten,omitempty"`
}

// Lineage names the session's files from one opening or restart to the next.
func (s Session) Lineage() string { return cmp.Or(s.FirstGeneration, s.Generation) }

// Session returns the session called name.
func (l *Ledger) Session(name string) (Session, error) {
	return one[Session](l, `SELECT session FROM sessions WHERE name = ?`, name)
}

// OpenSessions returns the sessions that have not closed.
func (l *Ledger) OpenSessions() ([]Session, error) {
	return all[Session](l, `SELECT session FROM sessions WHERE session ->> 'status' != 'closed'`)
}

// AwakeSessions returns the open sessions that are not asleep.
func (l *Ledger) AwakeSessions() ([]Session, error) {
	return all[Session](l, `SELECT session FROM sessions WHERE session ->> 'status' = 'open' AND session ->> 'asleep' IS NULL`)
}

// CountOpenSessions counts the sessions that have not closed.
func (l *Ledger) CountOpenSessions() (int, error) {
	return one[int](l, `SELECT count(*) FROM sessions WHERE session ->> 'status' != 'closed'`)
}

// ChangeSession reads a session's entry, which is the zero value if there is none, and stores it if change returns true.
// No other change comes between. change must not use the ledger.
func (l *Ledger) ChangeSession(name string, change func(*Session) bool) error {
	return l.transact(func(tx *sql.Tx) error {
		var s Session
		var data []byte
		if err := tx.QueryRow(`SELECT session FROM sessions WHERE name = ?`, name).Scan(&data); !errors.Is(err, sql.ErrNoRows) {
			if err := cmp.Or(err, json.Unmarshal(data, &s)); err != nil {
				return err
			}
		}
		if !change(&s) {
			return nil
		}
		_, err := tx.Exec(`INSERT OR REPLACE INTO sessions VALUES (?, ?)`, name, asJSON(s))
		return err
	})
}

// Sandbox is a sandbox that may exist. It is entered before it is made and
// removed after it is gone, so the ledger lists every one that does.
type Sandbox struct {
	ID      string `json:"id"`
	Profile string `json:"profile"`
	// Exactly one of Session and Block names its owner.
	Session string `json:"session,omitempty"`
	Block   string `json:"block,omitempty"`
}

// AddSandbox enters a sandbox.
func (l *Ledger) AddSandbox(s Sandbox) error {
	return l.exec(`INSERT OR IGNORE INTO sandboxes VALUES (?, ?)`, s.ID, asJSON(s))
}

// Sandbox returns the entry for a sandbox.
func (l *Ledger) Sandbox(id string) (Sandbox, error) {
	return one[Sandbox](l, `SELECT sandbox FROM sandboxes WHERE id = ?`, id)
}

// Sandboxes returns every entry.
func (l *Ledger) Sandboxes() ([]Sandbox, error) {
	return all[Sandbox](l, `SELECT sandbox FROM sandboxes`)
}

// RemoveSandbox drops the entry of a sandbox that is gone.
func (l *Ledger) RemoveSandbox(id string) error {
	return l.exec(`DELETE FROM sandboxes WHERE id = ?`, id)
}

// ForgetSessions drops the sessions that closed before a time, unless a block or a sandbox still names them.
func (l *Ledger) ForgetSessions(before time.Time) error {
	return l.exec(`DELETE FROM sessions WHERE session ->> 'status' = 'closed' AND coalesce(unixepoch(session ->> 'closed_at'), 0) < ?
		AND name NOT IN (SELECT session FROM blocks) AND name NOT IN (SELECT coalesce(sandbox ->> 'session', '') FROM sandboxes)`, before.Unix())
}
