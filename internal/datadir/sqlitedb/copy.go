package sqlitedb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"modernc.org/sqlite"
)

// source is a database that is being copied.
type source struct {
	// pinned holds the snapshot. Its own view never changes, so watcher looks for commits.
	pinned, watcher *sql.Conn
	path, target    string
}

// CopyAll copies databases that may be in use. targets maps each database's path to the path of its copy. All the
// copies show the same instant, as after a power cut, and no writer is blocked.
func CopyAll(ctx context.Context, targets map[string]string) error {
	var sources []source
	for path, target := range targets {
		db, err := sql.Open("sqlite", uri(path, "mode=rw"))
		if err != nil {
			return err
		}
		defer db.Close()
		s := source{path: path, target: target}
		for _, conn := range []**sql.Conn{&s.pinned, &s.watcher} {
			if *conn, err = db.Conn(ctx); err != nil {
				return Explain(path, err)
			}
			defer (*conn).Close()
		}
		sources = append(sources, s)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		unchanged, err := takeSnapshots(ctx, sources)
		if err != nil {
			return err
		}
		if unchanged {
			break
		}
		if time.Now().After(deadline) {
			return errors.New("the databases kept changing during the backup: try again when the server is less busy")
		}
	}
	for _, s := range sources {
		if err := s.pinned.Raw(s.copy); err != nil {
			return Explain(s.path, err)
		}
	}
	return nil
}

// takeSnapshots takes a snapshot of each source, and keeps them only if nothing was committed meanwhile.
func takeSnapshots(ctx context.Context, sources []source) (unchanged bool, err error) {
	versions := func() []int64 {
		found := make([]int64, len(sources))
		for i, s := range sources {
			err = cmp.Or(err, Explain(s.path, s.watcher.QueryRowContext(ctx, "PRAGMA data_version").Scan(&found[i])))
		}
		return found
	}
	onEach := func(statement string) {
		for _, s := range sources {
			_, execErr := s.pinned.ExecContext(ctx, statement)
			err = cmp.Or(err, Explain(s.path, execErr))
		}
	}
	before := versions()
	onEach("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1")
	unchanged = slices.Equal(before, versions())
	if !unchanged {
		onEach("ROLLBACK")
	}
	return unchanged, err
}

func (s source) copy(conn any) error {
	backup, err := conn.(interface {
		NewBackup(string) (*sqlite.Backup, error)
	}).NewBackup("file:" + EscapePath(s.target))
	if err != nil {
		return err
	}
	_, err = backup.Step(-1)
	return errors.Join(err, backup.Finish())
}
