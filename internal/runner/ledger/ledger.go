// Package ledger is a host's durable memory, kept outside Temporal so that no
// reset, retry or replay can reach it: which blocks were started here, and
// which sessions and sandboxes live here.
package ledger

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
)

var migrations = []string{`
CREATE TABLE host (one INTEGER PRIMARY KEY CHECK (one = 1), secret BLOB NOT NULL, witness TEXT NOT NULL DEFAULT '', restored INTEGER NOT NULL DEFAULT 0);
CREATE TABLE claims (block TEXT PRIMARY KEY, claim TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE unsettled (block TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE results (block TEXT PRIMARY KEY, stored INTEGER NOT NULL, result TEXT NOT NULL);
CREATE INDEX results_by_age ON results (stored);
CREATE TABLE sessions (name TEXT PRIMARY KEY, session TEXT NOT NULL);
CREATE INDEX open_sessions ON sessions (name) WHERE session ->> 'status' != 'closed';
CREATE TABLE sandboxes (id TEXT PRIMARY KEY, sandbox TEXT NOT NULL)`, `
CREATE TABLE blocks (id TEXT PRIMARY KEY, session TEXT NOT NULL, approved INTEGER NOT NULL DEFAULT 0, checked INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;
CREATE INDEX blocks_by_session ON blocks (session);
CREATE TABLE undelivered (block TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE images (id TEXT PRIMARY KEY, contents TEXT NOT NULL) WITHOUT ROWID;
ALTER TABLE host ADD COLUMN lists_blocks INTEGER NOT NULL DEFAULT 0`,
	// Sessions may be asleep, which an older release would take for lost.
	`CREATE INDEX awake_sessions ON sessions (name) WHERE session ->> 'status' = 'open' AND session ->> 'asleep' IS NULL`,
	// A session whose files are in the store is never lost, since closing a lost one deletes them. Its idle time counts from now.
	`UPDATE sessions SET session = json_remove(json_set(session, '$.status', 'open', '$.asleep', json('true')), '$.reason')
		WHERE session ->> 'status' = 'lost' AND session ->> 'checkpointed' AND session ->> 'reason' != 'a restart failed part-way';
	UPDATE sessions SET session = json_set(session, '$.used_at', strftime('%Y-%m-%dT%H:%M:%SZ'))`,
	// This format goes with version 2 of the guest's protocol. See IsOlder.
	`ALTER TABLE blocks ADD COLUMN profile TEXT NOT NULL DEFAULT ''`,
	`ALTER TABLE unsettled ADD COLUMN traffic TEXT NOT NULL DEFAULT '{}'`,
}

// File is the ledger's name in the data directory.
const File = "ledger.db"

// ErrNotFound means that the ledger has no such entry.
var ErrNotFound = errors.New("not in the ledger")

// Ledger is one host's ledger.
type Ledger struct {
	db   *sql.DB
	path string
	// HostID is made with the ledger, so a lost ledger is a new host, on which no old approval is valid.
	HostID string
	// Identity is the key with which the host proves that HostID is its own.
	Identity *signature.Signer
	// RestoredAt is when the ledger was last found to be a copy, which may lack claims. It is zero if it never was.
	RestoredAt time.Time
	// Secret is a random key of this host's, from which backends derive unguessable names.
	Secret []byte
}

// Open opens or creates the ledger at path.
func Open(path string) (*Ledger, error) { return openWith(path, migrations) }

// Inspect opens a ledger that an older process may be using, and so does not upgrade it.
func Inspect(path string) (*Ledger, error) { return openWith(path, nil) }

func openWith(path string, migrations []string) (*Ledger, error) {
	db, err := sqlitedb.Open(path, migrations)
	if err != nil {
		return nil, err
	}
	l := &Ledger{db: db, path: path}
	random := make([]byte, 32)
	rand.Read(random)
	if _, err = db.Exec(`INSERT OR IGNORE INTO host (one, secret) VALUES (1, ?)`, random); err == nil {
		err = db.QueryRow(`SELECT secret FROM host`).Scan(&l.Secret)
	}
	if err != nil {
		db.Close()
		return nil, fmt.Errorf("read the host's ID: %w", sqlitedb.Explain(path, err))
	}
	seed := sha256.Sum256(append([]byte("countersign host identity "), l.Secret...))
	l.Identity = signature.NewSigner(ed25519.NewKeyFromSeed(seed[:]))
	l.HostID = signature.KeyID(l.Identity.Public())
	return l, nil
}

// IsOlder reports whether a ledger that Inspect opened has yet to be migrated. The host's sandboxes may then be an
// earlier release's, so a new version of the guest's protocol needs a migration too.
func (l *Ledger) IsOlder() (bool, error) {
	version, err := one[int](l, `PRAGMA user_version`)
	return version > 0 && version < len(migrations), err
}

// DetectRestore sets RestoredAt. The witness is something about the ledger's files that no copy of them keeps.
// The ledger may hold it in the older form, which the first release used.
func (l *Ledger) DetectRestore(witness, olderForm string) error {
	var restored int64
	err := l.db.QueryRow(`UPDATE host SET restored = iif(witness IN ('', ?1, ?2), restored, ?3), witness = ?1 RETURNING restored`, witness, olderForm, time.Now().UnixNano()).Scan(&restored)
	if restored != 0 {
		l.RestoredAt = time.Unix(0, restored)
	}
	return l.failed(err)
}

// Close closes the ledger.
func (l *Ledger) Close() error { return l.db.Close() }

func (l *Ledger) transact(do func(*sql.Tx) error) error {
	tx, err := l.db.Begin()
	if err != nil {
		return l.failed(err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := do(tx); errors.Is(err, ErrClaimed) {
		return err
	} else if err != nil {
		return l.failed(err)
	}
	return l.failed(tx.Commit())
}

func (l *Ledger) exec(query string, args ...any) error {
	_, err := l.db.Exec(query, args...)
	return l.failed(err)
}

// ErrStorage means that the ledger could not be read or written, which says nothing about any sandbox.
var ErrStorage = errors.New("the ledger cannot be used")

func (l *Ledger) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrStorage, sqlitedb.Explain(l.path, err))
}

// asJSON is a query argument stored as JSON.
func asJSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only this package's plain structs are stored
	}
	return string(data)
}

// all decodes the JSON column that a query selects.
func all[T any](l *Ledger, query string, args ...any) ([]T, error) {
	rows, err := l.db.Query(query, args...)
	if err != nil {
		return nil, l.failed(err)
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		var data []byte
		var value T
		if err := errors.Join(rows.Scan(&data), json.Unmarshal(data, &value)); err != nil {
			return nil, l.failed(err)
		}
		values = append(values, value)
	}
	return values, l.failed(rows.Err())
}

func one[T any](l *Ledger, query string, args ...any) (value T, err error) {
	values, err := all[T](l, query, args...)
	if err != nil {
		return value, err
	} else if len(values) == 0 {
		return value, ErrNotFound
	}
	return values[0], nil
}
