// Package sqlitedb opens Countersign's own SQLite files: durable and versioned.
package sqlitedb

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // the driver

	"github.com/countersign/countersign/internal/datadir"
)

// EscapePath makes a file's path safe inside a SQLite URI.
func EscapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// uri names a database, with the settings that every connection needs and then more. On macOS only F_FULLFSYNC flushes the
// drive's own cache. Even a connection that only reads needs that, since the last to close moves the log into the database.
func uri(path, more string) string {
	return "file:" + EscapePath(path) + "?_pragma=busy_timeout(10000)&_pragma=fullfsync(1)&_pragma=checkpoint_fullfsync(1)&" + more
}

// Open opens or creates the database at path and applies the migrations that
// it has not had. Their count is its format version, so they are only ever appended to.
// With none, the database is left as it is.
func Open(path string, migrations []string) (*sql.DB, error) {
	// SQLite would make a file that anyone can read. An existing one is not
	// opened here, since closing it would drop this process's locks on it.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		f.Close()
	}
	if err := checkLength(path); err != nil {
		return nil, err
	}
	// Full sync: with less, a power cut could forget that a block was started.
	db, err := sql.Open("sqlite", uri(path, "_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := migrate(db, path, migrations); err != nil {
		db.Close()
		return nil, fmt.Errorf("open the database: %w", Explain(path, err))
	}
	return db, nil
}

// EmptyLog moves all that a database's write-ahead log holds into the database's own file.
func EmptyLog(path string) error {
	db, err := sql.Open("sqlite", uri(path, "mode=rw"))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec("PRAGMA wal_checkpoint(TRUNCATE)")
	return Explain(path, err)
}

func migrate(db *sql.DB, path string, migrations []string) error {
	if migrations == nil {
		return nil
	}
	var version int
	if err := db.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if err := datadir.CheckFormat(path, version, len(migrations)); err != nil {
		return err
	}
	for ; version < len(migrations); version++ {
		if _, err := db.Exec(fmt.Sprintf("BEGIN; %s; PRAGMA user_version = %d; COMMIT", migrations[version], version+1)); err != nil {
			return fmt.Errorf("migrate to format %d: %w", version+1, err)
		}
	}
	return nil
}
