package sqlitedb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/countersign/countersign/internal/datadir"
)

// ErrDamaged means that a file is not a whole database.
var ErrDamaged = errors.New("is damaged")

// ErrUnavailable means that a database cannot be used just now, as when its disk is full.
var ErrUnavailable = errors.New("cannot be written to just now")

// Explain names the file in a database's error and, for a full disk or a damaged file, the way out.
func Explain(path string, err error) error {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return err
	}
	switch failure.Code() & 0xff { // without the extended code
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		return damaged(path, err.Error())
	case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY:
		// The disk may have room again by now.
		return fmt.Errorf("%s %w: %w", path, ErrUnavailable, cmp.Or(datadir.Dir(filepath.Dir(path)).CheckSpace(), err))
	}
	return fmt.Errorf("%s: %w", path, err)
}

func damaged(path, how string) error {
	return fmt.Errorf("%s %w (%.200s): stop the server, keep a copy of the data directory, and put back a backup with `countersign restore`", path, ErrDamaged, strings.Join(strings.Fields(how), " "))
}

// checkLength finds a file that was cut short within its last page, which SQLite reads as if it ended in zeros.
func checkLength(path string) error {
	const pageSize = 4096
	info, err := os.Stat(path)
	// While there is a write-ahead log, that may have the rest of the page.
	if log, logErr := os.Stat(path + "-wal"); err == nil && info.Size()%pageSize != 0 && (logErr != nil || log.Size() == 0) {
		return damaged(path, "it is cut short")
	}
	return nil
}

// Check reads a whole database, which may be in use, and says what is wrong with it. One that does not exist is fine.
func Check(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if info.Size() == 0 {
		return damaged(path, "it is empty")
	} else if err := checkLength(path); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", uri(path, "mode=rw&_pragma=query_only(1)"))
	if err != nil {
		return err
	}
	defer db.Close()
	var finding string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&finding); err != nil {
		return Explain(path, err)
	} else if finding != "ok" {
		return damaged(path, finding)
	}
	return nil
}
