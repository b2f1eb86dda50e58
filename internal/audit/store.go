package audit

import (
	"bytes"
	"compress/gzip"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

var migrations = []string{`
CREATE TABLE receipts (seq INTEGER PRIMARY KEY, receipt TEXT NOT NULL);
CREATE TABLE catalog (
	seq INTEGER PRIMARY KEY, block TEXT NOT NULL, run TEXT NOT NULL, finished INTEGER NOT NULL, status TEXT NOT NULL,
	session TEXT NOT NULL, submitter TEXT NOT NULL, decider TEXT NOT NULL, denier TEXT NOT NULL,
	preview TEXT NOT NULL, words TEXT NOT NULL,
	UNIQUE (block, run));
CREATE TABLE hashes (sha256 TEXT NOT NULL, seq INTEGER NOT NULL, PRIMARY KEY (sha256, seq)) WITHOUT ROWID;
CREATE TABLE histories (seq INTEGER PRIMARY KEY, events BLOB NOT NULL);
CREATE TABLE progress (one INTEGER PRIMARY KEY CHECK (one = 1), settled INTEGER NOT NULL);
INSERT INTO progress VALUES (1, 0)`, `
CREATE TABLE awaited (
	block TEXT PRIMARY KEY, submitter TEXT NOT NULL, submitted INTEGER NOT NULL, due INTEGER NOT NULL,
	seen INTEGER NOT NULL DEFAULT 0, closed INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;
CREATE INDEX awaited_by_due ON awaited (due);
CREATE INDEX awaited_by_submitter ON awaited (submitter, closed);
ALTER TABLE histories ADD COLUMN recovered BLOB;
ALTER TABLE progress ADD COLUMN lists_awaited INTEGER NOT NULL DEFAULT 0`, `
ALTER TABLE catalog ADD COLUMN approvers TEXT NOT NULL DEFAULT '';
ALTER TABLE progress ADD COLUMN reindex_up_to INTEGER NOT NULL DEFAULT 0;
UPDATE progress SET reindex_up_to = (SELECT coalesce(max(seq), 0) FROM receipts)`, `
CREATE TABLE events (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at INTEGER NOT NULL, person TEXT NOT NULL, of_access INTEGER NOT NULL);
ALTER TABLE catalog ADD COLUMN waited REAL;
ALTER TABLE catalog ADD COLUMN cpu REAL;
UPDATE catalog SET waited = (SELECT ` + waitedSQL + ` FROM receipts WHERE receipts.seq = catalog.seq AND json_valid(receipt))`,
}

// waitedSQL is the seconds from a receipt's submission to its decision, or else to its end.
const waitedSQL = `max(0, 86400 * (julianday(coalesce(receipt ->> '$.approval.stamp.at', receipt ->> '$.denial.stamp.at', receipt ->> 'finished_at')) - julianday(receipt ->> 'submitted_at')))`

// StoreFile is the store's name in the data directory.
const StoreFile = "audit.db"

// Store holds the receipts and histories, outside Temporal and its retention.
type Store struct {
	db   *sql.DB
	path string
}

// OpenStore opens or creates the store at path.
func OpenStore(path string) (*Store, error) {
	db, err := sqlitedb.Open(path, migrations)
	if err != nil {
		return nil, err
	}
	return &Store{db: db, path: path}, nil
}

// Close closes the store.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) has(ctx context.Context, block, run string) (found bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM catalog WHERE block = ? AND run = ?)`, block, run).Scan(&found)
	return found, s.explain(err)
}

func (s *Store) explain(err error) error { return sqlitedb.Explain(s.path, err) }

// finished is a block that awaits its receipt.
type finished struct {
	facts  Facts
	state  payload.State
	events []json.RawMessage
	// firstRun is the run of which this one may be a reset. recovered is as in an export.
	firstRun  string
	recovered []byte
}

// transact runs one transaction. No other runs at the same time, so each finds the chain's true end.
func (s *Store) transact(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return s.explain(err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := change(tx); err != nil {
		return s.explain(err)
	}
	return s.explain(tx.Commit())
}

// appendEntry gives an entry its place at the end of the chain, signs it and stores it.
func appendEntry(tx *sql.Tx, signer *signature.Signer, r *Receipt) error {
	r.Seq = 1
	var data []byte
	if err := tx.QueryRow(`SELECT receipt FROM receipts ORDER BY seq DESC LIMIT 1`).Scan(&data); err == nil {
		last, err := decodeReceipt(data)
		if err != nil {
			return fmt.Errorf("the last receipt: %w", err)
		}
		r.Seq, r.Previous = last.Seq+1, last.Hash()
	} else if !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	r.Signature = signer.Sign("countersign", r.statement())
	_, err := tx.Exec(`INSERT INTO receipts VALUES (?, ?)`, r.Seq, string(temporal.Payload(r).GetData()))
	return err
}

// insert stores a block's history beside its receipt, and indexes both.
func insert(tx *sql.Tx, packer *gzip.Writer, r Receipt, f finished) error {
	var packed bytes.Buffer
	packer.Reset(&packed)
	err := errors.Join(json.NewEncoder(packer).Encode(f.events), packer.Close())
	exec := func(query string, args ...any) {
		if err == nil {
			_, err = tx.Exec(query, args...)
		}
	}
	b := f.state.Whole()
	denier := "" // who may have stopped a block that another approved
	if r.Denial != nil {
		denier = r.Denial.Signature.Name
	}
	approvers := ""
	if r.Approvers != nil {
		approvers = strings.Join(r.Approvers.ApprovedBy, " ")
	}
	for _, file := range slices.Concat(r.Uploads, r.Files) {
		exec(`INSERT OR IGNORE INTO hashes VALUES (?, ?)`, file.SHA256, r.Seq)
	}
	exec(`INSERT INTO catalog SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, `+waitedSQL+`, receipt ->> '$.usage.cpu_seconds' FROM receipts WHERE seq = ?1`, r.Seq, r.ID, r.Run, r.FinishedAt.UnixMilli(), r.Status,
		r.Session, r.SubmittedBy, r.DecidedBy, denier, code.Preview(b.Code), searchWords(r, b), approvers)
	exec(`INSERT INTO histories VALUES (?, ?, ?)`, r.Seq, packed.Bytes(), f.recovered)
	exec(`DELETE FROM awaited WHERE block = ?`, r.ID)
	return err
}

// The values of Filter.Entries, besides the empty one, which selects receipts.
const (
	AllEntries   = "all"
	OnlyEvents   = "events"
	accessEvents = "access"
)

// Filter selects receipts. A zero field selects all.
type Filter struct {
	// Entries selects events too, or only those. Since, Until, Person and the bounds apply to them.
	Entries      string
	Since, Until time.Time
	// Person is the submitter, or anyone who decided.
	Person string
	// Agent is the submitter.
	Agent string
	// File is the path, or its last part, of a file that was uploaded, written or deleted.
	File string
	// Unforeseen selects, among the latest thousand, those with changes that were not foretold.
	Unforeseen bool
	Session    string
	Status     signals.Status
	// FileHash is the SHA-256 of a file that was uploaded or produced.
	FileHash string
	// Text is words, each of which must start a word in a name, a reason, a file's name, a hash or the code.
	Text string
	// After and Before bound the sequence numbers. With After, the earliest come first; otherwise the latest do.
	After  *int64
	Before int64
	Limit  int
}

// MaxPage is the most receipts that one call returns.
const MaxPage = 1000

// Row is a receipt, and the start of its block's code while the history is kept.
type Row struct {
	Receipt Receipt `json:"receipt"`
	Preview string  `json:"preview"`
}

// Log returns the receipts that a filter selects.
func (s *Store) Log(ctx context.Context, f Filter) ([]Row, error) {
	kinds := map[string]string{"": "events.seq IS NULL", AllEntries: "TRUE", OnlyEvents: "events.seq IS NOT NULL", accessEvents: "of_access"}
	where, args, order := kinds[f.Entries], []any{}, "DESC"
	and := func(applies bool, condition string, value any) {
		if applies {
			where, args = where+" AND "+condition, append(args, value)
		}
	}
	and(!f.Since.IsZero(), "coalesce(finished, at) >= ?", f.Since.UnixMilli())
	and(!f.Until.IsZero(), "coalesce(finished, at) < ?", f.Until.UnixMilli())
	and(f.Person != "", "instr(' ' || coalesce(person, submitter || ' ' || decider || ' ' || denier || ' ' || approvers) || ' ', ?) > 0", " "+f.Person+" ")
	and(f.Agent != "", "submitter = ?", f.Agent)
	and(f.File != "", `EXISTS (SELECT 1 FROM json_each(receipt) list, json_each(iif(list.key IN ('uploads', 'files', 'deleted'), list.value, '[]')) file
		WHERE instr('/' || (file.value ->> 'name') || char(10), ?) > 0)`, "/"+f.File+"\n")
	and(f.Unforeseen, "seq > (SELECT max(seq) - 1000 FROM receipts) AND instr(receipt, ?) > 0", `"unforeseen":[`)
	and(f.Session != "", "session = ?", f.Session)
	and(f.Status != "", "status = ?", f.Status)
	and(f.FileHash != "", "seq IN (SELECT seq FROM hashes WHERE sha256 = ?)", strings.ToLower(f.FileHash))
	for _, word := range strings.Fields(strings.ToLower(f.Text)) {
		word = strings.Trim(word, `"`)
		start := "[^a-z0-9]"
		if strings.IndexFunc(word, func(r rune) bool { return r <= 'z' && (r >= 'a' || r >= '0' && r <= '9') }) != 0 {
			start = ""
		}
		and(true, "' ' || lower(block || ' ' || session || ' ' || submitter || ' ' || decider || ' ' || denier || ' ' || approvers) || ' ' || words GLOB ?",
			"*"+start+strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(word)+"*")
	}
	and(f.Before > 0, "seq < ?", f.Before)
	if f.After != nil {
		and(true, "seq > ?", *f.After)
		order = "ASC"
	}
	// From the receipts, so that one whose catalog entry was removed is still listed and verified.
	rows, err := s.db.QueryContext(ctx, `SELECT seq, receipt, coalesce(preview, '') FROM receipts LEFT JOIN catalog USING (seq) LEFT JOIN events USING (seq) WHERE `+where+` ORDER BY seq `+order+` LIMIT ?`,
		append(args, min(max(f.Limit, 1), MaxPage))...)
	if err != nil {
		return nil, s.explain(err)
	}
	defer rows.Close()
	found := []Row{}
	for rows.Next() {
		var seq int64
		var data []byte
		var row Row
		if err := rows.Scan(&seq, &data, &row.Preview); err != nil {
			return nil, err
		} else if row.Receipt, err = decodeReceipt(data); err != nil {
			return nil, fmt.Errorf("receipt %d: %w", seq, err)
		}
		found = append(found, row)
	}
	return found, s.explain(rows.Err())
}

// Export returns a block's history and receipt. A workflow that was reset has
// one for each run: an empty run means the first, which is the only one that can have run code.
func (s *Store) Export(ctx context.Context, block, run string) (e Export, err error) {
	var receipt, packed, recovered []byte
	err = s.db.QueryRowContext(ctx, `SELECT receipt, events, recovered FROM catalog JOIN receipts USING (seq) LEFT JOIN histories USING (seq)
		WHERE block = ? AND ? IN (run, '') ORDER BY seq LIMIT 1`, block, run).Scan(&receipt, &packed, &recovered)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return e, apierror.NotFound("there is no receipt for a block %.80q: only a finished block has one (see `countersign audit log`)", block)
	case err != nil:
		return e, s.explain(err)
	case packed == nil:
		return e, apierror.NotFound("the history of %s was pruned: its receipt is in `countersign audit log`", block)
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(unpacked).Decode(&e.Events)
	}
	if err != nil {
		return e, fmt.Errorf("the stored history of %s is damaged: %w", block, err)
	}
	e.Receipt, e.Recovered = receipt, recovered
	return e, nil
}

// Prune removes the code and output of blocks that finished before a time. Their receipts stay, so the chain stays whole.
func (s *Store) Prune(ctx context.Context, before time.Time) (pruned int64, err error) {
	if before.After(time.Now()) {
		return 0, apierror.Invalid("%s is in the future, so every history would go: check the date", before.Format(time.DateOnly))
	}
	if _, err := s.db.ExecContext(ctx, `PRAGMA secure_delete = ON; UPDATE catalog SET preview = '', words = '' WHERE finished < ?`, before.UnixMilli()); err != nil {
		return 0, err
	}
	result, err := s.db.ExecContext(ctx, `DELETE FROM histories WHERE seq IN (SELECT seq FROM catalog WHERE finished < ?)`, before.UnixMilli())
	if err != nil {
		return 0, err
	}
	// SQLite keeps freed pages in its file, and then in its log, unless it is told to give them back.
	if _, err := s.db.ExecContext(ctx, `VACUUM; PRAGMA wal_checkpoint(TRUNCATE)`); err != nil {
		return 0, fmt.Errorf("the histories are removed, but their space was not given back, which needs room for a copy of what is left: %w", s.explain(err))
	}
	return result.RowsAffected()
}
