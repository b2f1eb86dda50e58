package embedded

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/sqlitedb"
)

func openKeeping(t *testing.T, path string) *sql.DB {
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(path)+"?_pragma="+keepStatements+"=1")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func number(t *testing.T, db *sql.DB, query string, args ...any) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRow(query, args...).Scan(&n))
	return n
}

func TestATrimmedListingStillFindsFailingWorkflows(t *testing.T) {
	dir := filepath.Join(t.TempDir(), Folder)
	require.NoError(t, createStores(dir, 24*time.Hour))
	db := openKeeping(t, filepath.Join(dir, visibilityFile))
	assert.Equal(t, 6, number(t, db, `SELECT count(*) FROM sqlite_schema WHERE tbl_name = 'executions_visibility' AND type = 'index' AND sql NOT NULL`))

	const well, failing = `{"BuildIds": ["unversioned"]}`, `{"TemporalReportedProblems": "failed"}`
	for _, step := range []struct {
		statement, attributes string
		found                 int
	}{
		{`INSERT INTO executions_visibility (namespace_id, run_id, start_time, execution_time, workflow_id, workflow_type_name, status, encoding, search_attributes) VALUES ('n', 'r', 0, 0, 'w', 't', 1, '', ?)`, failing, 1},
		{`UPDATE executions_visibility SET search_attributes = ?`, well, 0},
		{`UPDATE executions_visibility SET search_attributes = ?`, failing, 1},
		{`UPDATE executions_visibility SET search_attributes = ?`, failing, 1},
		{`DELETE FROM executions_visibility WHERE search_attributes = ?`, failing, 0},
	} {
		_, err := db.Exec(step.statement, step.attributes)
		require.NoError(t, err)
		assert.Equal(t, step.found, number(t, db, `SELECT count(*) FROM executions_visibility_fts_keyword_list('TemporalReportedProblems:failed')`), step)
	}
}

func TestKeptStatementsGiveWhatNewOnesWould(t *testing.T) {
	db := openKeeping(t, filepath.Join(t.TempDir(), "a.db"))
	_, err := db.Exec(`CREATE TABLE t (n INTEGER PRIMARY KEY); INSERT INTO t VALUES (0)`)
	require.NoError(t, err)
	for n := 1; n <= 300; n++ { // enough to push statements out
		_, err = db.Exec(`INSERT INTO t VALUES (?)`, n-1)
		require.ErrorContains(t, err, "UNIQUE")
		_, err = db.Exec(`INSERT INTO t VALUES (?)`, n)
		require.NoError(t, err)
		require.Equal(t, 2*n, number(t, db, fmt.Sprintf(`SELECT max(n) + %d FROM t`, n)))
	}

	tx, err := db.Begin()
	require.NoError(t, err)
	const from = `SELECT n FROM t WHERE n >= ? ORDER BY n`
	rows, err := tx.Query(from, 298)
	require.NoError(t, err)
	defer rows.Close()
	var pairs [][2]int
	for rows.Next() { // the same statement, while it is in use
		var pair [2]int
		require.NoError(t, rows.Scan(&pair[0]))
		require.NoError(t, tx.QueryRow(from, pair[0]-100).Scan(&pair[1]))
		pairs = append(pairs, pair)
	}
	require.NoError(t, rows.Err())
	require.NoError(t, tx.Commit())
	assert.Equal(t, [][2]int{{298, 198}, {299, 199}, {300, 200}}, pairs)

	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.Raw(func(c any) error {
		assert.Equal(t, 128, c.(*keepingConn).idle.Len())
		return nil
	}))
}

func TestTheSchemaIsOneThatUsersHave(t *testing.T) {
	assert.Equal(t, "0.11 0.1", schema, "this version of Temporal has another schema: openStores must migrate the old one, trimmed indexes included")
}
