package sqlitedb

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMigrations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.db")
	open := func(migrations ...string) error {
		db, err := Open(path, migrations)
		if err != nil {
			return err
		}
		return db.Close()
	}
	const a, b = "CREATE TABLE a (x)", "CREATE TABLE b (x)"
	require.NoError(t, open(a))
	require.ErrorContains(t, open(a, b+"; nonsense"), "migrate to format 2")
	require.NoError(t, open(a, b), "a failed migration leaves nothing behind")
	require.ErrorContains(t, open(a), "upgrade countersign")
}

func TestDatabaseIsDurableAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a b?c#d%20é.db")
	db, err := Open(path, []string{"CREATE TABLE a (x)"})
	require.NoError(t, err)
	defer db.Close()
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "fullfsync": "1", "checkpoint_fullfsync": "1"} {
		var got string
		require.NoError(t, db.QueryRow("PRAGMA "+pragma).Scan(&got))
		require.Equal(t, want, got)
	}
	for _, file := range []string{path, path + "-wal"} {
		info, err := os.Stat(file)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
}
