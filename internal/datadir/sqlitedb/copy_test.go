package sqlitedb

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A writer counts in one database and then in the other, so copies of one instant are never further apart than a step.
func TestCopiesOfBusyDatabasesAreOfOneInstant(t *testing.T) {
	dir := t.TempDir()
	schema := []string{`CREATE TABLE counter (n); INSERT INTO counter VALUES (0); CREATE TABLE bulk AS SELECT randomblob(2000000)`}
	open := func(name string) *sql.DB {
		db, err := Open(filepath.Join(dir, name), schema)
		require.NoError(t, err)
		t.Cleanup(func() { db.Close() })
		return db
	}
	count := func(db *sql.DB) (n int) {
		require.NoError(t, db.QueryRow(`SELECT n FROM counter`).Scan(&n))
		return n
	}
	live := []*sql.DB{open("first"), open("second")}
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			_, err := live[i%2].Exec(`UPDATE counter SET n = n + 1`)
			assert.NoError(t, err)
		}
	})
	defer writer.Wait()
	defer stop.Store(true)
	for round := 0; round < 10 || count(live[1]) < 50; round++ {
		first, second := fmt.Sprint("first #", round), fmt.Sprint("second #", round)
		require.NoError(t, CopyAll(t.Context(), map[string]string{filepath.Join(dir, "first"): filepath.Join(dir, first), filepath.Join(dir, "second"): filepath.Join(dir, second)}))
		assert.Contains(t, []int{0, 1}, count(open(first))-count(open(second)))
	}
}
